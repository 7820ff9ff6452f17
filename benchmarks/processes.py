"""Child processes on a core of their own, and what Linux says they have used."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from .bench import Failed

ALL_CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, SERVER_CORE = ALL_CORES[0], ALL_CORES[-1]
PATIENCE = 60  # seconds to wait for anything before calling it a failure

Command = Sequence[str | Path]


@attrs.frozen
class Usage:
    pid: int

    def cpu_seconds(self) -> float:
        # The id that clock_getcpuclockid(3) gives. It counts nanoseconds; /proc counts ticks.
        return time.clock_gettime(~self.pid << 3 | 2)

    def mebibytes(self, field: str = "VmRSS") -> float:
        """Resident memory now, or with `VmHWM` at its peak."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        if not (found := re.search(rf"{field}:\s*(\d+) kB", status)):
            raise Failed("the process has ended")
        return int(found[1]) / 1024

    def is_busy(self) -> bool:
        before = self.cpu_seconds()
        time.sleep(0.02)
        return self.cpu_seconds() - before > 0.004

    def settle(self) -> None:
        """Wait until leftover work is done, so that it is not charged to the next turn."""
        deadline = time.monotonic() + PATIENCE
        while self.is_busy() and time.monotonic() < deadline:
            pass


@attrs.frozen
class Child:
    popen: subprocess.Popen[bytes]  # stdin and stdout are unbuffered pipes
    stderr: Path

    @property
    def usage(self) -> Usage:
        return Usage(self.popen.pid)

    def log(self) -> str:
        return self.stderr.read_text(errors="replace")

    def url(self) -> str:
        """Wait for the ready line, and give the address in it."""
        deadline = time.monotonic() + PATIENCE
        while not (ready := re.search(r"listening on (http\S+)\n", self.log())):
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise Failed(f"no ready line: {self.log()[-2000:]}")
            time.sleep(0.01)
        return ready[1]


@contextlib.contextmanager
def spawn(
    command: Command, env: Mapping[str, str] = {}, cores: Sequence[int] = (SERVER_CORE,)
) -> Iterator[Child]:
    """Run a command, at its default settings, and kill its process group afterwards."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("OPENCHROME_")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or a checkout is compiled at every start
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
            yield Child(popen, Path(stderr.name))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(popen.pid, signal.SIGKILL)
