"""Listeners and their backlogs: one event to everyone who asked for it and may see it.

Events only say "look again", so past a bound, repeats fold into one. A slow listener thus misses
no change, costs bounded memory and slows nobody. One task writes to all the listeners, because
waking a task for each would cost more than the write.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import attrs
import trio

from . import jsonrpc
from .jsonrpc import Json
from .revisions import SUBSCRIPTION_KEY
from .writer import Writer

BACKLOG = 10_000  # Events that wait for one listener before repeats fold.
MAX_SUBJECTS = 1000  # Resources or tasks that one listener follows.
MAX_SUBJECT = 2048  # Characters in the URI or id of one.
_WRITE = 256  # Events in one write.
_TURN = 256  # Writes between two turns of the other tasks.

# The fields of a subscription's filter, and the notification that each asks for.
LIST_CHANGES = {
    "toolsListChanged": "notifications/tools/list_changed",
    "promptsListChanged": "notifications/prompts/list_changed",
    "resourcesListChanged": "notifications/resources/list_changed",
}
SUBJECTS = {
    "resourceSubscriptions": "notifications/resources/updated",
    "taskIds": "notifications/tasks",
}

Topic = tuple[str, str | None]  # A method, and the resource or task that it is about.


def read_filter(value: Json) -> Json:
    """The part of a client's filter that asks for something, checked."""
    wanted: Json = {name: True for name in LIST_CHANGES if value.get(name) is True}
    for name in SUBJECTS:
        subjects = jsonrpc.expect(value, name, list, [])
        if len(subjects) > MAX_SUBJECTS or not all(
            type(subject) is str and len(subject) <= MAX_SUBJECT for subject in subjects
        ):
            rule = f"at most {MAX_SUBJECTS} strings of at most {MAX_SUBJECT} characters"
            raise jsonrpc.RpcError(jsonrpc.INVALID_PARAMS, f"Invalid params: '{name}' takes {rule}")
        if subjects:
            wanted[name] = list(dict.fromkeys(subjects))
    return wanted


@attrs.frozen
class Event:
    """A message, encoded once: as it is, and in the two halves around a subscription's id."""

    key: tuple[Topic, str | None]  # With the one tenant that may see it, or None for all.
    plain: bytes
    halves: tuple[bytes, bytes]

    @classmethod
    def of(
        cls,
        method: str,
        params: Json | None = None,
        subject: str | None = None,
        tenant: str | None = None,
    ) -> "Event":
        rest = {name: value for name, value in (params or {}).items() if name != "_meta"}
        meta = {k: v for k, v in (params or {}).get("_meta", {}).items() if k != SUBSCRIPTION_KEY}
        plain = jsonrpc.request(None, method, rest | {"_meta": meta} if meta else rest or None)
        tagged = jsonrpc.request(None, method, rest | {"_meta": meta | {SUBSCRIPTION_KEY: 0}})
        return cls(((method, subject), tenant), plain, (tagged.removesuffix(b"0}}}"), b"}}}"))


# One object for each list, so that a backlog of its changes costs a pointer for each.
LIST_EVENTS = {name.removesuffix("ListChanged"): Event.of(m) for name, m in LIST_CHANGES.items()}


class _Backlog:
    """Events in order. Past the bound, only the latest of each kind is added."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._folded: dict[object, Event] = {}

    def add(self, events: Sequence[Event], bound: int = BACKLOG) -> None:
        room = 0 if self._folded else max(bound - len(self.events), 0)
        self.events += events[:room]
        for event in events[room:]:
            self._folded[event.key] = event

    def take(self, most: int) -> list[Event]:
        taken, self.events = self.events[:most], self.events[most:]
        if not self.events and self._folded:
            self.events, self._folded = list(self._folded.values()), {}
        return taken


class Sink(Protocol):
    """A stream of messages to one client."""

    writer: Writer

    def send(self, messages: Sequence[bytes]) -> None: ...


class Listener:
    """A subscription. `tag` is its encoded id; a legacy session's has none."""

    def __init__(self, tenant: str, tag: bytes | None = None) -> None:
        self.tenant = tenant
        self.topics: set[Topic] = set()
        self.fanout: Fanout | None = None
        self.trace: Callable[[bytes], None] | None = None
        self.sink: Sink | None = None
        self._tag = tag
        self._backlog = _Backlog()

    def attach(self, sink: Sink | None) -> None:
        self.sink = sink
        self._flush()

    def offer(self, events: Sequence[Event]) -> None:
        sink = self.sink
        if sink and not (sink.writer.queued or self._backlog.events) and len(events) <= _WRITE:
            self._write(sink, events)
        else:
            self._backlog.add(events, BACKLOG if sink else _WRITE)
            self._flush()

    def _flush(self) -> None:
        while self._backlog.events and (sink := self.sink) and not sink.writer.closed:
            if sink.writer.queued:
                sink.writer.when_drained(self._flush)
                return
            self._write(sink, self._backlog.take(_WRITE))

    def _write(self, sink: Sink, events: Sequence[Event]) -> None:
        tag = self._tag
        messages = [tag.join(event.halves) if tag else event.plain for event in events]
        if self.trace:
            for message in messages:
                self.trace(message)
        sink.send(messages)

    def finish(self) -> None:
        """Hand over all that waits, whether or not the client keeps up, and close."""
        while self.sink and self._backlog.events:
            self._write(self.sink, self._backlog.take(BACKLOG))
        self.close()

    def close(self) -> None:
        self.sink = None
        if self.fanout:
            self.fanout.subscribe(self, {})


class Fanout:
    def __init__(self) -> None:
        self.listeners: dict[Topic, dict[Listener, None]] = {}
        self.on_change: Callable[[], None] | None = None  # Hears of a topic gained or lost.
        self._pending = _Backlog()
        self._due = trio.Event()
        self._idle = trio.Event()
        self._idle.set()

    def subscribe(self, listener: Listener, wanted: Json) -> None:
        """Make a filter from `read_filter` the listener's, in place of the one that it had."""
        topics: set[Topic] = {(LIST_CHANGES[name], None) for name in LIST_CHANGES if name in wanted}
        topics |= {
            (SUBJECTS[name], subject) for name in SUBJECTS for subject in wanted.get(name, ())
        }
        changed = False
        for topic in listener.topics - topics:
            del self.listeners[topic][listener]
            if not self.listeners[topic]:
                del self.listeners[topic]
                changed = True
        for topic in topics - listener.topics:
            changed |= topic not in self.listeners
            self.listeners.setdefault(topic, {})[listener] = None
        listener.topics, listener.fanout = topics, self
        if changed and self.on_change:
            self.on_change()

    def publish(self, event: Event) -> None:
        if event.key[0] in self.listeners:
            self._pending.add((event,))
            self._due.set()
            if self._idle.is_set():
                self._idle = trio.Event()

    async def settle(self) -> None:
        """Wait until every listener has been offered what was published."""
        await self._idle.wait()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            while self._pending.events:
                events = self._pending.take(BACKLOG)
                for (topic, tenant), run in itertools.groupby(events, operator.attrgetter("key")):
                    await self._deliver(list(run), list(self.listeners.get(topic, ())), tenant)
            self._due = trio.Event()
            self._idle.set()

    async def _deliver(
        self, events: list[Event], listeners: Iterable[Listener], tenant: str | None
    ) -> None:
        turn = max(_TURN * 16 // (len(events) + 16), 1)
        for count, listener in enumerate(listeners, 1):
            if tenant is None or tenant == listener.tenant:
                listener.offer(events)
            if not count % turn:
                await trio.lowlevel.checkpoint()
