"""Serving HTTP/1.1: keep-alive, pipelining, deadlines and streamed replies. Knows nothing of MCP.

A trip round trio's loop costs as much as a request should. So a connection's own task runs the
application, a reply is written without waiting, and one sweeper does whatever comes due: deadlines,
a stream's heartbeat, and watching a long request for a disconnect.
"""

import contextlib
import errno
import math
import selectors
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

import h11
import trio

from . import heads
from .heads import Head, HttpError
from .jsonrpc import dumps, without_none
from .logs import log
from .writer import Writer

HEAD_TIME = 15  # Seconds for a whole head, not for each read.
BODY_TIME = 15
IDLE_TIME = 120  # Longer than clients and proxies keep a connection, so that they close first.
WRITE_TIME = 30  # For a client that takes nothing of what waits for it.
LINGER_TIME = 2
SLOW_TIME = 1
SWEEP = 0.2
JSON = heads.render({"Content-Type": "application/json"})
_READ = 64 * 1024
_PIPELINED = 8  # Requests served in a row before the other connections get a turn.
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def listen(host: str, port: int) -> list[socket.socket]:
    """Sockets on one port. Loopback is bound in both families, as `localhost` may mean either."""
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


class Attendant(Protocol):
    """What hears of a request that is taking its time."""

    def slow(self) -> None:
        """It has run for `SLOW_TIME` with no reply begun."""

    def outlives_client(self) -> bool:
        """Whether it should go on, now that the client is gone."""


