"""An ASGI request as an `HttpRequest`, so that the daemon's routes can answer it.

The routes run in a trio task, which queues ASGI messages here without waiting. The host's asyncio
task sends them. Both tasks run in one thread.
"""

import asyncio
import collections
import contextlib
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

import trio

from ..heads import Headers, HttpError, join_repeats
from ..http11 import BODY_TIME, SLOW_TIME, WRITE_TIME
from ..writer import Backpressure

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class AsgiOutbox(Backpressure):
    """The messages of one response that the host has not yet taken."""

    def __init__(self) -> None:
        super().__init__()
        self._messages: collections.deque[Message] = collections.deque()
        self._changed = asyncio.Event()

    def put(self, message: Message) -> None:
        if not self.closed:
            self._messages.append(message)
            self.queued += len(message.get("body", b""))
            self._changed.set()

    async def send_all(self, send: Send) -> None:
        """Send the messages as they come, until the response is complete or this is closed."""
        while not self.closed:
            await self._changed.wait()
            self._changed.clear()
            while self._messages:
                message = self._messages.popleft()
                if message.get("more_body"):
                    async with asyncio.timeout(WRITE_TIME):
                        await send(message)
                else:
                    await send(message)
                    if message["type"] == "http.response.body":
                        return
            self._drained()

    def close(self) -> None:
        self.closed = True
        self._messages.clear()
        self._changed.set()
        self._drained()


class AsgiRequest:
    """Implements `streamable_http.HttpRequest` for one ASGI `http` scope."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.method: str = scope["method"]
        self.path = _path_below_mount(scope)
        self.headers: Mapping[str, str] = join_repeats(scope["headers"])
        length = self.headers.get("content-length", "")
        self.content_length = int(length) if length.isdecimal() else None
        self.status = 0
        self.backpressure = self._outbox = AsgiOutbox()
        self._receive, self._loop = receive, asyncio.get_running_loop()
        self._scope = trio.CancelScope()
        self._receiving: asyncio.Task[None] | None = None
        self._body: bytes | None = None
        self._body_ended = trio.Event()
        self._added_headers: Headers = ()
        self._timer: asyncio.TimerHandle | None = None
        self._is_streaming = self._is_complete = self._outlives_client = False

    # The two tasks

    async def answer(self, respond: Callable[["AsgiRequest"], Awaitable[None]]) -> None:
        """In trio, have `respond` answer this request. The response always ends."""
        try:
            with self._scope:
                await respond(self)
        finally:
            if not self.status:
                self.respond(503)
            self.end_stream()

    async def deliver(self, send: Send) -> None:
        """In the host's task, send the response. An ASGI server may cancel this at any time."""
        delivered = False
        try:
            with contextlib.suppress(OSError):  # The client has left, or has stopped reading.
                await self._outbox.send_all(send)
                delivered = True
        finally:
            self._set_timer(None)
            if self._receiving:
                self._receiving.cancel()
            if delivered:
                self._outbox.close()
            else:
                self._on_client_lost()

    def _on_client_lost(self) -> None:
        self._outbox.close()
        if not self._outlives_client and not self._is_complete:
            self._scope.cancel()

    # The request

    async def body(self, limit: int) -> bytes | None:
        if self.content_length is not None and self.content_length > limit:
            return None
        self._start_receiving(limit)
        await trio.lowlevel.checkpoint()  # A short body has usually been read by now.
        if not self._body_ended.is_set():
            with trio.move_on_after(BODY_TIME) as waiting:
                await self._body_ended.wait()
            if waiting.cancelled_caught:
                raise HttpError(408, "Request timeout", "the body took too long")
        body, self._body = self._body, None
        return body

    def _start_receiving(self, limit: int) -> None:
        if not self._receiving and not self._outbox.closed:
            self._receiving = self._loop.create_task(self._receive_all(limit))

    async def _receive_all(self, limit: int) -> None:
        """Read the body, and then wait to hear that the client has left."""
        parts, size = [], 0
        while (message := await self._receive())["type"] == "http.request":
            size += len(message.get("body", b""))
            if size > limit:
                self._body_ended.set()
                continue
            parts.append(message.get("body", b""))
            if not message.get("more_body"):
                self._body, parts = b"".join(parts), []
                self._body_ended.set()
        self._on_client_lost()

    # The response

    def add_headers(self, headers: Headers) -> None:
        self._added_headers += headers

    def _begin(self, status: int, headers: Headers) -> None:
        self.status = status
        pairs = headers + self._added_headers
        encoded = [(name.lower().encode(), value.encode("latin-1")) for name, value in pairs]
        self._outbox.put({"type": "http.response.start", "status": status, "headers": encoded})

    def _complete(self, body: bytes) -> None:
        self._is_streaming, self._is_complete = False, True
        self._outbox.put({"type": "http.response.body", "body": body})

    def respond(self, status: int, headers: Headers = (), body: bytes = b"") -> None:
        if self.status:
            return
        length = () if status == 204 else (("Content-Length", str(len(body))),)
        self._begin(status, headers + length)
        self._complete(body)

    def start_stream(self, headers: Headers, heartbeat: bytes, interval: float) -> None:
        def beat() -> None:
            if not self._outbox.queued:
                self.write(heartbeat)
            self._set_timer(beat, interval)

        if self.status:
            return
        self._begin(200, headers)
        self._is_streaming = True
        self.write(b"")  # Some ASGI servers hold the head back until the body begins.
        self._set_timer(beat, interval)
        self._start_receiving(0)

    def write(self, data: bytes) -> None:
        if self._is_streaming:
            self._outbox.put({"type": "http.response.body", "body": data, "more_body": True})

    def end_stream(self, *, close_connection: bool = False) -> None:
        if self._is_streaming:  # An ASGI application cannot close its connection.
            self._complete(b"")

    def cancel(self) -> None:
        self._scope.cancel()

    def abort(self) -> None:
        """End the response at once, since the connection is not ours to drop."""
        if not self.status:
            self.respond(401)
        self.end_stream()
        self._scope.cancel()

    def outlive_client(self, when_slow: Callable[[], object] | None) -> None:
        self._outlives_client = True
        if when_slow:
            self._set_timer(lambda: self.status or when_slow(), SLOW_TIME)

    def _set_timer(self, callback: Callable[[], object] | None, delay: float = 0) -> None:
        if self._timer:
            self._timer.cancel()
        if callback and not self._outbox.closed:
            self._timer = self._loop.call_later(delay, callback)


def _path_below_mount(scope: Scope) -> str:
    path, mount = str(scope["path"]), scope.get("root_path", "").rstrip("/")
    if path.startswith(f"{mount}/"):
        path = path.removeprefix(mount)
    return path.rstrip("/")
