"""SSE replies, and the bounded memory from which a legacy session resumes one.

2025-11-25, Transports, Resumability and Redelivery.
"""

import collections
import itertools
import re
from collections.abc import Sequence

import trio

from . import heads, jsonrpc, sse
from .handler import Session
from .http11 import Connection

KEPT_EVENTS = 1024  # For each stream,
KEPT_BYTES = 1024 * 1024  # beside its latest message.
KEPT_TIME = 300  # Seconds that a stream is kept after its end,
TENANT_BYTES = 64 * 1024 * 1024  # within this much for each tenant.
_OVERHEAD = 2048  # What a stream costs beside its messages.

_HEADERS = heads.render(
    {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
)


class Stream:
    """An SSE reply on one connection."""

    def __init__(self, keepalive: float) -> None:
        self.connection: Connection | None = None
        self._keepalive = keepalive
        self._released: trio.Event | None = None

    def attach(self, connection: Connection) -> None:
        self.release()
        self.connection, self.writer = connection, connection.writer
        connection.start(_HEADERS, sse.KEEPALIVE, self._keepalive)

    def send(self, messages: Sequence[bytes]) -> None:
        if self.connection:
            self.connection.chunk(sse.frame(messages))

    def release(self) -> None:
        """Close the connection, which for a stream that can be resumed is not its end."""
        if self.connection:
            self.connection.hang_up()
            self.forget(self.connection)

    def finish(self) -> None:
        if self.connection:
            self.connection.finish()
            self.forget(self.connection)

    def forget(self, connection: Connection) -> None:
        if self.connection is connection:
            self.connection = None
            if self._released is not None:
                self._released.set()

    async def released(self) -> None:
        """Wait until the stream has left the connection that it is on."""
        if self.connection:
            self._released = trio.Event()
            await self._released.wait()


class Resumable(Stream):
    """A session's stream. A call's has an odd number, and one opened by GET an even one."""

    def __init__(self, keepalive: float, memory: "Memory", session: Session, number: int) -> None:
        super().__init__(keepalive)
        self.session, self.number = session, number
        self.count = self.size = 0
        self.finished = False
        self._memory = memory
        self._kept: collections.deque[bytes] = collections.deque()

    def prime(self) -> None:
        if self.connection and self.session.revision.priming:
            self.connection.chunk(sse.RETRY + sse.numbered([b""], self.number, self.count))

    def send(self, messages: Sequence[bytes]) -> None:
        if self.connection:
            self.connection.chunk(sse.numbered(messages, self.number, self.count + 1))
        kept = self._kept
        kept += messages
        self.count += len(messages)
        self.size += sum(map(len, messages))
        while len(kept) > KEPT_EVENTS or self.size - len(kept[-1]) > KEPT_BYTES:
            self.size -= len(kept.popleft())

    def resume(self, connection: Connection, after: int) -> None:
        self.attach(connection)
        if missed := min(self.count - after, len(self._kept)):
            connection.chunk(
                sse.numbered(list(self._kept)[-missed:], self.number, self.count - missed + 1)
            )
        if self.finished:
            super().finish()

    def release(self) -> None:
        if self.connection and self.session.revision.priming:
            self.connection.chunk(sse.RETRY + b"\n")
        super().release()

    def finish(self) -> None:
        super().finish()
        self.finished = True
        self._memory.shelve(self)


class Memory:
    """Every stream that could still be resumed."""

    def __init__(self, keepalive: float) -> None:
        self._keepalive = keepalive
        self._numbers = itertools.count(1)
        self._streams: dict[int, Resumable] = {}
        # Each tenant's streams that nothing writes to, oldest first, with expiry and cost.
        self._shelves: dict[str, dict[Resumable, tuple[float, int]]] = collections.defaultdict(dict)
        self._costs: collections.Counter[str] = collections.Counter()

    def open(self, session: Session, for_call: bool) -> Resumable:
        stream = Resumable(self._keepalive, self, session, 2 * next(self._numbers) + for_call)
        self._streams[stream.number] = stream
        return stream

    def find(self, session: Session, event_id: str) -> tuple[Resumable, int]:
        """The stream that an event was on, and the event's place in it."""
        if match := re.fullmatch(r"(\d{1,20})-(\d{1,20})", event_id):
            number, place = map(int, match.groups())
            stream = self._streams.get(number)
            if stream and stream.session is session and place <= stream.count:
                if not stream.finished:
                    self._unshelve(stream)
                return stream, place
            if not number % 2:  # It held no result, so a new stream serves as well.
                return self.open(session, for_call=False), 0
        raise jsonrpc.invalid("Last-Event-ID names no event that this session still has")

    def shelve(self, stream: Resumable) -> None:
        tenant, cost = stream.session.principal.tenant, stream.size + _OVERHEAD
        shelf = self._shelves[tenant]
        self._unshelve(stream)
        while shelf and self._costs[tenant] + cost > TENANT_BYTES:
            self._drop(next(iter(shelf)))
        shelf[stream] = trio.current_time() + KEPT_TIME, cost
        self._costs[tenant] += cost

    def _unshelve(self, stream: Resumable) -> None:
        tenant = stream.session.principal.tenant
        self._costs[tenant] -= self._shelves[tenant].pop(stream, (0, 0))[1]

    def _drop(self, stream: Resumable) -> None:
        self._unshelve(stream)
        self._streams.pop(stream.number, None)

    async def expire(self) -> None:
        while True:
            await trio.sleep(5)
            now = trio.current_time()
            for shelf in self._shelves.values():
                for stream, (expiry, _) in list(shelf.items()):
                    if expiry <= now or stream.session.ended:
                        self._drop(stream)
