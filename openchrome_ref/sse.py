"""Server-sent event framing, in both directions (WHATWG HTML, 9.2). No I/O.

The data that we frame is compact JSON, so it never holds a line break.
"""

from collections.abc import Sequence

import attrs

from .jsonrpc import too_large

KEEPALIVE = b": keepalive\n\n"
RETRY = b"retry: 500\n"  # Milliseconds. It joins the event that follows it.


def frame(messages: Sequence[bytes]) -> bytes:
    return b"data: %b\n\n" % b"\n\ndata: ".join(messages)


def numbered(messages: Sequence[bytes], stream: int, first: int) -> bytes:
    """Events whose ids name their stream and their place in it."""
    event = b"id: %d-%%d\ndata: %%b\n\n" % stream
    return b"".join([event % pair for pair in enumerate(messages, first)])


@attrs.frozen
class Event:
    kind: str
    data: bytes


class Parser:
    """Bytes in, events out. `last_id` and `retry` (seconds) are what a reconnection needs."""

    def __init__(self, limit: int) -> None:
        self.last_id: str | None = None
        self.retry: float | None = None
        self._limit = limit
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._id: str | None = None
        self._kind = ""
        self._size = 0
        self._after_cr = False

    def feed(self, data: bytes) -> list[Event]:
        """The events that `data` completes. Raises RpcError for one past the limit."""
        events: list[Event] = []
        for piece in data.splitlines(keepends=True):
            split_crlf = self._after_cr and piece == b"\n"
            self._after_cr = piece.endswith(b"\r")
            if split_crlf:
                continue
            self._size += len(piece)
            if self._size > self._limit:
                raise too_large(self._limit)
            self._line.append(piece)
            if piece.endswith((b"\n", b"\r")):
                line, self._line = b"".join(self._line).rstrip(b"\r\n"), []
                self._take(line.removeprefix(b"\xef\xbb\xbf"), events)
        return events

    def _take(self, line: bytes, events: list[Event]) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not line:
            if self._id is not None:
                self.last_id = self._id
            if self._data:
                events.append(Event(self._kind or "message", b"\n".join(self._data)))
            self._data, self._kind = [], ""
        elif name == b"data":
            self._data.append(value)
        elif name == b"event":
            self._kind = value.decode(errors="replace")
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit():
            self.retry = float(value) / 1000
        if not self._data:
            self._size = 0
