"""Calling one origin over HTTP/1.1: kept connections, TLS, redirects. It knows nothing of MCP.

As in `heads`, h11 is the only parser, and what it made of a head is remembered.
"""

import collections
import contextlib
import functools
import os
import re
import socket
import ssl
from collections.abc import Mapping
from urllib.parse import quote, urljoin, urlsplit

import attrs
import h11
import trio

from .. import heads

CONNECT_TIME = 10
IDLE_TIME = 50  # Seconds that a connection is kept: less than the minute of most proxies.
MAX_IDLE = 64
MAX_HEAD = 64 * 1024
MAX_REDIRECTS = 5
_READ = 256 * 1024
_KEEPIDLE = getattr(socket, "TCP_KEEPIDLE", 0x10)  # macOS has it under another name.

Fields = tuple[tuple[str, str], ...]


class Broken(Exception):
    """The connection failed. The text ends a sentence that begins with the server's name."""


class Unreachable(Broken):
    """Nothing was sent."""


@attrs.frozen
class Head:
    status: int
    headers: Mapping[str, str]  # Names are in lower case.
    kind: str  # The media type, without parameters.
    length: int | None  # None if chunks, or the end of the connection, frame the body.
    idle_time: float  # How long the connection may be kept afterwards.
    raw: bytes


def _parser(received: bytes) -> h11.Connection:
    parser = h11.Connection(h11.CLIENT, MAX_HEAD)
    parser.send(h11.Request(method="GET", target="/", headers=[("Host", "any")]))
    parser.receive_data(received)
    return parser


@functools.lru_cache(64)
def _parse(raw: bytes) -> Head:
    reply = _parser(raw).next_event()
    if not isinstance(reply, h11.Response | h11.InformationalResponse):
        raise Broken("did not answer in HTTP")
    headers = heads.fields(reply)
    sized = "content-length" in headers and "transfer-encoding" not in headers
    # Leave before the server does: a request that crosses its goodbye cannot be sent again.
    hint = re.search(r"timeout=(\d{1,9})", headers.get("keep-alive", ""))
    closes = reply.http_version != b"1.1" or "close" in headers.get("connection", "").lower()
    return Head(
        reply.status_code,
        headers,
        headers.get("content-type", "").partition(";")[0].strip().lower(),
        int(headers["content-length"]) if sized and reply.status_code not in (204, 304) else None,
        0 if closes else min(int(hint[1]) - 1, IDLE_TIME) if hint else IDLE_TIME,
        raw,
    )


@functools.lru_cache(64)
def render(method: str, target: str, fields: Fields) -> bytes:
    """A head, without its blank line. h11 refuses what would break out of its own line."""
    encoded = [(name.encode(), value.encode("latin-1")) for name, value in fields]
    request = h11.Request(method=method, target=target, headers=encoded)
    return h11.Connection(h11.CLIENT).send(request)[:-2]


def _split(url: str) -> tuple[tuple[str, str, int], str]:
    """A URL's origin, and its target."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    host = (parts.hostname or "").encode("idna").decode()
    return (parts.scheme, host, port), quote(target, safe="%/?:@!$&'()*+,;=[]")


class _Connection:
    """Plain TCP. It uses the socket directly, as trio's streams cost a trip round the loop each."""

    def __init__(self, tcp: trio.SocketStream) -> None:
        self.socket, self.expiry = tcp.socket, 0.0
        self._stream: trio.abc.Stream = tcp

    async def send(self, data: bytes) -> None:
        """A failure is for `receive` to report: a refusal may have come before it."""
        try:
            sent = os.write(self.socket.fileno(), data)
        except OSError:
            sent = 0
        if sent < len(data):
            await self._send_all(memoryview(data)[sent:])

    async def _send_all(self, data: bytes | memoryview) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            await self._stream.send_all(data)

    async def receive(self) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(fd := self.socket.fileno())
            try:
                return os.read(fd, _READ)
            except BlockingIOError:
                continue
            except OSError as error:
                raise Broken(f"broke the connection ({error.strerror})") from None


class _Secure(_Connection):
    def __init__(self, tcp: trio.SocketStream, tls: trio.abc.Stream) -> None:
        super().__init__(tcp)
        self._stream = tls

    async def send(self, data: bytes) -> None:
        await self._send_all(data)

    async def receive(self) -> bytes:
        try:
            return bytes(await self._stream.receive_some(_READ))
        except trio.BrokenResourceError as error:
            raise Broken(f"broke the connection ({error.__cause__})") from None


