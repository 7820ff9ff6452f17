"""An HTTP/1.1 client of one origin: kept connections, TLS and redirects. Knows no MCP.

Response heads are found and remembered by `HeadReader`, as the server's are, and h11 parses them.
"""

import collections
import contextlib
import functools
import os
import re
import socket
import ssl
from collections.abc import Callable, Mapping
from typing import Self
from urllib.parse import quote, urljoin, urlsplit

import attrs
import h11
import trio

from .. import failures, heads
from ..head_reader import HeadReader
from ..heads import Headers
from ..lifecycle import VERSION

CONNECT_TIME = 10  # Seconds.
IDLE_TIME = 50  # Seconds that a connection is kept. Most proxies close theirs after a minute.
MAX_IDLE = 64  # Kept connections.
MAX_REDIRECTS = 5
_CACHED_HEADS = 64
_READ_SIZE = 256 * 1024
_TCP_KEEPIDLE = getattr(socket, "TCP_KEEPIDLE", 0x10)  # macOS has it under another name.
_CUT_SHORT = "closed the connection in the middle of its reply"


class HttpFailure(Exception):
    """The exchange failed. The text ends a sentence that begins with the server's name."""


class OriginUnreachable(HttpFailure):
    """No connection could be made, so nothing was sent."""


@attrs.frozen
class ResponseHead:
    """A status line and headers. Names are in lower case, and repeats are joined with commas."""

    status: int
    headers: dict[str, str]
    media_type: str  # Without its parameters.
    length: int | None  # None if chunks, or the end of the connection, frame the body.
    idle_time: float  # Seconds that the connection may be kept afterwards.
    raw: bytes

    def with_values(
        self, headers: dict[str, str], length: int | None, raw: bytes
    ) -> "ResponseHead":
        return ResponseHead(self.status, headers, self.media_type, length, self.idle_time, raw)


def _response_parser(received: bytes) -> h11.Connection:
    """Return a parser that has been fed these bytes. h11 reads a response only after a request."""
    parser = h11.Connection(h11.CLIENT, heads.MAX_HEAD)
    parser.send(h11.Request(method="GET", target="/", headers=[("Host", "any")]))
    parser.receive_data(received)
    return parser


def _parse_head(raw: bytes) -> ResponseHead:
    response = _response_parser(raw).next_event()
    if not isinstance(response, h11.Response | h11.InformationalResponse):
        raise HttpFailure("did not answer in HTTP")
    headers = heads.fields(response)
    has_length = "content-length" in headers and "transfer-encoding" not in headers
    has_body = response.status_code not in (204, 304)
    return ResponseHead(
        response.status_code,
        headers,
        headers.get("content-type", "").partition(";")[0].strip().lower(),
        int(headers["content-length"]) if has_length and has_body else None,
        _idle_time(headers) if response.http_version == b"1.1" else 0,
        raw,
    )


def _idle_time(headers: Mapping[str, str]) -> float:
    if "close" in headers.get("connection", "").lower():
        return 0
    # Drop idle connections before the server's timeout. A POST that races the close cannot be
    # retried safely.
    if timeout := re.search(r"timeout=(\d{1,9})", headers.get("keep-alive", "")):
        return min(int(timeout[1]) - 1, IDLE_TIME)
    return IDLE_TIME


@functools.lru_cache(_CACHED_HEADS)
def render_head(method: str, target: str, headers: Headers) -> bytes:
    """Return a head without its blank line. Of two headers with one name, the later counts.

    h11 refuses a name or a value that would break out of its line.
    """
    encoded = [(name.encode(), value.encode("latin-1")) for name, value in dict(headers).items()]
    request = h11.Request(method=method, target=target, headers=encoded)
    return h11.Connection(h11.CLIENT).send(request).removesuffix(b"\r\n")


def _split(url: str) -> tuple[tuple[str, str, int], str]:
    """Return a URL's scheme, host and port, and its request target."""
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    host = (parts.hostname or "").encode("idna").decode()
    return (parts.scheme, host, port), quote(target, safe="%/?:@!$&'()*+,;=[]")


