"""An HTTP/1.1 server: keep-alive, pipelining, deadlines and streamed responses. Knows no MCP.

`HttpServer` accepts connections. Each `HttpConnection` has one task, which reads a request with a
`RequestReader` and then runs the application itself. The application gets an `Exchange`.
"""

import contextlib
import errno
import functools
import math
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, Literal

import h11
import trio

from . import heads
from .concurrency import run_eagerly
from .heads import Headers, HttpError, RequestHead
from .logs import log
from .watchdog import NEXT_SWEEP, SWEEP_INTERVAL, Watchdog
from .writer import Writer

# All in seconds.
HEAD_TIME = 15  # For a whole head, however it trickles in.
BODY_TIME = 15
IDLE_TIME = 120  # Clients and proxies keep a connection for less, so they close it first.
WRITE_TIME = 30  # For a client that reads nothing of what waits for it.
LINGER_TIME = 2
SLOW_TIME = 1

_READ_SIZE = 64 * 1024
_PIPELINED_IN_A_TURN = 8  # After serving this many, a connection lets the others run.
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def listen(host: str, port: int) -> list[socket.socket]:
    """Bind sockets to one port. Loopback gets both families, as `localhost` may mean either."""
    if host in ("127.0.0.1", "localhost"):
        addresses = [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
    else:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys((info[0], str(info[4][0])) for info in found))
    sockets: list[socket.socket] = []
    for family, address in addresses:
        try:
            number = sockets[0].getsockname()[1] if sockets else port
            sockets.append(socket.create_server((address, number), family=family, backlog=4096))
        except OSError as error:
            if sockets and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                continue  # A machine without IPv6.
            for bound in sockets:
                bound.close()
            if sockets and not port:  # The free port was free in one family only.
                return listen(host, port)
            raise
        sockets[-1].setblocking(False)
        sockets[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Inherited on accept.
    return sockets


class HttpServer:
    """Accepts connections, and has `app` answer each request."""

    def __init__(self, app: Callable[["Exchange"], Coroutine[Any, Any, None]]) -> None:
        self.app = app
        self.connections: set[HttpConnection] = set()
        self.draining = False

    async def run(
        self, listeners: list[socket.socket], *, task_status: trio.TaskStatus[None]
    ) -> None:
        self._listeners = listeners
        self.watchdog = Watchdog(self.connections)
        try:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self.watchdog.run)
                for listener in listeners:
                    self._nursery.start_soon(self._listen, listener)
                task_status.started()
        finally:
            self.watchdog.close()
            for listener in listeners:
                listener.close()

    async def _listen(self, listener: socket.socket) -> None:
        last_warning = -math.inf
        with contextlib.suppress(trio.ClosedResourceError):
            while not self.draining:
                await trio.lowlevel.wait_readable(listener)
                if self._accept(listener, 256):
                    continue
                if trio.current_time() > last_warning + 60:
                    last_warning = trio.current_time()
                    log.warning("out of file descriptors: closing idle connections")
                idle = [each for each in self.connections if each.phase == "idle"]
                idle.sort(key=lambda connection: connection.deadline)
                for connection in idle[: len(idle) // 4 + 1]:
                    connection.abort()
                await trio.sleep(0.05)

    def _accept(self, listener: socket.socket, most: int) -> bool:
        """Accept waiting connections. Return False if the process has no room for another."""
        for _ in range(most):
            try:
                connection = HttpConnection(self, listener.accept()[0], self._nursery)
            except OSError as error:
                return error.errno not in _OUT_OF_RESOURCES
            self.connections.add(connection)
            self._nursery.start_soon(self._serve, connection)
        return True

    async def _serve(self, connection: "HttpConnection") -> None:
        try:
            await connection.run()
        finally:
            self.connections.remove(connection)

    def drain(self) -> None:
        """Stop accepting. Each connection ends after its next response, or soon if it is idle."""
        self.draining = True
        for listener in self._listeners:
            trio.lowlevel.notify_closing(listener)
            self._accept(listener, 4096)  # Closing would reset those that the kernel has accepted.
            listener.close()
        for connection in self.connections:
            connection.close_if_idle()


class RequestReader:
    """Cuts heads and bodies from the bytes of one socket. Raises EOFError when they end."""

    def __init__(self, sock: socket.socket) -> None:
        self.buffer = b""
        self._sock = sock
        self._heads = heads.HeadReader(heads.parse)

    async def receive(self, size: int = _READ_SIZE) -> bytes:
        # Under load, more has arrived by the time that the other tasks have run.
        await trio.lowlevel.checkpoint()
        while (data := self._try_receive(size)) is None:
            await trio.lowlevel.wait_readable(self._sock)
        return data

    def _try_receive(self, size: int) -> bytes | None:
        try:
            if data := self._sock.recv(size):
                return data
        except BlockingIOError:
            return None
        except OSError:
            pass
        raise EOFError

    def read_ahead(self) -> None:
        self.buffer += self._try_receive(_READ_SIZE) or b""

    async def head(self, on_incomplete: Callable[[], None]) -> RequestHead:
        data = self.buffer or await self.receive()
        # RFC 9112, 2.2: blank lines may come before a request.
        while not (head := self._heads.read(data := data.lstrip(b"\r\n"))):
            if data:
                on_incomplete()
            data += await self.receive()
        self.buffer = data[len(head.raw) :]
        return head

    def take(self, length: int | None) -> bytes | None:
        """Return a body of this length, if all of it has already arrived."""
        if length is None or len(self.buffer) < length:
            return None
        body, self.buffer = self.buffer[:length], self.buffer[length:]
        return body

    async def sized_body(self, length: int) -> bytes:
        parts, missing = [self.buffer], length - len(self.buffer)
        self.buffer = b""
        while missing:
            parts.append(await self.receive(min(missing, 16 * _READ_SIZE)))
            missing -= len(parts[-1])
        return b"".join(parts)

    async def chunked_body(self, head: RequestHead, limit: int) -> bytes | None:
        parser, body = h11.Connection(h11.SERVER, heads.MAX_HEAD), bytearray()
        parser.receive_data(head.raw + self.buffer)
        try:
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    parser.receive_data(await self.receive())
                elif isinstance(event, h11.Data):
                    body += event.data
                    if len(body) > limit:
                        return None
        except h11.RemoteProtocolError as error:
            raise heads.malformed(error) from None
        self.buffer = parser.trailing_data[0]
        return bytes(body)


class HttpConnection:
    """One client's socket: its requests in turn, and the deadline of each phase."""

    def __init__(self, server: HttpServer, sock: socket.socket, nursery: trio.Nursery) -> None:
        sock.setblocking(False)
        self.server = server
        self.reader = RequestReader(sock)
        self.writer = Writer(sock.fileno(), nursery, self._on_client_lost, WRITE_TIME)
        self.phase: Literal["idle", "head", "body", "answering", "sending"] = "idle"
        self.deadline = trio.current_time() + HEAD_TIME
        self._sock = sock
        self._scope = trio.CancelScope()
        self._exchange: Exchange | None = None
        self._is_watched = False
        self._served = 0

    async def run(self) -> None:
        try:
            # One cancel scope serves request after request, until a request is cancelled.
            while not self.writer.closed:
                with self._scope:
                    await self._serve_requests()
                    break
                self._scope = trio.CancelScope()
        except (EOFError, trio.ClosedResourceError):
            pass
        except Exception:
            log.exception("a connection failed")
        finally:
            self._unwatch()
            self.writer.close()
            self._sock.close()

    async def _serve_requests(self) -> None:
        while not self._exchange or await self._end_exchange(self._exchange):
            try:
                head = await self.reader.head(self._on_incomplete_head)
            except HttpError as error:
                self._refuse(error)
                return await self._linger()
            self._exchange = Exchange(self, head)
            self.phase, self.deadline = "answering", NEXT_SWEEP
            await run_eagerly(self.server.app(self._exchange))

    async def _end_exchange(self, exchange: "Exchange") -> bool:
        """Wait until the response has left. Return whether another request may follow."""
        exchange.end_stream()
        self.phase, self.deadline = "sending", math.inf
        self._unwatch()
        self._served += 1
        had_its_turn = self.reader.buffer and self._served % _PIPELINED_IN_A_TURN == 0
        if self.writer.queued or had_its_turn or self._scope.cancel_called:
            await self.writer.drain()
        self._exchange = None
        if exchange.keep_alive and not self.server.draining and not self.writer.closed:
            self.phase, self.deadline = "idle", trio.current_time() + IDLE_TIME
            return True
        if exchange.has_unread_body or self.reader.buffer:
            await self._linger()
        return False

    def _refuse(self, error: HttpError) -> None:
        """Answer a request that could not be read. The connection cannot be used again."""
        body = error.body()
        headers = b"Content-Type: application/json\r\nContent-Length: %d\r\n" % len(body)
        self.writer.write(_response_head(error.status, headers, keep_alive=False) + body)

    async def _linger(self) -> None:
        """Discard input for a while. Closing with input unread could destroy the response."""
        self.phase, self.deadline = "sending", math.inf
        self.close_for_writing()
        with trio.move_on_after(LINGER_TIME):
            while not self.writer.closed:
                await self.reader.receive()

    async def read_body(self, head: RequestHead, limit: int) -> bytes | None:
        """Read a body that has not fully arrived, within its deadline."""
        self._unwatch()
        self.phase, self.deadline = "body", trio.current_time() + BODY_TIME
        if head.is_http11 and head.headers.get("expect", "").lower() == "100-continue":
            self.writer.write(heads.status_line(100) + b"\r\n")
        if head.length is None:
            body = await self.reader.chunked_body(head, limit)
        else:
            body = await self.reader.sized_body(head.length)
        self.phase, self.deadline = "answering", NEXT_SWEEP
        return body

    def close_for_writing(self) -> None:
        if self.writer.queued:
            self.writer.when_drained(self.close_for_writing)
        elif not self.writer.closed:
            with contextlib.suppress(OSError):
                self._sock.shutdown(socket.SHUT_WR)

    def close_if_idle(self) -> None:
        if self.phase == "idle":  # A request that is already on its way still gets a response.
            self.deadline = min(self.deadline, trio.current_time() + SWEEP_INTERVAL)

    def cancel_request(self, exchange: "Exchange") -> None:
        if exchange is self._exchange:
            self._scope.cancel()

    def abort(self) -> None:
        self.writer.close()
        self._scope.cancel()

    def _on_incomplete_head(self) -> None:
        if self.phase == "idle":
            self.phase, self.deadline = "head", trio.current_time() + HEAD_TIME

    def _on_client_lost(self) -> None:
        outlives = self.phase == "answering" and self._exchange and self._exchange.outlives_client
        if not outlives:
            self.abort()

    # What the watchdog calls

    def check_at(self, time: float) -> None:
        self.deadline = min(self.deadline, time)

    def on_deadline(self, now: float) -> None:
        self.deadline = math.inf
        if self._exchange and self.phase == "answering":
            # Most requests end before their first sweep, and so never pay for being watched.
            if not self._is_watched and len(self.reader.buffer) < _READ_SIZE:
                self._is_watched = True
                self.server.watchdog.watch_socket(self._sock, self)
            self._exchange.on_deadline(now)
            return
        if self.phase in ("head", "body"):
            self._refuse(HttpError(408, "Request timeout", f"the {self.phase} took too long"))
        self.abort()

    def on_readable(self) -> None:
        """While a request is being answered, its client has left or has sent the next one."""
        try:
            self.reader.read_ahead()
        except EOFError:
            self._unwatch()
            self.writer.give_up()
        if len(self.reader.buffer) >= _READ_SIZE:
            self._unwatch()

    def _unwatch(self) -> None:
        if self._is_watched:
            self._is_watched = False
            self.server.watchdog.unwatch_socket(self._sock)


class Exchange:
    """One request and its response. It implements `streamable_http.HttpRequest`."""

    status = 0
    outlives_client = False
    _added_headers = b""
    _is_streaming = False
    _when_slow: Callable[[], object] | None = None
    _slow_at: float | None = None

    def __init__(self, connection: HttpConnection, head: RequestHead) -> None:
        self.method, self.path, self.headers = head.method, head.path, head.headers
        self.content_length = head.length
        self.backpressure = self._writer = connection.writer
        self.keep_alive = head.keep_alive
        self.has_unread_body = head.length != 0
        self._connection, self._head = connection, head

    async def body(self, limit: int) -> bytes | None:
        if self.content_length is not None and self.content_length > limit:
            return None
        body = self._connection.reader.take(self.content_length)
        if body is None:
            body = await self._connection.read_body(self._head, limit)
        self.has_unread_body = body is None
        return body

    def add_headers(self, headers: Headers) -> None:
        self._added_headers += heads.render(headers)

    def _begin(self, status: int, headers: Headers, framing: bytes) -> bytes:
        if self.has_unread_body:
            # The body must not be taken for the next request: skip it, or close the connection.
            self.has_unread_body = self._connection.reader.take(self.content_length) is None
            self.keep_alive &= not self.has_unread_body
        self.status = status
        lines = heads.render(headers) + self._added_headers + framing
        return _response_head(
            status, lines, self.keep_alive and not self._connection.server.draining
        )

    def respond(self, status: int, headers: Headers = (), body: bytes = b"") -> None:
        length = b"" if status == 204 else b"Content-Length: %d\r\n" % len(body)
        head = self._begin(status, headers, length)
        self._writer.write(head if self.method == "HEAD" else head + body)

    def start_stream(self, headers: Headers, heartbeat: bytes, interval: float) -> None:
        framing = b"Transfer-Encoding: chunked\r\n" if self._head.is_http11 else b""
        self._writer.write(self._begin(200, headers, framing))
        self._is_streaming = True
        self._heartbeat, self._interval = heartbeat, interval
        self._heartbeat_at = trio.current_time() + interval
        self._connection.check_at(self._heartbeat_at)

    def write(self, data: bytes) -> None:
        if self._is_streaming:
            self._writer.write(
                b"%x\r\n%b\r\n" % (len(data), data) if self._head.is_http11 else data
            )

    def end_stream(self, *, close_connection: bool = False) -> None:
        if self._is_streaming:
            self.write(b"")
            self._is_streaming = False
            if close_connection:
                self.keep_alive = False
                self._connection.close_for_writing()

    def cancel(self) -> None:
        self._connection.cancel_request(self)

    def abort(self) -> None:
        self._connection.abort()

    def outlive_client(self, when_slow: Callable[[], object] | None) -> None:
        self.outlives_client, self._when_slow = True, when_slow

    def on_deadline(self, now: float) -> None:
        if self._is_streaming:
            if now >= self._heartbeat_at:
                self._heartbeat_at = now + self._interval
                if not self._writer.queued:
                    self.write(self._heartbeat)
            self._connection.check_at(self._heartbeat_at)
        elif self._when_slow and not self.status:
            self._slow_at = self._slow_at or now + SLOW_TIME
            if now < self._slow_at:
                self._connection.check_at(self._slow_at)
            else:
                self._when_slow()


def _response_head(status: int, headers: bytes, keep_alive: bool) -> bytes:
    end = b"\r\n" if keep_alive else b"Connection: close\r\n\r\n"
    return b"".join((heads.status_line(status), _date_line(int(time.time())), headers, end))


@functools.lru_cache(1)
def _date_line(seconds: int) -> bytes:
    day, month, date, clock, year = time.asctime(time.gmtime(seconds)).split()  # Never localized.
    return f"Date: {day}, {date:0>2} {month} {year} {clock} GMT\r\n".encode()
