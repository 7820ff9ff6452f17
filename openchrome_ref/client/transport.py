"""What carries messages to an upstream, and the first such link: a child process's pipes.

A link frames, and pairs responses with requests. It lasts for one handshake.
"""

import contextlib
import math
import os
import signal
import subprocess
from collections.abc import Awaitable, Callable

import attrs
import trio

from .. import jsonrpc
from ..jsonrpc import Id, Json, Request, Response, RpcError
from ..lines import LineSplitter
from ..logs import log, redact
from ..revisions import LATEST, SUBSCRIPTION_KEY
from ..settings import child_environment
from ..writer import Writer
from .http11 import Fields
from .target import MAX_REPLY, Down, Upstream

Hear = Callable[[Request], None]
MAY_HAVE_RUN = "; the request may have run, and was not sent again"
TOO_LARGE = f"sent a message of more than {MAX_REPLY >> 20} MiB"
LARGE = 64 * 1024  # Bytes in a request that may meet an upstream's limit.
FIRST_DELAY, LONGEST_DELAY = 0.1, 10  # Seconds between attempts, doubling.

# This waits in the child's process group for its stdin to end, as it does even when we are killed.
# The child's has ended too by then (2026-07-28, stdio, Shutdown).
_WATCHDOG = "trap '' TERM; read _; sleep 2; kill 0; sleep 1; kill -9 0"


class Link:
    name: str  # Of the transport.
    transport = "http"
    pushes = True  # Whether anything can come outside the reply to a request.
    mends = False  # Whether it finds out by itself what became of an upstream that was down.

    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self.revision = LATEST
        self.hello: Json = {}  # The upstream's account of itself, as `server/discover` gives it.
        self.session: str | None = None
        self.closed = False
        self.abandoned = -math.inf  # When a request was last cancelled.
        self.hear: Hear = lambda message: None  # What came outside any request's own stream.
        self.on_gap: Callable[[], None] = lambda: None  # Notifications may have been missed.
        self._scope = trio.CancelScope()

    async def run(self, *, task_status: trio.TaskStatus[RpcError | None]) -> None:
        """Hold the link's tasks until it is closed. Its start gives the error, if it failed."""
        try:
            with self._scope:
                async with trio.open_nursery() as self._nursery:
                    try:
                        await self._open()
                        task_status.started(None)
                        await trio.sleep_forever()
                    except RpcError as error:
                        task_status.started(error)
                        self._scope.cancel()
                    finally:
                        self.closed = True  # The nursery is about to take no more.
        finally:
            with trio.move_on_after(4, shield=True):
                await self._finish()

    async def _open(self) -> None:
        pass

    async def _finish(self) -> None:
        pass

    async def established(self) -> None:
        """End a legacy handshake."""
        method = "notifications/initialized"
        await self.send(method, jsonrpc.request(None, method))

    async def exchange(self, id: int, method: str, data: bytes, fields: Fields, hear: Hear) -> Json:
        """A request's result. `hear` takes what is known to belong to that request."""
        raise NotImplementedError

    async def send(self, method: str, data: bytes, fields: Fields = ()) -> None:
        """Send a notification, or the response to a request of that method."""
        raise NotImplementedError

    def spawn(self, work: Callable[..., Awaitable[object]], *arguments: object) -> None:
        """Start work that ends with the link, and whose failure nobody waits to hear."""

        async def quietly() -> None:
            try:
                await work(*arguments)
            except RpcError:
                pass
            except Exception:
                log.exception("a task of the upstream's link failed")

        if not self.closed:
            self._nursery.start_soon(quietly)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._scope.cancel()
            self.on_gap()

    def record(self, direction: str, method: str | None, data: bytes) -> None:
        if trace := self.upstream.trace:
            trace.record(direction, self.transport, self.revision, method, data, "upstream")

    def decode(self, data: bytes, method: str | None = None) -> list[Request | Response]:
        """The messages in a line, an event or a body. One that is invalid becomes an error."""
        self.record("in", method, data)
        value = None
        try:
            value = jsonrpc.loads(data)
            return [jsonrpc.parse(part) for part in (value if type(value) is list else [value])]
        except RpcError as error:
            id = value.get("id") if type(value) is dict and "method" not in value else None
            failure = self.upstream.failure(f"sent what is not MCP ({error}): {excerpt(data)}")
            return [Response(id if type(id) is int else None, failure)]

    def deliver(self, hear: Hear, message: Request) -> None:
        """A message that cannot be handled must not take the link with it."""
        try:
            hear(message)
        except Exception:
            log.exception("the upstream's %s was dropped", message.method)


def excerpt(data: bytes) -> str:
    return " ".join(redact(data[:4000].decode(errors="replace")).split())[:300]


