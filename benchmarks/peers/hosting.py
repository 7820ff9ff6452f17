"""What the two Python peers share: uvicorn at its fastest, and a way to reach legacy sessions."""

import asyncio
import socket
import sys
from typing import Any

MAX_BODY = 16 * 1024 * 1024

# Neither library has a broadcast for the legacy era, so each peer lists its sessions here.
sessions: list[Any] = []
_senders: set[asyncio.Task[None]] = set()


def tell_sessions(count: int) -> None:
    """A task for each session, so that one that has stopped reading holds up no other."""

    async def tell(session: Any) -> None:
        for _ in range(count):
            await session.send_tool_list_changed()

    for session in sessions:
        sender = asyncio.create_task(tell(session))
        _senders.add(sender)
        sender.add_done_callback(_senders.discard)


def serve_http(app: Any) -> None:
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http="httptools",
        backlog=4096,
        timeout_keep_alive=600,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
    )
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}/mcp", file=sys.stderr)
    uvicorn.Server(config).run([listener])
