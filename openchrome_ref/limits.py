"""What keeps one tenant from starving another: caps on what it holds, and a limit on its rate."""

import collections
import contextlib
import math
from collections.abc import Iterator

import trio

from .jsonrpc import BUSY, RpcError


def busy(cause: str, retry_after: int = 1) -> RpcError:
    return RpcError(BUSY, cause, {"retryAfter": retry_after}, status=429)


class Quota:
    """How much of one thing each tenant holds. Every `take` that succeeds needs a `give`."""

    def __init__(self, what: str, limit: int) -> None:
        self._what, self._limit = what, limit
        self._held: collections.defaultdict[str, int] = collections.defaultdict(int)

    def take(self, tenant: str, amount: int = 1) -> None:
        if self._held[tenant] + amount > self._limit:
            raise busy(f"Too many {self._what}: the limit is {self._limit} for each tenant")
        self._held[tenant] += amount

    def give(self, tenant: str, amount: int = 1) -> None:
        self._held[tenant] -= amount

    @contextlib.contextmanager
    def holding(self, tenant: str, amount: int = 1) -> Iterator[None]:
        self.take(tenant, amount)
        try:
            yield
        finally:
            self.give(tenant, amount)

    def total(self) -> int:
        return sum(self._held.values())


class Rate:
    """A token bucket for each caller. It holds a minute's calls, and refills evenly."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._full_at: dict[str, float] = {}

    def spend(self, caller: str) -> None:
        now = trio.current_time()
        full_at = max(self._full_at.get(caller, now), now) + 60 / self._per_minute
        if (wait := round(full_at - now - 60, 6)) > 0:
            cause = f"Rate limit exceeded. The limit is {self._per_minute} tool calls a minute"
            raise busy(cause, math.ceil(wait))
        self._full_at[caller] = full_at

    def forget(self, caller: str) -> None:
        self._full_at.pop(caller, None)
