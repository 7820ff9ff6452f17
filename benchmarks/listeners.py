"""A crowd of open notification streams, read with one epoll, and checked event by event."""

import collections
import contextlib
import json
import select
import socket
import time
from collections.abc import Iterator

import attrs

from . import messages
from .bench import FAILURES, Failed
from .clients import HttpClient
from .messages import LEGACY, MODERN
from .processes import PATIENCE
from .results import Figures
from .servers import Endpoint

CHANGED = "notifications/tools/list_changed"
MARK = b"list_changed"  # what is counted while the clock runs
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
SILENCE = 3  # seconds after a broadcast's reply, past which a missing event was folded or lost

# Small buffers at both ends, so that a few thousand unread events fill them.
TINY_BUFFERS = [
    (socket.SOL_SOCKET, socket.SO_RCVBUF, 1024),
    (socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536),
]


@attrs.define
class Listener:
    socket: socket.socket
    subscription: int | None  # a legacy stream has none
    chunked: bool = False
    raw: bytes = b""  # not yet a whole chunk
    text: bytes = b""  # not yet a whole event
    unchecked: list[bytes] = attrs.Factory(list)
    tail: bytes = b""  # enough of the last read to find a MARK that it cut in two
    delivered: int = 0
    keepalives: int = 0

    def read(self) -> int:
        """Take what has arrived, and count the events in it cheaply."""
        if not (data := self.socket.recv(1 << 16)):
            raise Failed("the server closed a stream")
        self.unchecked.append(data)
        found = (self.tail + data).count(MARK)
        self.tail = (self.tail + data[-len(MARK) :])[1 - len(MARK) :]
        return found

    def check(self) -> None:
        """Parse what was read. Only a well-formed event for this very listener is delivered."""
        for event, times in collections.Counter(self._events()).items():
            lines = event.split(b"\n")
            data = b"".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
            if not data:
                self.keepalives += times * event.startswith(b":")
                continue
            message = json.loads(data)
            subscription = message.get("params", {}).get("_meta", {}).get(SUBSCRIPTION_ID)
            expected = CHANGED, "notifications/subscriptions/acknowledged"
            if message.get("method") not in expected or subscription != self.subscription:
                raise Failed(f"a stream got {data[:200].decode(errors='replace')}")
            self.delivered += times * (message["method"] == CHANGED)

    def _events(self) -> list[bytes]:
        data = b"".join([self.raw, *self.unchecked])
        self.unchecked.clear()
        if self.chunked:
            data, self.raw = _unchunk(data)
        *events, self.text = (self.text + data).replace(b"\r\n", b"\n").split(b"\n\n")
        return events


def _unchunk(data: bytes) -> tuple[bytes, bytes]:
    """The content of the whole chunks, and what is left over."""
    chunks, position = [], 0
    while (line_end := data.find(b"\r\n", position)) > 0:
        end = line_end + 2 + int(data[position:line_end], 16)
        if end + 2 > len(data):
            break
        chunks.append(data[line_end + 2 : end])
        position = end + 2
    return b"".join(chunks), data[position:]


def open_stream(client: HttpClient, *options: tuple[int, int, int]) -> Listener:
    """A stream on a connection of its own: a subscription, or the GET of the client's session."""
    if client.era == MODERN:
        wanted = {"notifications": {"toolsListChanged": True}}
        request = client.request("subscriptions/listen", wanted)
        listener, opening = Listener(client.connect(*options), request["id"]), client.post(request)
    else:
        listener, opening = Listener(client.connect(*options), None), client.head("GET") + b"\r\n"
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(listener.socket)
        listener.socket.sendall(opening)
        while b"\r\n\r\n" not in (received := b"".join(listener.unchecked)):
            listener.read()
        head, _, rest = received.partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/1.1 200") or b"text/event-stream" not in head:
            raise Failed(f"a stream was refused: {head[9:12].decode()} {rest[:200]!r}")
        listener.chunked, listener.unchecked = b"chunked" in head.lower(), [rest]
        while client.era == MODERN and b"jsonrpc" not in b"".join(listener.unchecked):
            listener.read()  # a subscription is open once it is acknowledged
        listener.check()
        on_failure.pop_all()
    return listener


