"""Deadlines stand still while a token is obtained, and the user is not asked too often."""

import contextlib
import math
import time
from collections.abc import Iterator

import trio

from .fetch import OAuthFailure

_FIRST_PAUSE, _LONGEST_PAUSE = 30, 24 * 3600  # Seconds.


class PausableDeadlines:
    """Cancel scopes whose clocks can be stopped together."""

    def __init__(self) -> None:
        self._remaining: dict[trio.CancelScope, float] = {}  # Seconds, as of the pause's start.
        self._pauses = 0

    @contextlib.contextmanager
    def move_on_after(self, seconds: float) -> Iterator[trio.CancelScope]:
        with trio.move_on_after(math.inf if self._pauses else seconds) as scope:
            self._remaining[scope] = seconds
            try:
                yield scope
            finally:
                del self._remaining[scope]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Pauses may overlap. A deadline that progress has renewed meanwhile is left as it is."""
        if not self._pauses:
            for scope in self._remaining:
                self._remaining[scope] = scope.deadline - trio.current_time()
                scope.deadline = math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            for scope, seconds in self._remaining.items():
                if not self._pauses and scope.deadline == math.inf:
                    scope.deadline = trio.current_time() + seconds


class SignInBrake:
    """Keeps a client that retries by itself from opening one browser tab after another."""

    def __init__(self) -> None:
        self._cause = ""
        self._pause: float = 0
        self._until = -math.inf

    def note_failure(self, cause: str) -> None:
        is_repeat = time.monotonic() < self._until + _LONGEST_PAUSE
        self._pause = min(self._pause * 4, _LONGEST_PAUSE) if is_repeat else _FIRST_PAUSE
        self._cause, self._until = cause, time.monotonic() + self._pause

    def check(self, url: str) -> None:
        if time.monotonic() < self._until:
            raise OAuthFailure(f"{self._cause}; run `openchrome login {url}` to try again")
