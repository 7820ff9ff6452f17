"""The upstream's tasks that one host has started, so that they stay that host's and end with it."""

import trio

from ..client.tasks import UNFINISHED
from ..client.validation import seconds
from ..jsonrpc import Json
from ..settings import Settings


class StartedTasks:
    """The ids of one host's tasks, each until its `ttlMs` is over."""

    def __init__(self, settings: Settings) -> None:
        self._limit, self._default_ttl = settings.max_tasks, settings.task_ttl
        self._expiries: dict[str, float] = {}
        self._unread: set[str] = set()  # The host has not seen these end.

    def __contains__(self, id: object) -> bool:
        return type(id) is str and id in self._expiries

    def add(self, task: Json) -> bool:
        """Remember a task. At the limit, forget one that has ended, or return False."""
        if len(self._expiries) >= self._limit:
            unread = set(self.unread())
            evicted = next((id for id in self._expiries if id not in unread), None)
            if evicted is None:
                return False
            del self._expiries[evicted]
            self._unread.discard(evicted)
        ttl = seconds(task, "ttlMs", self._default_ttl)
        self._expiries[task["taskId"]] = trio.current_time() + ttl
        self._unread.add(task["taskId"])
        return True

    def note_result(self, method: str, id: str, result: Json) -> None:
        """Take the result of a host's request about a task."""
        has_ended = method == "tasks/get" and result.get("status") not in UNFINISHED
        if has_ended or method == "tasks/cancel":
            self.note_end(id)

    def note_end(self, id: str) -> None:
        self._unread.discard(id)

    def unread(self) -> list[str]:
        now = trio.current_time()
        return [id for id in self._unread if self._expiries[id] > now]

    def all_expired(self) -> bool:
        return max(self._expiries.values(), default=0) <= trio.current_time()