class Reply:
    """A reply whose body is still to be read. Leaving its `with` keeps or closes the connection."""

    def __init__(self, origin: "Origin", connection: _Connection, head: Head, rest: bytes) -> None:
        self.head, self.done = head, head.length == 0
        self._origin, self._connection = origin, connection
        self._left, self._rest, self._reusable = head.length or 0, rest, not rest
        self._parser = _parser(head.raw + rest) if head.length is None else None

    async def read(self) -> bytes:
        """The next piece of the body, which is empty at its end."""
        if self._parser:
            return await self._unframe(self._parser)
        if self.done:
            return b""
        data, self._rest = self._rest or await self._connection.receive(), b""
        if not data:
            raise Broken("closed the connection in the middle of its reply")
        data, self._reusable = data[: self._left], len(data) == self._left
        self._left -= len(data)
        self.done = not self._left
        return data

    async def _unframe(self, parser: h11.Connection) -> bytes:
        pieces: list[bytes | bytearray] = []
        while not self.done:
            try:
                event = parser.next_event()
            except h11.RemoteProtocolError:
                raise Broken("closed the connection in the middle of its reply") from None
            if isinstance(event, h11.Data):
                pieces.append(event.data)
            elif isinstance(event, h11.EndOfMessage):
                self.done, self._reusable = True, parser.trailing_data == (b"", False)
            elif event is h11.NEED_DATA:
                if pieces:
                    break
                parser.receive_data(await self._connection.receive())
        return b"".join(pieces)

    async def body(self, limit: int) -> bytes:
        """The whole body, or as soon as there is one, a beginning that is longer than `limit`."""
        pieces, size = [], 0
        while not self.done and size <= limit:
            pieces.append(await self.read())
            size += len(pieces[-1])
        return b"".join(pieces)

    async def discard(self) -> None:
        """Give the body a moment to end, so that the connection can be kept."""
        with self, trio.move_on_after(1), contextlib.suppress(Broken):
            await self.body(MAX_HEAD)

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *raised: object) -> None:
        reusable = self.done and self._reusable
        self._origin.release(self._connection, self.head.idle_time if reusable else 0)


class Origin:
    """The server of a URL. `fields` go with every request, and so to no other origin."""

    def __init__(self, url: str, fields: Mapping[str, str], ca: str | None) -> None:
        self._origin, self.target = _split(url)
        scheme, host, port = self._origin
        authority = f"[{host}]" if ":" in host else host
        authority += f":{port}" if urlsplit(url).port else ""
        self.name = f"{scheme}://{authority}"
        self._fields = tuple({"host": authority, "accept-encoding": "identity", **fields}.items())
        self._tls = ssl.create_default_context(cafile=ca) if scheme == "https" else None
        self._idle: collections.deque[_Connection] = collections.deque()

    def resolve(self, base: str, reference: str) -> str | None:
        """The target that a reference names, unless it is at another origin."""
        with contextlib.suppress(ValueError):
            origin, target = _split(urljoin(self.name + base, reference))
            return target if origin == self._origin else None
        return None

    async def request(self, method: str, target: str, fields: Fields, body: bytes = b"") -> Reply:
        """Send a request, following the redirects that keep its method and its origin."""
        for _ in range(MAX_REDIRECTS):
            head = render(method, target, self._fields + fields)
            length = b"content-length: %d\r\n" % len(body) if body else b""
            reply = await self._exchange(b"%b%b\r\n%b" % (head, length, body))
            if reply.head.status not in (307, 308):
                return reply
            if not (moved := self.resolve(target, reply.head.headers.get("location", ""))):
                return reply
            await reply.discard()
            target = moved
        raise Broken(f"redirects more than {MAX_REDIRECTS} times")

    async def _exchange(self, request: bytes) -> Reply:
        await trio.lowlevel.checkpoint_if_cancelled()
        connection, data = self._kept() or await self._connect(), b""
        try:
            await connection.send(request)
            while True:
                while not (end := heads.BLANK_LINE.search(data, 0, MAX_HEAD)):
                    if len(data) >= MAX_HEAD:
                        raise Broken("did not answer in HTTP")
                    if not (more := await connection.receive()):
                        raise Broken("closed the connection without an answer")
                    data += more
                head, data = _parse(data[: end.end()]), data[end.end() :]
                if head.status >= 200:
                    return Reply(self, connection, head, data)
        except BaseException as error:
            connection.socket.close()
            if isinstance(error, h11.RemoteProtocolError):
                raise Broken(f"did not answer in HTTP ({str(error)[:200]})") from None
            raise

    def _kept(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if trio.current_time() < connection.expiry and not connection.socket.is_readable():
                return connection
            connection.socket.close()
        return None

    async def _connect(self) -> _Connection:
        _, host, port = self._origin
        try:
            with trio.fail_after(CONNECT_TIME):
                tcp = await trio.open_tcp_stream(host, port)
                # A stream that a sleeping laptop or a NAT cut in silence must end too.
                tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
                tcp.setsockopt(socket.IPPROTO_TCP, _KEEPIDLE, 30)
                if not self._tls:
                    return _Connection(tcp)
                tls = trio.SSLStream(tcp, self._tls, server_hostname=host, https_compatible=True)
                try:
                    await tls.do_handshake()
                except BaseException:
                    tcp.socket.close()
                    raise
                return _Secure(tcp, tls)
        except trio.TooSlowError:
            raise Unreachable(f"cannot be reached (no answer in {CONNECT_TIME} s)") from None
        except (OSError, trio.BrokenResourceError) as error:
            cause = error.__cause__ or error
            cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
            raise Unreachable(f"cannot be reached ({cause})") from None

    def release(self, connection: _Connection, idle_time: float) -> None:
        if idle_time <= 0:
            connection.socket.close()
            return
        connection.expiry = trio.current_time() + idle_time
        self._idle.append(connection)
        if len(self._idle) > MAX_IDLE:
            self._idle.popleft().socket.close()
