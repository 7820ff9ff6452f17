"""The stdio transport: one message on each line of a pipe, a socket, a file or a terminal.

The task that reads a line also answers it. If the call has to wait, that task stays with the
call, and a new task takes over the reading.
"""

import collections
import os
from collections.abc import Sequence

import trio

from . import jsonrpc, lines
from .concurrency import run_eagerly
from .dispatch import Dispatcher
from .handler import OPERATOR, Envelope
from .logs import log
from .standard_streams import is_pipe, nonblocking
from .writer import Writer

MAX_UNSENT = 32 * 1024 * 1024  # Reading pauses while this many bytes of replies wait.
_READ_SIZE = 64 * 1024
_LINES_IN_A_TURN = 64  # After answering this many, the reader lets other tasks run.
_ENVELOPE = Envelope("stdio", OPERATOR, {})


class StdioTransport:
    """Serves one host. It is also the `MessageStream` that all the host's requests share."""

    backpressure: Writer

    def __init__(self, dispatcher: Dispatcher, fds: tuple[int, int], drain_timeout: float) -> None:
        self.lost_output = False  # Something that was sent never reached the host.
        self._dispatcher, self._drain_timeout = dispatcher, drain_timeout
        self._stdin, self._stdout = fds
        self._can_poll = is_pipe(self._stdin) or os.isatty(self._stdin)  # A file is always ready.
        self._splitter = lines.LineSplitter()
        self._lines: collections.deque[bytes | None] = collections.deque()
        self._at_eof = False
        self._all_read = trio.Event()
        self._serving = trio.CancelScope()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Serve until stdin has ended and the host has read every reply, or stdout is closed."""
        if os.isatty(self._stdin):
            log.info("waiting for JSON-RPC messages on stdin, one on each line; see --help")
        with nonblocking(self._stdout):
            async with trio.open_nursery() as background:
                self.backpressure = Writer(self._stdout, background, self._on_stdout_closed)
                background.start_soon(self._enforce_drain_time)
                task_status.started()
                try:
                    with self._serving:
                        async with trio.open_nursery() as self._readers:
                            self._readers.start_soon(self._read_and_answer)
                    await self._dispatcher.close("stdio")
                    await self.backpressure.drain()  # A slow host gets as long as it needs.
                finally:
                    if unsent := self.backpressure.queued:
                        log.error("the host did not read the last %d bytes of replies", unsent)
                        self.lost_output = True
                    self.backpressure.close()
                background.cancel_scope.cancel()

    def send(self, messages: Sequence[bytes]) -> None:
        self.backpressure.write(lines.frame(messages))

    def _on_stdout_closed(self) -> None:
        log.error("stdout is closed, so the stdio transport ends")
        self.lost_output = True
        self._serving.cancel()

    async def _read_and_answer(self) -> None:
        # One cancel scope serves call after call, until a call waits or is cancelled.
        with trio.CancelScope() as scope:
            while await self._wait_for_line():
                line, responder = self._lines.popleft(), StdioResponder(self, scope)
                if line is None:
                    self._dispatcher.refuse_unreadable(jsonrpc.too_large(), _ENVELOPE, responder)
                    continue
                answering = self._dispatcher.receive(line, _ENVELOPE, responder)
                if await run_eagerly(answering, before_waiting=self._start_reader):
                    return
                if scope.cancel_called:  # The call cancelled itself without ever waiting.
                    return self._start_reader()
            self._dispatcher.wind_down("stdio", "stdin has ended")
            self._all_read.set()

    def _start_reader(self) -> None:
        self._readers.start_soon(self._read_and_answer)

    async def _wait_for_line(self) -> bool:
        """Wait until a line is ready, and there is room for its reply. Return False at the end."""
        if self.backpressure.queued > MAX_UNSENT:
            await self.backpressure.drain()
        if self._lines and len(self._lines) % _LINES_IN_A_TURN == 0:
            await trio.lowlevel.checkpoint()
        while not self._lines and not self._at_eof:
            if self._can_poll:
                await trio.lowlevel.wait_readable(self._stdin)
            else:
                await trio.lowlevel.checkpoint()
            self._read()
        return bool(self._lines)

    def _read(self) -> None:
        try:
            data = os.read(self._stdin, _READ_SIZE)
        except BlockingIOError:
            return
        except OSError as error:
            log.error("stdin failed: %s", error.strerror)
            data = b""
        self._lines += self._splitter.feed(data)
        self._at_eof = not data

    async def _enforce_drain_time(self) -> None:
        """Once stdin has ended, the host can no longer cancel a call, so the server must."""
        await self._all_read.wait()
        await trio.sleep(self._drain_timeout)
        self._dispatcher.cut_off("stdio")


class StdioResponder:
    """The `Responder` for one line."""

    def __init__(self, transport: StdioTransport, scope: trio.CancelScope) -> None:
        self.shared_stream = transport
        self.backpressure = transport.backpressure
        self.can_stream = True  # Until the reply.
        self._scope = scope

    def send(self, messages: Sequence[bytes]) -> None:
        if self.can_stream:
            self.shared_stream.send(messages)

    def reply(self, message: bytes | None, *, status: int = 200, retry_after: int = 0) -> None:
        if self.can_stream and message:
            self.backpressure.write(message + b"\n")
        self.can_stream = False

    def cancel(self) -> None:
        if self.can_stream:
            self._scope.cancel()

    def hang_up(self) -> None:
        pass
