"""Our `Client` beside the official Python client, on each transport and each event loop.

Both call this checkout's server, which has the other core. Each checks every result.
"""

import functools
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
import attrs
import mcp

import openchrome_ref
import openchrome_ref.asyncio

from ..harness import contenders, messages, official_client
from ..harness.bench import Bench
from ..harness.contenders import PYTHON, HttpContender
from ..harness.errors import ContenderError
from ..harness.processes import SERVER_CORE
from ..harness.results import OURS, Figures, Target

Echo = Callable[[str], Awaitable[object]]  # Returns the text that the tool answered with.

PLOT = "calls/s"
PAGE_ROWS = [
    ("calls/s", "HTTP, asyncio, 8 at a time"),
    ("calls/s", "stdio, asyncio, one at a time"),
]
TARGETS = [Target("*", "calls/s", 3, against=PYTHON)]
DEPTHS = {"one at a time": 1, "8 at a time": 8}
STDIO_SERVER = [
    *("taskset", "--cpu-list", str(SERVER_CORE)),
    *contenders.OPENCHROME,
    *contenders.SERVE_FIXTURES,
]


@attrs.frozen
class ClientLoad:
    """One case. Without an HTTP server, each client starts its own on stdio."""

    http_server: HttpContender | None
    loop: str
    in_flight: int


def run(bench: Bench) -> None:
    names = bench.contenders(OURS, PYTHON, baseline=False)
    with contenders.daemon() as (_, daemon):
        for server, loop, depth in itertools.product((daemon, None), ("asyncio", "trio"), DEPTHS):
            case = f"{'HTTP' if server else 'stdio'}, {loop}, {depth}"
            if bench.wants(case, headline=loop == "asyncio"):
                load = ClientLoad(server, loop, DEPTHS[depth])
                measure = functools.partial(_measure, bench, load)
                bench.compare(case, {name: name for name in names}, measure)


def _measure(bench: Bench, load: ClientLoad, name: str) -> Figures:
    async def measure() -> Figures:
        async with (_ours if name == OURS else _official)(load) as echo:
            await _call_for(bench.warm_up_seconds(has_jit=False), echo, load.in_flight)
            return await _call_for(bench.seconds, echo, load.in_flight)

    try:
        return anyio.run(measure, backend=load.loop)
    except Exception as error:  # The clients raise many types, some inside exception groups.
        raise ContenderError(repr(error)[:500]) from error


@asynccontextmanager
async def _ours(load: ClientLoad) -> AsyncIterator[Echo]:
    kind = openchrome_ref.Client if load.loop == "trio" else openchrome_ref.asyncio.Client
    server = load.http_server
    client = kind(server.url, headers=server.headers) if server else kind(STDIO_SERVER)

    async def echo(text: str) -> object:
        return (await client.call_tool("echo", {"text": text}))["content"][0]["text"]

    async with client:
        yield echo


@asynccontextmanager
async def _official(load: ClientLoad) -> AsyncIterator[Echo]:
    command = mcp.StdioServerParameters(command=STDIO_SERVER[0], args=STDIO_SERVER[1:])
    server = load.http_server
    async with official_client.connect(server) if server else mcp.Client(command) as client:

        async def echo(text: str) -> object:
            return getattr(
                (await client.call_tool("echo", {"text": text})).content[0], "text", None
            )

        yield echo


async def _call_for(seconds: float, echo: Echo, in_flight: int) -> Figures:
    filler, numbers = messages.random_text(24), itertools.count()

    async def call_until_the_end() -> None:
        while (number := next(numbers)) < in_flight or time.perf_counter() - started < seconds:
            text = f"{number:08}{filler}"
            if await echo(text) != text:
                raise ContenderError("a result has another text than its call")

    cpu_before, started = time.process_time(), time.perf_counter()
    async with anyio.create_task_group() as group:
        for _ in range(in_flight):
            group.start_soon(call_until_the_end)
    calls = next(numbers) - in_flight  # Each task took one number that it did not use.
    return {
        "calls/s": calls / (time.perf_counter() - started),
        "client CPU µs per call": (time.process_time() - cpu_before) / calls * 1e6,
    }
