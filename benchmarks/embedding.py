"""Ours alone: the server as a guest of asyncio and of uvloop, beside plain trio."""

import contextlib
import functools

from . import fanout, keepalive, listeners, servers
from .bench import Bench
from .messages import MODERN
from .results import Target

PLOT = "requests/s"
TARGETS: list[Target] = []
LOADS = ["1 connection", "32 connections", "tool that awaits", "connection per request"]


def run(bench: Bench) -> None:
    with contextlib.ExitStack() as stack:
        endpoints = {}
        for loop in bench.contenders("trio", "asyncio", "uvloop"):
            command = servers.embedded(loop, "openchrome_ref.testing.fixtures:tools")
            _, endpoints[loop] = stack.enter_context(servers.daemon(command))
            keepalive.measure(MODERN, keepalive.Load(), bench.seconds / 4, endpoints[loop])
        for case in filter(bench.wants, LOADS):
            load = keepalive.LOADS[case]
            turn = functools.partial(keepalive.measure, MODERN, load, bench.seconds / 2)
            bench.compare(case, endpoints, turn)
        if bench.wants(case := "100 listeners, one at a time"):
            crowds = {}
            for loop, endpoint in endpoints.items():
                crowds[loop] = stack.enter_context(listeners.crowd(endpoint, MODERN))
                crowds[loop].grow(100)
            bench.compare(case, crowds, functools.partial(fanout.measure, 1, bench.seconds / 2))
