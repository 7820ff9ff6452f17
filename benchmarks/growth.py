"""Ours alone: a message ten times as large is to cost ten times the time and memory, no more."""

import contextlib
import statistics
import time

from . import messages, servers
from .bench import Bench
from .clients import Client
from .messages import KIB, MIB, MODERN
from .pipes import Program
from .processes import Usage
from .results import OURS, Figures, Target

PLOT = None
TARGETS: list[Target] = []
SIZES = {"800 KiB": 800 * KIB, "8,000 KiB": 8000 * KIB}


def run(bench: Bench) -> None:
    for label, measure in {"stdio": _over_stdio, "HTTP": _over_http}.items():
        for size_label, size in SIZES.items():
            if bench.wants(case := f"{label}, {size_label}"):
                bench.compare(case, dict.fromkeys(bench.contenders(OURS), size), measure)


def _over_stdio(size: int) -> Figures:
    with Program(servers.command(OURS)).client(MODERN) as client:
        return _measure(client, client.child.usage, size)


def _over_http(size: int) -> Figures:
    with contextlib.ExitStack() as stack:
        command = [*servers.command(OURS), *servers.HTTP]
        child, endpoint = stack.enter_context(servers.daemon(command))
        return _measure(stack.enter_context(endpoint.client(MODERN)), child.usage, size)


def _measure(client: Client, usage: Usage, size: int) -> Figures:
    """On a fresh process, because the peak of memory cannot be reset."""
    client.echo("hello")
    idle, cpu_before, times = usage.mebibytes(), usage.cpu_seconds(), []
    for _ in range(5):
        text = messages.random_text(size)
        started = time.perf_counter()
        client.echo(text)
        times.append(time.perf_counter() - started)
    cpu = (usage.cpu_seconds() - cpu_before) / len(times)
    return {
        "ms per MiB": statistics.median(times) * 1e3 * MIB / size,
        "server's CPU ms per MiB": cpu * 1e3 * MIB / size,
        "peak MiB per MiB": (usage.mebibytes("VmHWM") - idle) * MIB / size,
    }
