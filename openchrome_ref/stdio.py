"""The stdio transport: one message on each line of a pipe, a socket, a file or a terminal.

The task that reads a line also answers it, which saves a trip round the loop. trio cannot move a
call to another task, so when a call has to wait, it is the reading that is handed on.
"""

import collections
import contextlib
import io
import os
import stat
import sys
import types
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from typing import Any

import trio

from . import jsonrpc
from .dispatch import Dispatcher
from .handler import Channel, Running, Session
from .logs import log
from .revisions import Revision
from .writer import Writer

MAX_UNSENT = 32 * 1024 * 1024  # Bytes of replies that may wait before reading stops.
_READ = 64 * 1024
_TOGETHER = 8  # Replies to lines that came together, in one write.
_IN_A_ROW = 64  # Lines answered before the other tasks get a turn.


def claim() -> tuple[int, int]:
    """Take stdin and stdout for the protocol alone.

    From here on, whatever this process or a child of it prints goes to stderr, and they read
    nothing. What was printed earlier and is still buffered goes to stderr too.
    """
    while (nothing := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(nothing, True)  # It stands in for a standard stream that was closed.
    private = os.dup(0), os.dup(1)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    os.close(nothing)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return private


@contextlib.contextmanager
def borrow() -> Iterator[tuple[int, int]]:
    """Like `claim`, in a program that goes on afterwards."""
    private = claim()
    try:
        yield private
    finally:
        sys.stdout.flush()
        for standard, fd in enumerate(private):
            os.dup2(fd, standard)
            os.close(fd)


def is_pipe(fd: int) -> bool:
    """Whether another process holds the far end."""
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


@types.coroutine
def _on_first_wait(
    work: Coroutine[Any, Any, None], callback: Callable[[], None]
) -> Generator[Any, Any, bool]:
    """Run the work in this task, calling back if it has to wait. True if it had to."""
    try:
        request = work.send(None)
    except StopIteration:
        return False
    callback()
    try:
        while True:
            request = work.send((yield request))  # trio resumes a task only with `send`.
    except StopIteration:
        return True


class Pipe:
    def __init__(self, dispatcher: Dispatcher, fds: tuple[int, int], drain_timeout: float) -> None:
        self.running: Running = {}
        self.session: Session | None = None
        self.revision: Revision | None = None  # The last one spoken, for a line that is unreadable.
        self._dispatcher, self._drain_timeout = dispatcher, drain_timeout
        self._in, self._out = fds
        self._waits = is_pipe(self._in) or os.isatty(self._in)  # A file is always ready.
        self._splitter = jsonrpc.Lines()
        self._lines: collections.deque[bytes | None] = collections.deque()
        self._ended = False
        self._calls = trio.CancelScope()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Serve until stdin has ended and its calls are answered, or stdout is closed."""
        if os.isatty(self._in):
            log.info("waiting for JSON-RPC messages on stdin, one on each line; see --help")
        blocking = os.get_blocking(self._out)
        # A terminal is shared with the shell, which must not find it changed.
        os.set_blocking(self._out, blocking and not is_pipe(self._out))
        try:
            async with trio.open_nursery() as writer:
                self.writer = Writer(self._out, writer, self._lost)
                task_status.started()
                with self._calls:
                    async with trio.open_nursery() as self._nursery:
                        self._nursery.start_soon(self._read)
                    await self._dispatcher.handler.fanout.settle()
                if self.session:
                    self.session.end()
                with trio.move_on_after(self._drain_timeout):
                    await self.writer.drain()
                self.writer.close()
        finally:
            os.set_blocking(self._out, blocking)

    def _lost(self) -> None:
        log.error("stdout is closed, so the stdio transport ends")
        self._calls.cancel()

    def send(self, messages: Sequence[bytes]) -> None:
        self.writer.write(b"\n".join((*messages, b"")))

    async def _read(self) -> None:
        with trio.CancelScope() as scope:
            await self._answer_lines(scope)

    async def _answer_lines(self, scope: trio.CancelScope) -> None:
        in_a_row = 0
        while self._lines or not self._ended:
            in_a_row += 1
            if self.writer.queued > MAX_UNSENT:
                await self.writer.drain()
            if not self._lines:
                await self._fill()
                in_a_row = 0
                continue
            if not in_a_row % _IN_A_ROW:
                self.writer.flush()
                await trio.lowlevel.checkpoint()
            line, channel = self._lines.popleft(), _Line(self, scope)
            channel.more_follow = bool(self._lines and in_a_row % _TOGETHER)
            if line is None:
                self._dispatcher.refuse(jsonrpc.too_large(), channel)
            elif await _on_first_wait(self._dispatcher.receive(line, channel), channel.waits):
                return
            elif scope.cancel_called:  # The call cancelled itself, and never waited.
                return channel.waits()
        self._wind_down()

    def hand_on(self) -> None:
        self.writer.flush()
        self._nursery.start_soon(self._read)

    async def _fill(self) -> None:
        await (trio.lowlevel.wait_readable(self._in) if self._waits else trio.lowlevel.checkpoint())
        try:
            data = os.read(self._in, _READ)
        except BlockingIOError:
            return
        except OSError as error:
            log.error("stdin failed: %s", error.strerror)
            data = b""
        self._lines += self._splitter.feed(data)
        self._ended = not data

    def _wind_down(self) -> None:
        """Stdin has ended: nothing can be cancelled or answered any more."""
        self._dispatcher.end_subscriptions(_Line.transport)
        if self.session:
            self.session.stop_asking("stdin has ended")
        self._nursery.start_soon(self._enforce_drain_time)

    async def _enforce_drain_time(self) -> None:
        with trio.move_on_after(self._drain_timeout):
            while len(self._nursery.child_tasks) > 1:
                await trio.sleep(0.002)
            return
        self._dispatcher.out_of_time.add(_Line.transport)
        self._calls.cancel()


class _Line(Channel):
    transport = "stdio"
    more_follow = False  # Whether the reply can wait for that of the next line.

    def __init__(self, pipe: Pipe, scope: trio.CancelScope) -> None:
        self._pipe, self.scope = pipe, scope
        self.running, self.revision = pipe.running, pipe.revision
        self.session_id = pipe.session.id if pipe.session else None

    def waits(self) -> None:
        self.more_follow = False
        self._pipe.hand_on()

    def stream(self) -> Pipe:
        return self._pipe

    def reply(self, message: bytes | None, status: int = 200) -> None:
        pipe, session = self._pipe, self.session
        self.can_stream = False
        if message:
            pipe.revision = self.revision
            pipe.writer.hold(message + b"\n")
        if not self.more_follow:
            pipe.writer.flush()
        if session and session.id != self.session_id and not session.ended:
            session.listener.attach(pipe)  # Only now, so that nothing comes before the handshake.

    def opened(self, session: Session) -> None:
        if self._pipe.session:
            self._pipe.session.end()
        self._pipe.session = session
