"""A message ten times as large should cost only ten times the time and memory."""

import functools
import statistics
import time

from ..harness import contenders, messages
from ..harness.bench import Bench
from ..harness.clients import BlockingClient
from ..harness.contenders import BUN, PEERS
from ..harness.messages import KIB, MIB, STATELESS
from ..harness.processes import ProcessUsage
from ..harness.results import OURS, Figures, Target

PLOT = None
TARGETS: list[Target] = []
SIZES = {"800 KiB": 800 * KIB, "8,000 KiB": 8000 * KIB}


def run(bench: Bench) -> None:
    names = {name: name for name in bench.contenders(OURS, BUN, on_request=PEERS)}
    for transport, measure in {"stdio": _over_stdio, "HTTP": _over_http}.items():
        for size_label, size in SIZES.items():
            case = f"{transport}, {size_label}"
            if bench.wants(case):
                bench.compare(case, names, functools.partial(measure, bench, size))


def _over_stdio(bench: Bench, size: int, name: str) -> Figures:
    with contenders.on_stdio(bench, name).client(STATELESS) as client:
        return _measure(client, client.child.usage, size)


def _over_http(bench: Bench, size: int, name: str) -> Figures:
    with contenders.serve_http(bench, name) as server, server.client(STATELESS) as client:
        assert server.usage
        return _measure(client, server.usage, size)


def _measure(client: BlockingClient, usage: ProcessUsage, size: int) -> Figures:
    """Time five echoes. The process must be new, as its peak memory counts from its start."""
    client.echo("hello")
    idle_memory = usage.mebibytes()
    cpu_before = usage.cpu_seconds()
    times = []
    for _ in range(5):
        text = messages.random_text(size)
        started = time.perf_counter()
        client.echo(text)
        times.append(time.perf_counter() - started)
    cpu = (usage.cpu_seconds() - cpu_before) / len(times)
    return {
        "ms per MiB": statistics.median(times) * 1e3 * MIB / size,
        "server's CPU ms per MiB": cpu * 1e3 * MIB / size,
        "peak MiB per MiB": (usage.mebibytes("VmHWM") - idle_memory) * MIB / size,
    }