class Server:
    def __init__(self, app: Callable[["Connection"], Awaitable[None]]) -> None:
        """`app` answers the request in a connection's `head`, or raises HttpError."""
        self.app = app
        self.connections: set[Connection] = set()
        self.draining = False
        self.date = b""
        self._listeners: list[socket.socket] = []

    async def run(
        self, listeners: list[socket.socket], *, task_status: trio.TaskStatus[None]
    ) -> None:
        self._listeners = listeners
        self.watched = selectors.DefaultSelector()
        try:
            async with trio.open_nursery() as self.nursery:
                self.nursery.start_soon(self._watch)
                for listener in listeners:
                    self.nursery.start_soon(self._listen, listener)
                task_status.started()
                while True:
                    self._sweep()
                    await trio.sleep(SWEEP)
        finally:
            self.watched.close()
            for listener in listeners:
                listener.close()

    async def _watch(self) -> None:
        """Read for the connections whose own tasks are busy. A task for each would cost 4 KiB."""
        while True:
            await trio.lowlevel.wait_readable(self.watched.fileno())
            for key, _ in self.watched.select(0):
                key.data.readable()

    def _sweep(self) -> None:
        day, month, date, clock, year = time.asctime(time.gmtime()).split()  # Never localized.
        self.date = f"Date: {day}, {date:0>2} {month} {year} {clock} GMT\r\n".encode()
        now = trio.current_time()
        for connection in [each for each in self.connections if each.due <= now]:
            connection.overdue(now)

    async def _listen(self, listener: socket.socket) -> None:
        complained = -math.inf
        with contextlib.suppress(trio.ClosedResourceError):
            while not self.draining:
                await trio.lowlevel.wait_readable(listener)
                if self._accept(listener, 256):
                    continue
                if trio.current_time() > complained + 60:
                    complained = trio.current_time()
                    log.warning("out of file descriptors: closing idle connections")
                idle = sorted((c for c in self.connections if c.idle), key=lambda c: c.due)
                for connection in idle[: len(idle) // 4 + 1]:
                    connection.abort()
                await trio.sleep(0.05)

    def _accept(self, listener: socket.socket, most: int) -> bool:
        """Take waiting connections. False if the process has no room for another."""
        for _ in range(most):
            try:
                connection = Connection(self, listener.accept()[0])
            except OSError as error:
                return error.errno not in _EXHAUSTED
            self.connections.add(connection)
            self.nursery.start_soon(connection.run)
        return True

    def drain(self) -> None:
        """Stop accepting. Each connection ends after its next reply, or soon if it is idle."""
        self.draining = True
        for listener in self._listeners:
            trio.lowlevel.notify_closing(listener)
            self._accept(listener, 4096)  # Closing would reset those that the kernel accepted.
            listener.close()
        for connection in self.connections:
            if connection.idle:
                connection.due = min(connection.due, trio.current_time() + SWEEP)


class Connection:
    """One client. The application reads `head` and `body`, then calls `reply` or `start`."""

    head: Head

    def __init__(self, server: Server, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.writer = Writer(sock.fileno(), server.nursery, self._lost, WRITE_TIME)
        self.extra = b""  # Rendered headers for whichever reply this request gets.
        self.owner: str | None = None  # The application's own mark.
        self.scope = trio.CancelScope()  # Cancelling it ends the request, not the connection.
        self.idle = True
        self.due = trio.current_time() + HEAD_TIME
        self._server, self._sock = server, sock
        self._buffer = b""
        self._served = 0
        self._reading: str | None = None
        self._keep_alive = self._unread = self._bodiless = self._streaming = False
        self._attendant: Attendant | None = None
        self._watched = False

    async def run(self) -> None:
        try:
            await self._serve()
            if (self._unread or self._buffer) and not self.writer.closed:
                await self._linger()
        except (EOFError, trio.ClosedResourceError):
            pass
        except Exception:
            log.exception("a connection failed")
        finally:
            self._unattend()
            self.writer.flush()
            self.writer.close()
            self._server.connections.remove(self)
            self._sock.close()

    async def _serve(self) -> None:
        app, reader = self._server.app, heads.Reader()
        while not self.writer.closed:
            with self.scope:
                while not self.scope.cancel_called:
                    if not await self._next_request(reader):
                        return
                    try:
                        await app(self)
                    except HttpError as error:
                        self.refuse(error)
            self.scope = trio.CancelScope()

    async def _next_request(self, reader: heads.Reader) -> bool:
        """See the last reply out, and read the next head. False if the connection should end."""
        if not self.idle:
            self._unattend()
            if self._streaming:
                self.finish()
            if len(self._server.connections) > 1:
                # Writing replies together, apart from the work, serves 15% more requests.
                await trio.lowlevel.cancel_shielded_checkpoint()
            self.writer.flush()
            self._served += 1
            if self.writer.queued or (self._buffer and not self._served % _PIPELINED):
                await self.writer.drain()
            if not self._keep_alive or self._server.draining or self.writer.closed:
                return False
            self.idle, self.due = True, trio.current_time() + IDLE_TIME
        self.extra = b""
        data = self._buffer or await self._receive(_READ)
        try:
            # RFC 9112, 2.2: blank lines may come before a request.
            while not (head := reader.read(data := data.lstrip(b"\r\n"))):
                if data and not self._reading:
                    self._expect("head", HEAD_TIME)
                data += await self._receive(_READ)
        except HttpError as error:
            self._give_up(error)
            return False
        self.head, self._buffer = head, data[len(head.raw) :]
        self._keep_alive, self._unread = head.keep_alive, head.length != 0
        self._bodiless = head.method == "HEAD"
        self.idle, self._reading, self.due = False, None, math.inf
        return True

    def _give_up(self, error: HttpError) -> None:
        """Refuse a request that could not be read to its end."""
        self._keep_alive, self._bodiless, self._unread = False, False, True
        self.refuse(error)
        self.writer.flush()

    async def _receive(self, size: int) -> bytes:
        # Under load, the next request has come by the time the others have had their turn.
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

    async def _linger(self) -> None:
        """Closing with input unread would reset the connection, and could destroy the reply."""
        self._reading, self.due = None, math.inf
        self._shut_down()
        with trio.move_on_after(LINGER_TIME):
            while True:
                await self._receive(_READ)

    def _shut_down(self) -> None:
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)

    def _expect(self, part: str, seconds: float) -> None:
        self.idle, self._reading, self.due = False, part, trio.current_time() + seconds

    # The request's body

    def buffered_body(self) -> bytes | None:
        """The body, if it has all come. It is then no larger than a read."""
        length = self.head.length
        if length is None or len(self._buffer) < length:
            return None
        body, self._buffer, self._unread = self._buffer[:length], self._buffer[length:], False
        return body

    async def receive_body(self, limit: int) -> bytes | None:
        """The body, or None as soon as it is known to be larger than the limit."""
        length = self.head.length
        if length is not None and length > limit:
            return None
        if self.head.modern and self.head.headers.get("expect", "").lower() == "100-continue":
            self.writer.write(heads.status_line(100) + b"\r\n")
        self._expect("body", BODY_TIME)
        body = await (self._chunked(limit) if length is None else self._sized(length))
        self._reading, self.due, self._unread = None, math.inf, body is None
        return body

    async def _sized(self, length: int) -> bytes:
        parts, missing, self._buffer = [self._buffer], length - len(self._buffer), b""
        while missing:
            parts.append(await self._receive(min(missing, 16 * _READ)))
            missing -= len(parts[-1])
        return b"".join(parts)

    async def _chunked(self, limit: int) -> bytes | None:
        parser, body = h11.Connection(h11.SERVER, heads.MAX_HEAD), bytearray()
        parser.receive_data(self.head.raw + self._buffer)
        try:
            while not isinstance(event := parser.next_event(), h11.EndOfMessage):
                if event is h11.NEED_DATA:
                    parser.receive_data(await self._receive(_READ))
                elif isinstance(event, h11.Data):
                    body += event.data
                    if len(body) > limit:
                        return None
        except h11.RemoteProtocolError as error:
            raise heads.malformed(error) from None
        self._buffer = parser.trailing_data[0]
        return bytes(body)

    # The reply

    def _head(self, status: int, headers: bytes) -> bytes:
        if self._unread and self._keep_alive and self.buffered_body() is None:
            self._keep_alive = False
        close = b"" if self._keep_alive and not self._server.draining else b"Connection: close\r\n"
        return b"".join((heads.status_line(status), self._server.date, headers, self.extra, close))

    def reply(self, status: int, headers: bytes = b"", body: bytes = b"") -> None:
        length = b"" if status == 204 else b"Content-Length: %d\r\n" % len(body)
        head = self._head(status, headers)
        self.writer.hold(b"".join((head, length, b"\r\n", b"" if self._bodiless else body)))

    def refuse(self, error: HttpError) -> None:
        body = dumps(without_none(error=error.error, message=error.message))
        self.reply(error.status, JSON + error.headers, body)

    def start(self, headers: bytes, heartbeat: bytes, every: float) -> None:
        """Begin a streamed reply, which gets `heartbeat` every so many seconds."""
        framing = b"Transfer-Encoding: chunked\r\n\r\n" if self.head.modern else b"\r\n"
        self.writer.write(self._head(200, headers) + framing)
        self._streaming, self._heartbeat, self._every = True, heartbeat, every
        self._beat_at = trio.current_time() + every
        self.due = min(self.due, self._beat_at)

    def chunk(self, data: bytes) -> None:
        self.writer.write(b"%x\r\n%b\r\n" % (len(data), data) if self.head.modern else data)

    def finish(self) -> None:
        self._streaming = False
        self.chunk(b"")

    def hang_up(self) -> None:
        """End the streamed reply and the connection, while the application goes on."""
        self.finish()
        self._keep_alive = False
        if self.writer.queued:
            self.writer.when_drained(self._shut_down)
        else:
            self._shut_down()

    def abort(self) -> None:
        self.writer.close()
        self.scope.cancel()

    # What comes due

    def attend(self, attendant: Attendant) -> None:
        """If this request is still running at the next sweep, watch for its client's going."""
        self._attendant, self._began, self.due = attendant, trio.current_time(), 0

    def _unattend(self) -> None:
        self._attendant, self.due = None, math.inf
        self._unwatch()

    def overdue(self, now: float) -> None:
        self.due = math.inf
        if not self._attendant:
            if self._reading:
                self._give_up(
                    HttpError(408, "Request timeout", f"the {self._reading} took too long")
                )
            self.abort()
            return
        if not self._watched and len(self._buffer) < _READ:
            self._watched = True
            self._server.watched.register(self._sock, selectors.EVENT_READ, self)
        if self._streaming:
            if now >= self._beat_at:
                self._beat_at = now + self._every
                if not self.writer.queued:
                    self.chunk(self._heartbeat)
            self.due = self._beat_at
        elif now < self._began + SLOW_TIME:
            self.due = self._began + SLOW_TIME
        else:
            self._attendant.slow()

    def readable(self) -> None:
        """While a request runs: the client is gone, or has sent the next one early."""
        try:
            self._buffer += self._try_receive(_READ) or b""
        except EOFError:
            self._unwatch()
            self.writer.cut()
        if len(self._buffer) >= _READ:
            self._unwatch()

    def _unwatch(self) -> None:
        if self._watched:
            self._watched = False
            self._server.watched.unregister(self._sock)

    def _lost(self) -> None:
        if not (self._attendant and self._attendant.outlives_client()):
            self.abort()
