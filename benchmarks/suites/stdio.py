"""A server as a host's child process: start-up, idle memory, and round trips over stdio."""

from ..harness import contenders, pipes
from ..harness.bench import Bench
from ..harness.contenders import FASTMCP, PYTHON, TYPESCRIPT
from ..harness.messages import KIB, LEGACY, MIB, REVISIONS
from ..harness.pipes import StdioContender, StdioLoad
from ..harness.results import OURS, Target

PLOT = "round trips/s"
PAGE_ROWS = [
    ("s to the first result", "start"),
    ("round trips/s", "2026-07-28, 32 B, one at a time"),
]
TARGETS = [
    Target("*", "s to the first result", 1),
    Target("*", "MiB, idle", 2),
    Target("*, 32 B, *", "round trips/s", 1, against=TYPESCRIPT),
    Target("*, 32 B, *", "round trips/s", 10, against=PYTHON),
]
LOADS = {
    "32 B, one at a time": StdioLoad(32, in_flight=1),
    "32 B, 32 deep": StdioLoad(32, in_flight=32),
    "256 KiB, one at a time": StdioLoad(256 * KIB, in_flight=1),
    "4 MiB, one at a time": StdioLoad(4 * MIB, in_flight=1),
}


def run(bench: Bench) -> None:
    if bench.quick:
        names = bench.contenders(OURS, TYPESCRIPT, PYTHON, on_request=[FASTMCP])
    else:
        names = bench.contenders(OURS, *contenders.PEERS)
    programs = {name: StdioContender(contenders.command(bench, name)) for name in names}
    pipes.compare_starts(bench, "start", programs, LEGACY)
    for revision in REVISIONS:
        cases = {f"{revision}, {label}": load for label, load in LOADS.items()}
        pipes.compare_round_trips(bench, cases, programs, revision)
