"""What 10,000 open streams cost while they get nothing but SSE keepalives."""

from ..harness import contenders, listeners
from ..harness.bench import Bench
from ..harness.contenders import BUN, NODE, PYTHON, HttpContender
from ..harness.errors import FAILURES, ContenderError
from ..harness.messages import STATELESS
from ..harness.results import OURS, Figures, Target

PLOT = None
TARGETS = [Target("*", "KiB per stream", 2, against=NODE)]
KEEPALIVE_SECONDS = 30  # No contender waits longer than this between two keepalives.


def run(bench: Bench) -> None:
    size, seconds = (100, bench.seconds) if bench.smoke else (10_000, KEEPALIVE_SECONDS)
    case = f"{size:,} streams"
    if not bench.wants(case):
        return
    for name in bench.contenders(OURS, BUN, on_request=[NODE, PYTHON]):
        with contenders.serve_http(bench, name) as server:
            try:
                bench.record(case, name, _measure(server, size, seconds))
            except FAILURES as error:
                bench.fail(case, name, error)


def _measure(server: HttpContender, size: int, seconds: float) -> Figures:
    if not server.usage:
        raise ContenderError("this suite measures CPU time and memory, so it needs --pid")
    with listeners.open_group(server, STATELESS) as group:
        group.grow(1)
        figures = group.grow_and_measure_memory(size)
        keepalives_before = group.count_keepalives()
        cpu_before = server.cpu_seconds()
        group.read_for(seconds)
        cpu = server.cpu_seconds() - cpu_before
        keepalives = group.count_keepalives() - keepalives_before
        figures |= {"MiB in all": server.usage.mebibytes(), "% of a core": 100 * cpu / seconds}
        if keepalives:
            figures["CPU µs per keepalive"] = cpu / keepalives * 1e6
        return figures