@attrs.define
class _Waiting:
    hear: Hear
    size: int
    outcome: Json | RpcError | None = None
    answered: trio.Event = attrs.Factory(trio.Event)

    def settle(self, outcome: Json | RpcError) -> None:
        if self.outcome is None:
            self.outcome = outcome
            self.answered.set()


class Pipe(Link):
    """A link on which everything comes back in one stream."""

    def __init__(self, upstream: Upstream) -> None:
        super().__init__(upstream)
        self._waiting: dict[Id | None, _Waiting] = {}
        self._cause = "was disconnected"

    async def exchange(self, id: int, method: str, data: bytes, fields: Fields, hear: Hear) -> Json:
        if self.closed:
            raise self.upstream.failure(self._cause, Down)
        waiting = self._waiting[id] = _Waiting(hear, len(data))
        try:
            await self.send(method, data)
            await waiting.answered.wait()
        finally:
            del self._waiting[id]
        if isinstance(waiting.outcome, RpcError):
            raise waiting.outcome
        return waiting.outcome or {}

    def _take(self, data: bytes) -> None:
        for message in self.decode(data):
            if isinstance(message, Response):
                self._settle(message)
                continue
            match message.params:
                case {"requestId": int(id)} if self.revision.stateless:  # A subscription's end.
                    self._settle(Response(id, {}))
                case {"_meta": dict(meta)} if type(meta.get(SUBSCRIPTION_KEY)) is int:
                    if waiting := self._waiting.get(meta[SUBSCRIPTION_KEY]):
                        self.deliver(waiting.hear, message)
                case _:
                    self.deliver(self.hear, message)

    def _settle(self, response: Response) -> None:
        waiting, outcome = self._waiting.get(response.id), response.outcome
        if response.id is None and isinstance(outcome, RpcError):
            # What we send is valid, so a request that could not be read was too large.
            if outcome.code in (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST):
                large = [w for w in self._waiting.values() if w.size > LARGE and w.outcome is None]
                waiting = max(large, key=lambda w: w.size, default=None)
            if not waiting:
                log.warning("ignored: %s", outcome)
        if waiting:
            waiting.settle(outcome)

    def _end(self, cause: str) -> None:
        self._cause = cause
        self.close()

    def close(self) -> None:
        super().close()
        cause = self._cause + (MAY_HAVE_RUN if self.hello else "")
        for waiting in self._waiting.values():
            waiting.settle(self.upstream.failure(cause, Down))


class Child(Pipe):
    name = transport = "stdio"

    def __init__(self, upstream: Upstream) -> None:
        super().__init__(upstream)
        self._processes: list[trio.Process] = []

    async def _open(self) -> None:
        start, pipe, nothing = trio.lowlevel.open_process, subprocess.PIPE, subprocess.DEVNULL
        env = child_environment()
        try:
            command = self.upstream.command
            child = await start(command, stdin=pipe, stdout=pipe, env=env, process_group=0)
            self._processes.append(child)
            watchdog = await start(
                ["/bin/sh", "-c", _WATCHDOG],
                stdin=pipe,
                stdout=nothing,
                stderr=nothing,
                env={"PATH": os.defpath},
                process_group=child.pid,
            )
            self._processes.append(watchdog)
        except OSError as error:
            raise self.upstream.failure(f"cannot be started ({error.strerror})", Down) from None
        assert isinstance(child.stdin, trio.lowlevel.FdStream)
        # If it stops reading, it has until the end of its output to say why.
        self._outlet = Writer(child.stdin.fileno(), self._nursery, lambda: None)
        self.spawn(self._read, child)
        self.spawn(self._await_exit, child)

    async def _read(self, child: trio.Process) -> None:
        assert child.stdout
        lines, data = LineSplitter(MAX_REPLY), b"more"
        while data:
            data = bytes(await child.stdout.receive_some(256 * 1024))
            for line in lines.feed(data):
                if line is None:  # Nothing says whose reply that was.
                    return self._end(TOO_LARGE)
                self._take(line)
        with trio.move_on_after(0.5):
            await child.wait()
        code = child.returncode
        self._end("closed its stdout" if code is None else f"exited with status {code}")

    async def _await_exit(self, child: trio.Process) -> None:
        code = await child.wait()
        await trio.sleep(0.5)  # The end of its output comes first, unless its own child holds it.
        self._end(f"exited with status {code}")

    async def send(self, method: str, data: bytes, fields: Fields = ()) -> None:
        if self._outlet.queued > MAX_REPLY:
            raise self.upstream.failure("does not read its stdin; the message was not sent")
        if not self.closed:
            self.record("out", method, data)
            self._outlet.write(data + b"\n")

    async def _finish(self) -> None:
        if not self._processes:
            return
        child = self._processes[0]
        for process in self._processes:
            assert process.stdin
            await process.stdin.aclose()
        with trio.move_on_after(3):
            await child.wait()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        assert child.stdout
        await child.stdout.aclose()
        for process in self._processes:
            await process.wait()
