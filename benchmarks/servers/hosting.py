"""What the Python servers share: uvicorn's fastest settings, and a list of legacy sessions."""

import asyncio
import socket
import sys
from typing import Any

MAX_BODY = 16 * 1024 * 1024

# Neither peer's library can broadcast to legacy sessions, so each peer lists its sessions here.
sessions: list[Any] = []
_senders: set[asyncio.Task[None]] = set()


def tell_sessions(count: int) -> None:
    """Notify each session from its own task, so that a stalled session delays no other."""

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
