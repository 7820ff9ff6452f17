"""Tool calls over HTTP with the official Python client as the load generator.

The client is slower than most servers, so the figure to compare is the server's CPU time.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from . import messages
from .contenders import HttpContender
from .errors import ContenderError
from .messages import STATELESS
from .processes import TIMEOUT
from .results import LOAD_CPU, Figures
from .wrk import CPU_PER_REQUEST, HttpLoad


def measure(load: HttpLoad, seconds: float, server: HttpContender) -> Figures:
    """Keep one call in flight for each of the load's connections, in the stateless revision."""
    try:
        return asyncio.run(_measure(load, seconds, server))
    except Exception as error:  # The client raises many types, some inside exception groups.
        raise ContenderError(repr(error)[:500]) from error


@contextlib.asynccontextmanager
async def connect(server: HttpContender) -> AsyncIterator[mcp.Client]:
    async with (
        httpx2.AsyncClient(headers=server.headers, timeout=TIMEOUT, trust_env=False) as http,
        mcp.Client(streamable_http_client(server.url, http_client=http)) as client,
    ):
        if client.protocol_version != STATELESS:
            raise ContenderError(f"the client negotiated {client.protocol_version}")
        yield client


async def _measure(load: HttpLoad, seconds: float, server: HttpContender) -> Figures:
    async with connect(server) as client:
        await _call_until(0, client, load)  # The client lists the tools during its first call.
        cpu_before = server.cpu_seconds()
        load_before = time.process_time()
        started = time.perf_counter()
        callers = [_call_until(started + seconds, client, load) for _ in range(load.connections)]
        calls = sum(await asyncio.gather(*callers))
        elapsed = time.perf_counter() - started
        load_share = (time.process_time() - load_before) / elapsed
        figures = {"requests/s": calls / elapsed, LOAD_CPU: load_share}
        if cpu := server.cpu_seconds() - cpu_before:
            figures[CPU_PER_REQUEST] = cpu / calls * 1e6
        return figures


async def _call_until(deadline: float, client: mcp.Client, load: HttpLoad) -> int:
    """Make at least one call, and return the number of calls."""
    least, most = load.sizes
    calls = 0
    while not calls or time.perf_counter() < deadline:
        text = messages.random_text(int(least * (most / least) ** random.random()))
        result = await client.call_tool(random.choice(load.tools), {"text": text})
        if result.is_error:
            raise ContenderError(f"a call failed: {result.content}")
        messages.check_text(result.model_dump(include={"content"}), text)
        calls += 1
    return calls
