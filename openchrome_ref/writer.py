"""Writing to a socket or a pipe without waiting for it.

A write is whole or not at all, so no cancellation leaves half a frame. What the kernel does not
take at once is queued, and one task sends it. Writers bound the queue: they `drain` first, or hold
back while `queued` is not zero.
"""

import collections
import math
import os
from collections.abc import Callable

import trio

_HELD = 16 * 1024


class Writer:
    def __init__(
        self,
        fd: int,
        nursery: trio.Nursery,
        on_lost: Callable[[], None],
        deadline: float = math.inf,
    ) -> None:
        """`on_lost` hears that the reader is gone, or took nothing for `deadline` seconds."""
        self.queued = 0
        self.closed = False
        self._fd = fd
        self._held = b""
        self._nursery = nursery
        self._on_lost = on_lost
        self._deadline = deadline
        self._queue: collections.deque[memoryview] | None = None
        self._waiting: dict[Callable[[], None], None] = {}

    def hold(self, data: bytes) -> None:
        """Write this with the next `write` or `flush`, or now if enough has gathered."""
        if len(self._held) + len(data) < _HELD:
            self._held += data
        else:
            self.write(data)

    def flush(self) -> None:
        if self._held:
            self.write(b"")

    def write(self, data: bytes) -> None:
        data, self._held = self._held + data, b""
        if self._queue is None:
            sent = self._send(data)
            if sent == len(data):
                return
            self._queue = collections.deque()
            self._nursery.start_soon(self._pump, self._queue)
        else:
            sent = 0
        self._queue.append(memoryview(data)[sent:])
        self.queued += len(data) - sent

    def _send(self, data: bytes | memoryview) -> int:
        try:
            if not self.closed:
                return os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.cut()
        return len(data)

    async def _pump(self, queue: collections.deque[memoryview]) -> None:
        while queue:
            with trio.move_on_after(self._deadline) as waiting:
                try:
                    await trio.lowlevel.wait_writable(self._fd)
                except trio.ClosedResourceError:
                    return
            if waiting.cancelled_caught:
                self.cut()
            while queue and (sent := self._send(queue[0])) and not self.closed:
                self.queued -= sent
                if rest := queue.popleft()[sent:]:
                    queue.appendleft(rest)
                    break
        self._wake()

    def when_drained(self, callback: Callable[[], None]) -> None:
        """Call back, once, when what is queued now has left or is lost."""
        self._waiting[callback] = None

    async def drain(self) -> None:
        await trio.lowlevel.checkpoint()
        while self.queued:
            drained = trio.Event()
            self.when_drained(drained.set)
            try:
                await drained.wait()
            finally:
                self._waiting.pop(drained.set, None)

    def _wake(self) -> None:
        waiting, self._waiting, self._queue, self.queued = self._waiting, {}, None, 0
        for callback in waiting:
            callback()

    def cut(self) -> None:
        if not self.closed:
            on_lost = self._on_lost
            self.close()
            on_lost()

    def close(self) -> None:
        """Discard what is queued, and all later writes. The descriptor stays its owner's."""
        self.closed = True
        self._on_lost = lambda: None  # So that its owner is freed without the cycle collector.
        if self._queue is not None:
            self._queue.clear()
            trio.lowlevel.notify_closing(self._fd)
            self._wake()