class _TcpConnection:
    """Plain TCP. It uses the descriptor directly, as each call of a trio stream yields once."""

    def __init__(self, tcp: trio.SocketStream) -> None:
        self.socket = tcp.socket
        self._stream: trio.abc.Stream = tcp

    async def send(self, data: bytes) -> None:
        """Send, and leave a failure for `receive` to report: a response may have come before it."""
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
        descriptor = self.socket.fileno()
        while True:
            await trio.lowlevel.wait_readable(descriptor)
            try:
                return os.read(descriptor, _READ_SIZE)
            except BlockingIOError:
                continue
            except OSError as error:
                raise HttpFailure(f"broke the connection ({error.strerror})") from None


class _TlsConnection(_TcpConnection):
    """TLS over TCP."""

    def __init__(self, tcp: trio.SocketStream, tls: trio.abc.Stream) -> None:
        super().__init__(tcp)
        self._stream = tls

    async def send(self, data: bytes) -> None:
        await self._send_all(data)

    async def receive(self) -> bytes:
        try:
            return bytes(await self._stream.receive_some(_READ_SIZE))
        except trio.BrokenResourceError as error:
            raise HttpFailure(f"broke the connection ({error.__cause__})") from None


class HttpResponse:
    """A response whose body is still to be read. The end of its `with` frees the connection."""

    def __init__(
        self,
        connection: _TcpConnection,
        head: ResponseHead,
        received: bytes,
        release: Callable[[_TcpConnection, float], None],
    ) -> None:
        """`received` is what has already arrived after the head."""
        self.head = head
        self.done = head.length == 0
        self._connection, self._release = connection, release
        self._received = received
        self._missing = head.length or 0
        self._reusable = not received
        self._parser = _response_parser(head.raw + received) if head.length is None else None

    async def read(self) -> bytes:
        """Return the next piece of the body. It is empty at the body's end."""
        if self._parser:
            return await self._read_unsized(self._parser)
        if self.done:
            return b""
        data = self._received or await self._connection.receive()
        if not data:
            raise HttpFailure(_CUT_SHORT)
        self._received = b""
        self._reusable = len(data) == self._missing  # Bytes after the body belong to no request.
        data = data[: self._missing]
        self._missing -= len(data)
        self.done = not self._missing
        return data

    async def _read_unsized(self, parser: h11.Connection) -> bytes:
        pieces: list[bytes | bytearray] = []
        while not self.done:
            try:
                event = parser.next_event()
            except h11.RemoteProtocolError:
                raise HttpFailure(_CUT_SHORT) from None
            if isinstance(event, h11.Data):
                pieces.append(event.data)
            elif isinstance(event, h11.EndOfMessage):
                self.done = True
                self._reusable = parser.trailing_data == (b"", False)
            elif event is h11.NEED_DATA:
                if pieces:
                    break
                parser.receive_data(await self._connection.receive())
        return b"".join(pieces)

    async def body(self, limit: int) -> bytes:
        """Return the whole body, or stop as soon as more than `limit` bytes have been read."""
        pieces, size = [], 0
        while not self.done and size <= limit:
            pieces.append(await self.read())
            size += len(pieces[-1])
        return b"".join(pieces)

    async def discard(self) -> None:
        """Give the body a second to end, so that the connection can be kept."""
        with self, trio.move_on_after(1), contextlib.suppress(HttpFailure):
            await self.body(_READ_SIZE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        reusable = self.done and self._reusable
        self._release(self._connection, self.head.idle_time if reusable else 0)


class Origin:
    """The scheme, host and port of a URL, and the connections that are kept to it."""

    def __init__(self, url: str, ca_file: str | None) -> None:
        self._address, self.target = _split(url)
        scheme, host, port = self._address
        authority = f"[{host}]" if ":" in host else host
        if urlsplit(url).port:
            authority += f":{port}"
        self.name = f"{scheme}://{authority}"
        self._headers: Headers = (
            ("host", authority),
            ("accept-encoding", "identity"),
            ("user-agent", f"openchrome/{VERSION}"),
        )
        self._ca_file = ca_file
        self._tls = ssl.create_default_context(cafile=ca_file) if scheme == "https" else None
        self._heads = HeadReader(_parse_head)
        # Each kept connection, with the time until which it may be used.
        self._idle: collections.deque[tuple[_TcpConnection, float]] = collections.deque()

    def sibling(self, url: str) -> "Origin":
        """Return another URL's origin. It is reached in the same way, and shares no state."""
        return Origin(url, self._ca_file)

    def close(self) -> None:
        """Close the kept connections."""
        while self._idle:
            connection, _ = self._idle.pop()
            connection.socket.close()

    def resolve(self, base: str, reference: str) -> str | None:
        """Return the request target that a reference names, or None if it leaves this origin."""
        try:
            address, target = _split(urljoin(self.name + base, reference))
        except ValueError:
            return None
        return target if address == self._address else None

    async def request(
        self, method: str, target: str, headers: Headers, body: bytes = b""
    ) -> HttpResponse:
        """Send a request, and follow the redirects that keep its method and its origin."""
        length = b"content-length: %d\r\n" % len(body) if body else b""
        for _ in range(MAX_REDIRECTS):
            head = render_head(method, target, self._headers + headers)
            response = await self._exchange(b"%b%b\r\n%b" % (head, length, body))
            if response.head.status not in (307, 308):
                return response
            if not (moved := self.resolve(target, response.head.headers.get("location", ""))):
                return response
            await response.discard()
            target = moved
        raise HttpFailure(f"redirects more than {MAX_REDIRECTS} times")

    async def _exchange(self, request: bytes) -> HttpResponse:
        await trio.lowlevel.checkpoint_if_cancelled()
        connection = self._take_idle() or await self._connect()
        try:
            await connection.send(request)
            return await self._read_response(connection)
        except BaseException:
            connection.socket.close()
            raise

    async def _read_response(self, connection: _TcpConnection) -> HttpResponse:
        data = b""
        while True:
            if not (more := await connection.receive()):
                raise HttpFailure("closed the connection without an answer")
            data += more
            try:
                while head := self._heads.read(data):
                    data = data[len(head.raw) :]
                    if head.status >= 200:  # Informational responses are skipped.
                        return HttpResponse(connection, head, data, self._release)
            except (heads.HttpError, h11.RemoteProtocolError):
                limit = heads.MAX_HEAD >> 10
                raise HttpFailure(
                    f"did not answer in HTTP, with a head of up to {limit} KiB"
                ) from None

    def _take_idle(self) -> _TcpConnection | None:
        while self._idle:
            connection, expiry = self._idle.pop()
            # An idle connection is readable only if the server has closed it.
            if trio.current_time() < expiry and not connection.socket.is_readable():
                return connection
            connection.socket.close()
        return None

    def _release(self, connection: _TcpConnection, idle_time: float) -> None:
        if idle_time <= 0:
            connection.socket.close()
            return
        self._idle.append((connection, trio.current_time() + idle_time))
        if len(self._idle) > MAX_IDLE:
            oldest, _ = self._idle.popleft()
            oldest.socket.close()

    async def _connect(self) -> _TcpConnection:
        try:
            with trio.fail_after(CONNECT_TIME):
                return await self._open_connection()
        except trio.TooSlowError:
            raise OriginUnreachable(f"cannot be reached (no answer in {CONNECT_TIME} s)") from None
        except (OSError, trio.BrokenResourceError) as error:
            cause = failures.unwrap(error.__cause__ or error)
            raise OriginUnreachable(f"cannot be reached ({cause})") from None

    async def _open_connection(self) -> _TcpConnection:
        _, host, port = self._address
        tcp = await trio.open_tcp_stream(host, port)
        # Keep-alive probes end a stream that a suspended laptop or a NAT has dropped unannounced.
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        tcp.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, 30)
        if not self._tls:
            return _TcpConnection(tcp)
        tls = trio.SSLStream(tcp, self._tls, server_hostname=host, https_compatible=True)
        try:
            await tls.do_handshake()
        except BaseException:
            tcp.socket.close()
            raise
        return _TlsConnection(tcp, tls)
