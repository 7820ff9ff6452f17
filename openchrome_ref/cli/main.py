"""The command line. Each command's layers are imported only when it is the one given."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from .. import logs, runner
from ..lifecycle import VERSION
from ..settings import SECRET_VARIABLES, Settings, UsageError
from ..toolset import Toolset
from . import process
from .flags import add_serve_flags, load_settings

_OTHER_COMMANDS = """\
other commands, each with its own --help:
  bridge URL | -- COMMAND...   serve another MCP server, in any revision
  call URL | -- COMMAND...     send one request to a server, and print the result
  admin keys                   create, list, revoke and rotate API keys
  transports                   show each transport's status, or plan a deprecation"""
_DASHED_VALUES = ("--chrome-arg", "--auth-token")  # argparse would take these values for flags.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def settings_from(flags: argparse.Namespace) -> Settings:
    """The settings. Their secrets leave the environment, so that no child process gets them."""
    settings = load_settings(flags, os.environ)
    for name in SECRET_VARIABLES:
        os.environ.pop(name, None)
    return settings


def _serve(parser: argparse.ArgumentParser, toolsets: Sequence[Toolset] = ()) -> None:
    parser.description = "Serve MCP over stdio, Streamable HTTP or both."
    parser.add_argument("--version", action="version", version=VERSION)
    add_serve_flags(parser)
    make = runner.server_of(*toolsets)
    parser.set_defaults(run=lambda flags: process.run_handler(make, settings_from(flags)))


def _bridge(parser: argparse.ArgumentParser) -> None:
    from . import commands

    commands.add_bridge(parser)


def _call(parser: argparse.ArgumentParser) -> None:
    from . import commands

    commands.add_call(parser)


def _admin(parser: argparse.ArgumentParser) -> None:
    from . import admin

    admin.add_key_commands(parser)


def _transports(parser: argparse.ArgumentParser) -> None:
    from . import admin

    admin.add_transport_commands(parser)


_COMMANDS: dict[str, Callable[[argparse.ArgumentParser], None]] = {
    "serve": _serve,
    "bridge": _bridge,
    "call": _call,
    "admin": _admin,
    "transports": _transports,
}


def _execute(parser: argparse.ArgumentParser, words: list[str]) -> None:
    """Run a command. What follows `--` is its `command`. A UsageError is one line, and exit 1."""
    logs.log_to_stderr()
    end = words.index("--") if "--" in words else len(words)
    own, given = iter(words[:end]), argparse.Namespace(command=words[end + 1 :])
    joined = [f"{word}={next(own, '')}" if word in _DASHED_VALUES else word for word in own]
    try:
        flags = parser.parse_args(joined, given)
        flags.run(flags)
    except* UsageError as group:
        logs.log.error("%s", group.exceptions[0])
    else:
        return
    sys.exit(1)


def main() -> None:
    words = sys.argv[1:]
    name = words.pop(0) if words and words[0] in _COMMANDS else "serve"
    parser = _Parser(
        f"openchrome {name}",
        epilog=_OTHER_COMMANDS if name == "serve" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _COMMANDS[name](parser)
    _execute(parser, words)


def run(*toolsets: Toolset) -> None:
    """Serve these toolsets as the whole program, with the flags and variables of `openchrome`."""
    parser = _Parser(allow_abbrev=False)
    _serve(parser, toolsets)
    _execute(parser, sys.argv[1:])