class Crowd:
    def __init__(self, endpoint: Endpoint, era: str, stack: contextlib.ExitStack) -> None:
        self.endpoint = endpoint
        self.listeners: dict[int, Listener] = {}
        self._sent = 0
        self._sessions: list[str | None] = []
        self._stack = stack
        self._poll = stack.enter_context(select.epoll())
        self.client = stack.enter_context(endpoint.client(era))
        tools = self.client.call("tools/list", {})["tools"]
        self._must_join = any(tool["name"] == "join" for tool in tools)  # see the FastMCP peer

    def grow(self, size: int) -> None:
        while len(self.listeners) < size:
            listener = self._open()
            listener.socket.setblocking(False)
            self.listeners[listener.socket.fileno()] = listener
            self._poll.register(listener.socket, select.EPOLLIN)

    def grow_and_weigh(self, size: int) -> Figures:
        """Grow to this size, and give the memory that each new stream took."""
        if not (usage := self.endpoint.usage):
            self.grow(size)
            return {}
        count, before = size - len(self.listeners), usage.mebibytes()
        self.grow(size)
        usage.settle()
        return {"KiB per stream": (usage.mebibytes() - before) * 1024 / count}

    def add_stalled(self) -> None:
        """A listener that never reads, with the buffers between it and the server filled."""
        self._open(*TINY_BUFFERS)
        for _ in range(30):
            self.client.call("tools/call", messages.tool("broadcast", count=100))
        self.endpoint.cpu_seconds()

    def _open(self, *options: tuple[int, int, int]) -> Listener:
        if self.client.era == LEGACY:
            self.client.headers.pop("Mcp-Session-Id", None)  # a new session for each listener
            self.client.handshake()
            self._sessions.append(self.client.headers.get("Mcp-Session-Id"))
            if self._must_join:
                self.client.call("tools/call", messages.tool("join"))
        listener = open_stream(self.client, *options)
        self._stack.enter_context(listener.socket)
        return listener

    def broadcast(self, count: int) -> float:
        """Have `count` events sent to everyone; give the seconds until the last one arrived."""
        self._sent += count
        missing = count * len(self.listeners)
        request = self.client.request("tools/call", messages.tool("broadcast", count=count))
        started = last = time.perf_counter()
        self.client.send(request)
        while missing > 0:
            if found := self._read(SILENCE):
                missing -= found
                last = time.perf_counter()
            elif (silence := time.perf_counter() - last) > PATIENCE:
                raise Failed(f"no event and no reply in {PATIENCE} s")
            elif silence > SILENCE and self._server_is_done():
                break
        messages.result_of(self.client.receive(), request["id"])
        return last - started

    def _server_is_done(self) -> bool:
        if self.endpoint.usage and self.endpoint.usage.is_busy():
            return False
        poll = select.poll()  # select() cannot take a descriptor above 1023
        poll.register(self.client.socket, select.POLLIN)
        return bool(poll.poll(0))

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._read(left)

    def _read(self, timeout: float) -> int:
        return sum(self.listeners[fd].read() for fd, _ in self._poll.poll(timeout))

    def check(self) -> int:
        """Check everything read so far, and give the number of events delivered in all."""
        self._read(0)
        for listener in self.listeners.values():
            listener.check()
            if listener.delivered > self._sent:
                raise Failed(f"a listener got {listener.delivered} of {self._sent} events")
        return sum(listener.delivered for listener in self.listeners.values())

    def end_sessions(self) -> None:
        """A server at --url lives on, and would go on broadcasting to them."""
        with contextlib.suppress(*FAILURES):
            self.client.reconnect()
            for session in filter(None, self._sessions):
                self.client.headers["Mcp-Session-Id"] = session
                self.client.end_session()


@contextlib.contextmanager
def crowd(endpoint: Endpoint, era: str) -> Iterator[Crowd]:
    with contextlib.ExitStack() as stack:
        gathered = Crowd(endpoint, era, stack)
        yield gathered
        gathered.end_sessions()
