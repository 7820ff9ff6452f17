"""A server as a host's child process: start-up, idle memory, and round trips over stdio."""

from ..harness import contenders, pipes
from ..harness.bench import Bench
from ..harness.contenders import BUN, NODE, PEERS
from ..harness.messages import KIB, LEGACY, MIB, REVISIONS
from ..harness.pipes import StdioLoad
from ..harness.results import FLOOR, OURS, Target

PLOT = "round trips/s"
PAGE_ROWS = [
    ("s to the first result", "start"),
    ("round trips/s", "2026-07-28, 32 B, one at a time"),
]
TARGETS = [
    Target("*", "s to the first result", 0.87, against=FLOOR),  # At most 15% more time.
    Target("*", "MiB, idle", 2, against=NODE),
    Target("*, 32 B, *", "round trips/s", 1.5, against=BUN),
    Target("*, 4 MiB, *", "round trips/s", 1, against=BUN),
]
LOADS = {
    "32 B, one at a time": StdioLoad(32, in_flight=1),
    "32 B, 32 deep": StdioLoad(32, in_flight=32),
    "256 KiB, one at a time": StdioLoad(256 * KIB, in_flight=1),
    "4 MiB, one at a time": StdioLoad(4 * MIB, in_flight=1),
}


def run(bench: Bench) -> None:
    if bench.quick:
        names = bench.contenders(OURS, BUN, on_request=PEERS)
    else:
        names = bench.contenders(OURS, *PEERS)
    programs = {name: contenders.on_stdio(bench, name) for name in names}
    pipes.compare_starts(bench, "start", programs, LEGACY, with_floor=OURS in names)
    for revision in REVISIONS:
        cases = {f"{revision}, {label}": load for label, load in LOADS.items()}
        pipes.compare_round_trips(bench, cases, programs, revision)
