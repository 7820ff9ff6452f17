"""The benchmark's tools on FastMCP: over HTTP with `--http 0`, else stdio.

These are its fastest settings. The tools are async, so they use no thread. They have no output
schema, because a schema would send each text twice. Replies are JSON, on uvloop and httptools.
"""

import asyncio
import sys

import hosting
import uvloop
from fastmcp import Context, FastMCP
from fastmcp.tools import ToolResult

server = FastMCP("fastmcp")


@server.tool(output_schema=None)
async def echo(text: str) -> ToolResult:
    return ToolResult(text)


@server.tool(output_schema=None)
async def sleep(seconds: float) -> ToolResult:
    await asyncio.sleep(seconds)
    return ToolResult("slept")


@server.tool(output_schema=None)
async def broadcast(count: int) -> ToolResult:
    for _ in range(count):
        await server.notify_tools_changed()
    hosting.tell_sessions(count)
    return ToolResult("sent")


@server.tool(output_schema=None)
async def join(context: Context) -> ToolResult:
    """Add this legacy session to the broadcasts. Middleware for that would slow every call."""
    hosting.sessions.append(context.session)
    return ToolResult("joined")


if "--http" in sys.argv:
    hosting.serve_http(server.http_app(json_response=True, max_request_body_size=hosting.MAX_BODY))
else:
    uvloop.run(server.run_stdio_async(show_banner=False, log_level="ERROR"))
