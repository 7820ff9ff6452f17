"""Deadlines and disconnects for many connections, without a timer or a task for each."""

import selectors
import socket
from collections.abc import Collection
from typing import Protocol

import trio

SWEEP_INTERVAL = 0.2  # Seconds. A deadline is noticed this much late at most.
NEXT_SWEEP = 0.0  # A deadline that has always passed.


class Watched(Protocol):
    """What a `Watchdog` looks after. Setting `deadline` is all that arming it costs."""

    deadline: float

    def on_deadline(self, now: float) -> None: ...

    def on_readable(self) -> None: ...


class Watchdog:
    """One task sweeps over all deadlines, and another watches the sockets of busy connections."""

    def __init__(self, watched: Collection[Watched]) -> None:
        self._watched = watched
        self._selector = selectors.DefaultSelector()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._report_readable)
            while True:
                now = trio.current_time()
                for overdue in [each for each in self._watched if each.deadline <= now]:
                    overdue.on_deadline(now)
                await trio.sleep(SWEEP_INTERVAL)

    async def _report_readable(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._selector.fileno())
            for key, _ in self._selector.select(0):
                key.data.on_readable()

    def watch_socket(self, sock: socket.socket, watched: Watched) -> None:
        self._selector.register(sock, selectors.EVENT_READ, watched)

    def unwatch_socket(self, sock: socket.socket) -> None:
        self._selector.unregister(sock)

    def close(self) -> None:
        self._selector.close()
