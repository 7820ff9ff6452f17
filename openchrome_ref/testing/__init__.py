"""What other people's tests import."""

from .daemon import Daemon, stdio_command

__all__ = ["Daemon", "stdio_command"]
