"""A program that runs our HTTP server inside its own event loop: trio, asyncio or uvloop.

Usage: python -m benchmarks.servers.embedded LOOP MODULE:TOOLSET...
"""

import asyncio
import functools
import os
import pkgutil
import sys

import trio

from openchrome_ref import Settings, serve, serve_asyncio

loop = sys.argv[1]
toolsets = [pkgutil.resolve_name(name) for name in sys.argv[2:]]
settings = Settings(transport="http", port=0, api_keys_path=os.environ["OPENCHROME_API_KEYS_PATH"])


def ready(url: object) -> None:
    print(f"listening on {url}", file=sys.stderr)


async def under_trio() -> None:
    async with trio.open_nursery() as nursery:
        ready(await nursery.start(functools.partial(serve, *toolsets, settings=settings)))


if loop == "trio":
    trio.run(under_trio)
elif loop == "asyncio":
    asyncio.run(serve_asyncio(*toolsets, settings=settings, ready=ready))
else:
    import uvloop

    uvloop.run(serve_asyncio(*toolsets, settings=settings, ready=ready))
