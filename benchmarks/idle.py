"""What 10,000 open streams cost while they get nothing but SSE keepalives."""

from . import listeners, servers
from .bench import FAILURES, Bench, Failed
from .messages import MODERN
from .results import OURS, Figures, Target
from .servers import PYTHON, TYPESCRIPT, Endpoint

PLOT = None
TARGETS = [Target("*", "KiB per stream", 2)]
KEEPALIVE_SECONDS = 30  # the longest period among the contenders


def run(bench: Bench) -> None:
    size, seconds = (100, bench.seconds) if bench.smoke else (10_000, KEEPALIVE_SECONDS)
    case = f"{size:,} streams"
    if not bench.wants(case):
        return
    for name in bench.contenders(OURS, TYPESCRIPT, also=[PYTHON]):
        with servers.serve_http(bench, name) as endpoint:
            try:
                bench.record(case, name, measure(endpoint, size, seconds))
            except FAILURES as error:
                bench.fail(case, name, error)


def measure(endpoint: Endpoint, size: int, seconds: float) -> Figures:
    if not endpoint.usage:
        raise Failed("CPU time and memory need --pid")
    with listeners.crowd(endpoint, MODERN) as crowd:
        crowd.grow(1)
        figures = crowd.grow_and_weigh(size)
        crowd.check()
        keepalives = -sum(listener.keepalives for listener in crowd.listeners.values())
        cpu_before = endpoint.cpu_seconds()
        crowd.wait(seconds)
        cpu = endpoint.cpu_seconds() - cpu_before
        crowd.check()
        keepalives += sum(listener.keepalives for listener in crowd.listeners.values())
        figures |= {"MiB in all": endpoint.usage.mebibytes(), "% of a core": 100 * cpu / seconds}
        if keepalives:
            figures["CPU µs per keepalive"] = cpu / keepalives * 1e6
        return figures
