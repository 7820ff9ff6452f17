"""Taking turns on a connection where a message does not show which call it belongs to."""

import trio


class Turns:
    """A fair lock that several calls can share, and that one call can have alone."""

    def __init__(self) -> None:
        self._holders = 0
        self._is_held_alone = False
        self._waiting: dict[trio.Event, bool] = {}  # In order, with whether each must be alone.

    async def acquire(self, *, alone: bool) -> None:
        """Wait until the calls that came before allow this one. This yields only if it waits."""
        if not self._waiting and self._has_room(alone):
            return self._take(alone)
        granted = trio.Event()
        self._waiting[granted] = alone
        try:
            await granted.wait()
        except trio.Cancelled:
            if granted.is_set():
                self.release()
            else:
                del self._waiting[granted]
                self._grant()
            raise

    def release(self) -> None:
        self._holders -= 1
        self._is_held_alone = False
        self._grant()

    def _has_room(self, alone: bool) -> bool:
        return not self._holders or not (alone or self._is_held_alone)

    def _take(self, alone: bool) -> None:
        self._holders += 1
        self._is_held_alone = alone

    def _grant(self) -> None:
        while self._waiting:
            granted, alone = next(iter(self._waiting.items()))
            if not self._has_room(alone):
                return
            del self._waiting[granted]
            self._take(alone)
            granted.set()
