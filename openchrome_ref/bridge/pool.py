"""Which upstream session or process serves which call, so that no host hears another's.

A legacy host session has a client of its own. Stateless callers share a group for each credential:
one client if the upstream is stateless too, and otherwise, as a legacy upstream does not say which
call a question or a log line belongs to, as many as keep those calls apart.
"""

import contextlib
import math

import trio

from .. import limits
from ..client.connection import Caller, Client, Stale
from ..client.target import Upstream
from ..client.transport import Link
from ..handler import Call, Owner
from ..jsonrpc import INTERNAL_ERROR, RpcError
from .host import session_of
from .relay import Relay
from .subscriptions import Follower

SPARE_TIME = 60  # Seconds that a group keeps an idle client beside its first.
QUIET_TIME = 3  # Seconds without a request before a session counts as idle.
WAIT_TIME = 30  # Seconds that a call waits for a client when the pool is full.


class Group:
    """Clients that made the same handshake. The first has the subscriptions."""

    def __init__(self, first: Client, call: Call) -> None:
        self.first, self.follower = first, Follower(first)
        self.clients = {first: trio.current_time()}  # With when each was last used.
        self.session, self.capabilities = session_of(call), call.capabilities
        self.key, self.tenant = (call.principal.id, call.transport), call.principal.tenant
        self.log_level: str | None = None  # The one that its session asked for.
        self.greeted = trio.Event()  # Its session's handshake is over.
        self.scope = trio.CancelScope()

    async def run(self) -> None:
        with self.scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.follower.fanout.run)
                nursery.start_soon(self.follower.run)

    def idle(self, client: Client) -> bool:
        """Whether closing the client would cut nothing off."""
        if client.callers or client.connecting is not None:
            return False
        if self.session:
            return self.session.idle_time() > QUIET_TIME
        return client is not self.first or not (
            self.follower.fanout.listeners or len(self.clients) > 1
        )


class Pool:
    def __init__(self, upstream: Upstream, nursery: trio.Nursery, limit: int) -> None:
        self._upstream, self._nursery, self._limit = upstream, nursery, limit
        self._sessions: dict[Owner, Group] = {}
        self._shared: dict[tuple[str, str], list[Group]] = {}
        self._tenants: dict[str, dict[Client, Group]] = {}
        self._freed = trio.lowlevel.ParkingLot()

    def size(self) -> int:
        return sum(map(len, self._tenants.values()))

    async def group(self, call: Call) -> Group:
        session = session_of(call)
        if session and (group := self._sessions.get(session)):
            return group
        deadline = trio.current_time() + WAIT_TIME
        while True:
            if session:
                if session.ended:
                    raise self._upstream.failure("was disconnected")
                if group := self._sessions.get(session):
                    return group
            elif group := await self._shared_group(call):
                return group
            if self._make_room(call.principal.tenant):
                return self._add_group(call)
            await self._wait(deadline)

    async def _shared_group(self, call: Call) -> Group | None:
        groups = self._shared.get((call.principal.id, call.transport), [])
        if groups and call.id is None:  # A notification declares no capabilities.
            return max(groups, key=lambda group: group.clients[group.first])
        if groups and groups[0].capabilities != call.capabilities:
            with contextlib.suppress(RpcError):
                await groups[0].first.connect()  # Its era says whether that matters.
        for group in groups:
            link = group.first.live
            if group.capabilities == call.capabilities or (link and link.revision.stateless):
                return group
        return None

    def _add_group(self, call: Call) -> Group:
        owner = Relay(None, session_of(call)) if session_of(call) else Caller(call.capabilities)
        group = Group(client := self._client(owner, call), call)
        self._tenants[group.tenant][client] = group
        if session_of(call):
            self._sessions[call.owner] = group
        else:
            self._shared.setdefault(group.key, []).append(group)
        self._nursery.start_soon(group.run)
        return group

    def _client(self, owner: Caller, call: Call) -> Client:
        private = bool(session_of(call)) or call.transport == "stdio"
        return Client(self._upstream, self._nursery, owner, private)

    async def seat(self, group: Group, link: Link, call: Call, caller: Caller) -> Client:
        """Put the caller among a client's callers, until `leave`."""
        client: Client | None = group.first
        deadline = trio.current_time() + WAIT_TIME
        if group.scope.cancel_called:  # It made room for another while this call was on its way.
            raise Stale(INTERNAL_ERROR, "The upstream was disconnected to make room")
        while not group.session and link.revision.legacy:
            if client := next((c for c in group.clients if _fits(caller, c)), None):
                # A call that was given up may still run, and ask or log.
                doubtful = client.link and client.link.abandoned > -math.inf
                if doubtful and client.link and _listens(caller) and not client.private:
                    client.link.close()
                break
            if group.scope.cancel_called:
                raise self._upstream.failure("was disconnected")
            if self._make_room(group.tenant, group):
                client = self._client(group.first.owner, call)
                self._tenants[group.tenant][client] = group
                break
            await self._wait(deadline)
        assert client
        client.callers[caller.token] = caller
        group.clients[client] = trio.current_time()
        return client

    def leave(self, group: Group, client: Client, caller: Caller) -> None:
        del client.callers[caller.token]
        if client in group.clients:
            group.clients[client] = trio.current_time()
        self._freed.unpark_all()

    async def _wait(self, deadline: float) -> None:
        if trio.current_time() >= deadline:
            raise limits.busy(f"Too many upstreams in use: --max-upstreams is {self._limit}")
        with trio.move_on_after(1):  # A stream that ends frees a client too, and tells nobody.
            await self._freed.park()

    def _make_room(self, tenant: str, growing: Group | None = None) -> bool:
        """At the limit, the longest idle client goes: a session's last, and never for a spare."""
        clients = self._tenants.setdefault(tenant, {})
        if len(clients) >= self._limit:
            idle = [
                (client, group)
                for client, group in clients.items()
                if group.idle(client) and group is not growing and not (growing and group.session)
            ]
            if not idle:
                return False
            self._close(*min(idle, key=lambda i: (bool(i[1].session), i[1].clients[i[0]])))
        return True

    def _close(self, client: Client, group: Group) -> None:
        client.close()
        del group.clients[client], self._tenants[group.tenant][client]
        if client is group.first:
            group.scope.cancel()
            if group.session:
                del self._sessions[group.session]
                group.session.end()
            else:
                self._shared[group.key].remove(group)
        self._freed.unpark_all()

    def end(self, session: Owner) -> None:
        if group := self._sessions.get(session):
            self._close(group.first, group)

    async def expire(self, idle_time: float) -> None:
        """Close what stateless callers no longer use. The one host of a pipe keeps its first."""
        while True:
            await trio.sleep(min(idle_time / 4, 10))
            for group in [group for groups in self._shared.values() for group in groups]:
                for client, used in reversed(list(group.clients.items())):
                    kept = math.inf if client.private else idle_time
                    kept = kept if client is group.first else min(idle_time, SPARE_TIME)
                    if group.idle(client) and trio.current_time() - used > kept:
                        self._close(client, group)


def _listens(caller: Caller) -> bool:
    return caller.may_ask or bool(caller.log_level)


def _fits(caller: Caller, client: Client) -> bool:
    """One call may ask on a client, and one that wants its log must be alone there."""
    if _listens(caller) and client.link and client.link.abandoned > -math.inf and client.callers:
        return False
    return not any(
        caller.log_level or other.log_level or (caller.may_ask and other.may_ask)
        for other in client.callers.values()
    )
