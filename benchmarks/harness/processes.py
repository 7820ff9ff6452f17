"""Starts child processes on chosen cores, and reads their CPU time and memory from Linux."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from .errors import ContenderError

ALL_CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, SERVER_CORE = ALL_CORES[0], ALL_CORES[-1]
TIMEOUT = 60  # Any wait of more seconds than this is a failure.

Command = Sequence[str | Path]


@attrs.frozen
class ProcessUsage:
    """The CPU time and memory of a running process."""

    pid: int

    def cpu_seconds(self) -> float:
        # This is the clock that clock_getcpuclockid(3) returns. It is more precise than /proc.
        return time.clock_gettime(~self.pid << 3 | 2)

    def mebibytes(self, field: str = "VmRSS") -> float:
        """Resident memory now, or with `VmHWM` at its peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        if not (found := re.search(rf"{field}:\s*(\d+) kB", status)):
            raise ContenderError("the process has ended")
        return int(found[1]) / 1024

    def is_busy(self) -> bool:
        before = self.cpu_seconds()
        time.sleep(0.02)
        return self.cpu_seconds() - before > 0.004

    def wait_until_idle(self) -> None:
        """Wait until leftover work is done, so that it is not counted in the next turn."""
        deadline = time.monotonic() + TIMEOUT
        while self.is_busy() and time.monotonic() < deadline:
            pass


@attrs.frozen
class ChildProcess:
    """A process that `spawn` started, and the file that receives its stderr."""

    popen: subprocess.Popen[bytes]  # Its stdin and stdout are unbuffered pipes.
    stderr: Path

    @property
    def usage(self) -> ProcessUsage:
        return ProcessUsage(self.popen.pid)

    def log(self) -> str:
        return self.stderr.read_text(errors="replace")

    def url(self) -> str:
        """Wait until the server logs the URL that it listens on, and return that URL."""
        deadline = time.monotonic() + TIMEOUT
        while not (ready := re.search(r"listening on (http\S+)\n", self.log())):
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise ContenderError(f"the server did not start listening: {self.log()[-2000:]}")
            time.sleep(0.01)
        return ready[1]

    def wait_for_port(self, port: int) -> None:
        """Wait until a server that logs no URL accepts connections on this loopback port."""
        deadline = time.monotonic() + TIMEOUT
        while self.popen.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.01)
        raise ContenderError(f"the server did not start listening: {self.log()[-2000:]}")


@contextlib.contextmanager
def spawn(
    command: Command, env: Mapping[str, str] = {}, cores: Sequence[int] = (SERVER_CORE,)
) -> Iterator[ChildProcess]:
    """Run a command, at its default settings, and kill its process group afterwards."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("OPENCHROME_")}
    # With this variable set, Python would compile a checkout again at every start.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    with (
        tempfile.NamedTemporaryFile() as stderr,
        subprocess.Popen(
            ["taskset", "--cpu-list", ",".join(map(str, cores)), *command],
            env={**inherited, **env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            bufsize=0,
            process_group=0,
        ) as popen,
    ):
        try:
            yield ChildProcess(popen, Path(stderr.name))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(popen.pid, signal.SIGKILL)
