"""A server as a host's child process: start-up, idle memory, and round trips on its pipes."""

from . import pipes, servers
from .bench import Bench
from .messages import ERAS, KIB, LEGACY, MIB
from .pipes import Program, Traffic
from .results import OURS, Target
from .servers import FASTMCP, PYTHON, TYPESCRIPT

PLOT = "round trips/s"
TARGETS = [
    Target("*", "s to the first result", 1),
    Target("*", "MiB, idle", 2),
    Target("*, 32 B, *", "round trips/s", 1, against=TYPESCRIPT),
    Target("*, 32 B, *", "round trips/s", 10, against=PYTHON),
]
TRAFFIC = {
    "32 B, one at a time": Traffic(32, 1),
    "32 B, 32 deep": Traffic(32, 32),
    "256 KiB, one at a time": Traffic(256 * KIB, 1),
    "4 MiB, one at a time": Traffic(4 * MIB, 1),
}


def run(bench: Bench) -> None:
    if bench.quick:
        names = bench.contenders(OURS, TYPESCRIPT, PYTHON, also=[FASTMCP])
    else:
        names = bench.contenders(OURS, *servers.PEERS)
    programs = {name: Program(servers.command(name)) for name in names}
    pipes.compare_starts(bench, "start", programs, LEGACY)
    for era in ERAS:
        cases = {f"{era}, {label}": traffic for label, traffic in TRAFFIC.items()}
        pipes.compare_round_trips(bench, cases, programs, era)
