"""Keeping an upstream subscribed to what the hosts listen for, through losses and era changes."""

import math

import trio

from ..client.connection import Caller, Client, offers
from ..client.tools import with_tasks
from ..client.transport import FIRST_DELAY, LONGEST_DELAY, Link, Pipe
from ..events import LIST_CHANGES, SUBJECTS, Event, all_changed
from ..jsonrpc import INTERNAL_ERROR, Json, Request, RpcError
from ..logs import log
from ..revisions import TASKS
from ..subscriptions import Fanout

PATIENCE = 5  # Seconds that an upstream gets to take a subscription.
_URIS = "resourceSubscriptions"


class _Listen(Caller):
    """One `subscriptions/listen`."""

    def __init__(self, wanted: Json) -> None:
        super().__init__(with_tasks({}) if "taskIds" in wanted else {})
        self.wanted = wanted
        self.granted: Json = {}
        self.error: RpcError | None = None
        self.settled, self.scope = trio.Event(), trio.CancelScope()

    def hear(self, method: str, params: Json) -> None:
        if method == "notifications/subscriptions/acknowledged":
            granted = params.get("notifications")
            self.granted = granted if type(granted) is dict else {}
            self.settled.set()


class Follower:
    def __init__(self, client: Client) -> None:
        self.fanout = Fanout(lambda: self._due.set())
        self.link: Link | None = None  # The one that has the subscriptions.
        self._client = client
        self._uris: set[str] = set()  # Subscribed to in a legacy session.
        self._listen: _Listen | None = None
        self._missed = False
        self._due, self._lock = trio.Event(), trio.Lock()
        client.on_change, client.on_gap = self._publish, self.gap

    def _publish(self, message: Request) -> None:
        subject = message.params.get("uri") or message.params.get("taskId")
        about = str(subject) if message.method in SUBJECTS.values() else None
        # An update may name a part of what was subscribed to (2025-11-25, schema).
        if about and (message.method, about) not in self.fanout.listeners:
            wholes = [s for _, s in self.fanout.listeners if s and about.startswith(s)]
            about = max(wholes, key=len, default=about)
        self.fanout.publish(Event.of(message.method, message.params, about))

    def gap(self) -> None:
        """Hear that notifications may have been missed."""
        self._missed = True
        self._due.set()

    async def run(self) -> None:
        delay, last_gap, said = FIRST_DELAY, -math.inf, ""
        while True:
            await self._due.wait()
            if self._missed:
                calm = trio.current_time() - last_gap > LONGEST_DELAY
                delay = FIRST_DELAY if calm else min(delay * 2, LONGEST_DELAY)
                await trio.sleep(delay)
            self._due, missed = trio.Event(), self._missed
            try:
                if self.fanout.listeners or self._client.live:
                    await self.sync()
                said = ""
            except RpcError as error:
                if said != (said := error.message):
                    log.warning("%s; trying again", error)
                self.gap()
            last_gap = trio.current_time() if missed else last_gap

    def _wanted(self, link: Link) -> Json:
        """The hosts' filters as one, less what the upstream does not offer."""
        topics = self.fanout.listeners
        wanted: Json = {
            name: True
            for name, method in LIST_CHANGES.items()
            if (method, None) in topics and offers(link, method.split("/")[1], "listChanged")
        }
        has = {
            _URIS: link.pushes and offers(link, "resources", "subscribe"),
            "taskIds": link.revision.stateless and offers(link, "extensions", TASKS) is not None,
        }
        for name, method in SUBJECTS.items():
            if has[name] and (subjects := [s for m, s in topics if m == method]):
                wanted[name] = subjects
        return wanted

    async def sync(self) -> Json:
        """Bring the upstream's subscriptions in line with the hosts'. Gives what it granted."""
        link = await self._client.connect()
        async with self._lock:
            if link is not self.link:
                self.link, self._uris, self._listen = link, set(), None
            with trio.move_on_after(PATIENCE):
                subscribe = self._relisten if link.revision.stateless else self._resubscribe
                await subscribe(link, self._wanted(link))
            if self._missed and not link.closed:
                self._missed = False
                for event in all_changed(self.fanout.listeners):
                    self.fanout.publish(event)
            return self._listen.granted if self._listen else {_URIS: list(self._uris)}

    async def _resubscribe(self, link: Link, wanted: Json) -> None:
        uris, owner = set(wanted.get(_URIS, ())), self._client.owner
        for uri in self._uris ^ uris:
            method = "resources/subscribe" if uri in uris else "resources/unsubscribe"
            self._uris.discard(uri)
            try:
                await self._client.request(method, {"uri": uri}, owner)
            except RpcError as error:
                if type(error) is not RpcError:
                    raise
            else:
                self._uris |= {uri} & uris

    async def _relisten(self, link: Link, wanted: Json) -> None:
        """A filter cannot be changed, so a new stream takes over from the old one."""
        old = self._listen
        if wanted == (old.wanted if old else {}):
            return
        new = self._listen = _Listen(wanted) if wanted else None
        try:
            if new:
                link.spawn(self._stream, link, new)
                await new.settled.wait()
                if new.error:
                    raise new.error
        finally:
            if old:
                old.scope.cancel()

    async def _stream(self, link: Link, listen: _Listen) -> None:
        params = {"notifications": listen.wanted}
        try:
            with listen.scope:
                await self._client.request("subscriptions/listen", params, listen)
        except RpcError as error:
            if error.code == INTERNAL_ERROR or error.status > 404:  # Others will not pass.
                listen.error = error
        finally:
            listen.settled.set()
        if listen is self._listen and (listen.granted or listen.error):
            self._listen = None
            self.gap()
            if listen.granted and not isinstance(link, Pipe):
                link.close()  # What answers next at that URL may be another server.
