"""Tool calls over keep-alive HTTP connections: requests a second, and their latency."""

import contextlib
import functools

import attrs

from ..harness import contenders, wrk
from ..harness.bench import Bench
from ..harness.errors import FAILURES
from ..harness.messages import KIB, MIB, REVISIONS
from ..harness.results import OURS, Target
from ..harness.wrk import HttpLoad

PLOT = "requests/s"
PAGE_ROWS = [
    ("requests/s", "2026-07-28, 32 connections"),
    ("requests/s", "2026-07-28, 32 B to 4 KiB"),
    ("requests/s", "2025-11-25, 32 connections"),
    ("requests/s", "2025-11-25, 32 B to 4 KiB"),
]
TARGETS = [
    Target("*, 32 connections", "requests/s", 4),
    Target("*, 256 KiB", "requests/s", 1),  # At the large sizes, most of the time goes to JSON.
    Target("*, 4 MiB*", "requests/s", 1),
    Target("*", "requests/s", 2),
    Target("*, 256 KiB", "p99 ms", 1),
    Target("*, 4 MiB*", "p99 ms", 1),
    Target("*", "p99 ms", 2),
]


@attrs.frozen
class KeepaliveCase:
    """A load, and how long it runs."""

    load: HttpLoad
    duration: float = 0.5  # As a multiple of --seconds.
    headline: bool = False


TRACEPARENT = "traceparent: 00-@TRACE@-01\r\n"
CASES = {
    "32 connections": KeepaliveCase(HttpLoad(), duration=1, headline=True),
    "unique header": KeepaliveCase(HttpLoad(header=TRACEPARENT), duration=1, headline=True),
    "1 connection": KeepaliveCase(HttpLoad(connections=1)),
    # A slow server needs the longer turn to answer every connection.
    "512 connections": KeepaliveCase(HttpLoad(connections=512), duration=2),
    "4 KiB": KeepaliveCase(HttpLoad(sizes=(4 * KIB, 4 * KIB))),
    "256 KiB": KeepaliveCase(HttpLoad(sizes=(256 * KIB, 256 * KIB))),
    "4 MiB, 4 connections": KeepaliveCase(HttpLoad(4, sizes=(4 * MIB, 4 * MIB)), duration=1),
    "32 B to 4 KiB": KeepaliveCase(HttpLoad(sizes=(32, 4 * KIB))),
    "connection per request": KeepaliveCase(HttpLoad(header="Connection: close\r\n")),
    "tool that awaits": KeepaliveCase(HttpLoad(awaits=True)),
}


def run(bench: Bench) -> None:
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(contenders.serve_http(bench, name))
            for name in bench.contenders(OURS, *contenders.PEERS)
        }
        for revision in REVISIONS:
            _compare(bench, servers, revision)


def _compare(bench: Bench, servers: dict[str, contenders.HttpContender], revision: str) -> None:
    cases = {f"{revision}, {label}": case for label, case in CASES.items()}
    wanted = [label for label, case in cases.items() if bench.wants(label, headline=case.headline)]
    if not wanted:
        return
    for name, server in servers.items():
        # Node warms up for longer, because its compiler takes seconds to optimize the code.
        warm_up = bench.seconds * (6 if name == contenders.TYPESCRIPT else 0.5)
        with contextlib.suppress(*FAILURES):  # The cases below will record the failure.
            wrk.measure(revision, HttpLoad(), warm_up, server)
    for label in wanted:
        case = cases[label]
        turn = functools.partial(wrk.measure, revision, case.load, bench.seconds * case.duration)
        bench.compare(label, servers, turn)
