"""One broadcast to many listeners: deliveries a second, time to the last one, and memory."""

import contextlib
import functools
import math
import statistics
import time

import attrs

from . import listeners, servers
from .bench import FAILURES, Bench, Failed
from .listeners import Crowd
from .messages import ERAS
from .results import LOAD_CPU, OURS, Figures, Target
from .servers import FASTMCP, PYTHON, TYPESCRIPT

PLOT = "deliveries/s"
TARGETS = [
    Target("*, 1,000 listeners, bursts of 100", "deliveries/s", 10),
    Target("*, 1,000 listeners, one at a time", "deliveries/s", 1.25),
    Target("*", "KiB per stream", 2),
]
BURSTS = {"one at a time": 1, "bursts of 100": 100}
# Deliveries in one broadcast. Ten times as many take that peer 20 s or more: ask with --server.
REACH = {TYPESCRIPT: 100_000, PYTHON: 10_000, FASTMCP: 10_000}


@attrs.frozen
class Audience:
    size: int
    stalled: bool = False
    everyone: bool = True  # or else, unless asked for, only the fastest peer
    headline: bool = False


AUDIENCES = {
    "1 listener": Audience(1),
    "100 listeners": Audience(100),
    "1,000 listeners": Audience(1000, headline=True),
    "1,000 listeners and a stalled one": Audience(1000, stalled=True, everyone=False),
    "10,000 listeners": Audience(10_000, everyone=False),
}


def run(bench: Bench) -> None:
    for era in ERAS:
        for label, audience in AUDIENCES.items():
            if bench.smoke and not (audience.size == 1 or audience.stalled):
                continue
            if audience.everyone and not bench.quick:
                names = bench.contenders(OURS, *servers.PEERS)
            else:
                names = bench.contenders(OURS, TYPESCRIPT, also=[PYTHON, FASTMCP])
            # Two crowds of 10,000 would pass a common limit on descriptors, so they take turns.
            for group in [names] if audience.size <= 1000 else [[name] for name in names]:
                _compare(bench, group, era, f"{era}, {label}", audience)


def _compare(bench: Bench, names: list[str], era: str, label: str, audience: Audience) -> None:
    cases = {f"{label}, {burst}": count for burst, count in BURSTS.items()}
    cases = {c: n for c, n in cases.items() if bench.wants(c, headline=audience.headline)}
    if not cases:
        return
    with contextlib.ExitStack() as stack:
        crowds = {}
        for name in names:
            endpoint = stack.enter_context(servers.serve_http(bench, name))
            try:
                crowd = stack.enter_context(listeners.crowd(endpoint, era))
                memory = _gather(crowd, audience)
                measure(1, bench.seconds * (2 if name == TYPESCRIPT else 0.1), crowd)  # warm-up
            except FAILURES as error:
                for case in cases:
                    bench.fail(case, name, error)
                continue
            crowds[name] = crowd
            if memory:
                bench.record(label, name, memory)
        for case, count in cases.items():
            able = {
                name: crowd
                for name, crowd in crowds.items()
                if name in bench.servers or count * audience.size <= REACH.get(name, math.inf)
            }
            turn = functools.partial(measure, count, bench.seconds / 3)
            bench.compare(case, able, turn)


def _gather(crowd: Crowd, audience: Audience) -> Figures:
    if audience.stalled:
        crowd.add_stalled()
    crowd.grow(1)  # the first stream pays for code that is loaded once
    if audience.stalled or audience.size < 1000:  # fewer are lost in the allocator's steps
        crowd.grow(audience.size)
        return {}
    return crowd.grow_and_weigh(audience.size)


def measure(count: int, seconds: float, crowd: Crowd) -> Figures:
    """Broadcast, wait for the last listener, check off the clock; and again until time is up."""
    crowd.client.reconnect()
    before = delivered = crowd.check()
    cpu_before = crowd.endpoint.cpu_seconds()
    times: list[float] = []
    load_cpu = 0.0
    deadline = time.monotonic() + seconds
    while not times or time.monotonic() < deadline:
        load_cpu -= time.process_time()
        times.append(crowd.broadcast(count))
        load_cpu += time.process_time()
        delivered = crowd.check()
    if not (delivered := delivered - before):
        raise Failed("no event was delivered")
    figures = {
        "deliveries/s": delivered / sum(times),
        "ms to the last listener": statistics.median(times) * 1e3,
        LOAD_CPU: load_cpu / sum(times),
    }
    if cpu := crowd.endpoint.cpu_seconds() - cpu_before:
        figures["deliveries/CPU s"] = delivered / cpu
    if missing := len(times) * count * len(crowd.listeners) - delivered:
        figures["events folded or lost"] = missing
    return figures
