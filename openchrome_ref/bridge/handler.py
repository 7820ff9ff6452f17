"""The handler that forwards to another server. Each face keeps to its own revision."""

import contextlib
import functools
import math
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import trio

from .. import jsonrpc, limits, translate
from ..client import tools as calling
from ..client.connection import Client, Stale, offers
from ..client.target import Upstream
from ..client.tools import member
from ..client.transport import Link
from ..events import LIST_CHANGES, SUBJECTS
from ..handler import Call, Owner
from ..input_requests import ANSWER_TIME, StateSigner
from ..jsonrpc import INVALID_PARAMS, Json, RpcError, expect
from ..lifecycle import VERSION
from ..logs import log
from ..mcp_headers import Mirrors, mirrored_arguments
from ..metrics import Metrics
from ..revisions import LISTS, SERVER_KEY, TASKS
from ..settings import Settings, UsageError, duration, setting, whole
from ..subscriptions import Listener
from .host import session_of
from .pool import Group, Pool
from .relay import Held, Relay

HELLO_TIME = 6  # Seconds that a host's first request waits for the upstream; hosts allow ten.
_LISTED = ("tools", "prompts", "resources")
# What a host is told while the upstream is away. A list that it turns out to lack is empty.
_GUESS: Json = {"capabilities": {name: {"listChanged": True} for name in _LISTED}}
_READING = {*LISTS, "resources/read", "prompts/get", "completion/complete"}
_LEGACY_NOTIFICATIONS = ("notifications/roots/list_changed", "notifications/progress")


@attrs.frozen(kw_only=True)
class Limits:
    # fmt: off
    max_upstreams: int | None = setting(None, whole(1), "--max-upstreams ~MAX_UPSTREAMS",
        "Upstream processes (32) or sessions (1024) for each tenant")
    hold_time: float = setting(ANSWER_TIME, duration, "--hold-timeout ~HOLD_TIMEOUT_MS",
        "How long an upstream call waits for a 2026-07-28 host's answers; 10m at most")
    # fmt: on

    def __attrs_post_init__(self) -> None:
        if not 0 < self.hold_time <= ANSWER_TIME:  # Then its `requestState` expires.
            raise UsageError("--hold-timeout is more than 0, and 10m at most")


class Bridge:
    def __init__(self, upstream: Upstream, own: Limits, settings: Settings, metrics: Metrics):
        self.info: Json = {"name": settings.name, "version": VERSION}
        self._upstream, self._limits, self._settings = upstream, own, settings
        self._signer = StateSigner(settings.state_secret)
        self._mark = f"{settings.replica}.{secrets.token_hex(4)}."  # Begins a held call's state.
        self._held: dict[int, Held] = {}  # Calls that wait for their host's retry.
        self._holds = limits.Quota("calls that are held open", settings.max_calls)
        self._tasks: dict[str, dict[str, None]] = {}  # The latest of each API key.
        self._said: set[tuple[object, ...]] = set()  # On stderr: pairs, and what they lose.
        self._guessed = False
        metrics.add_gauge("upstreams", lambda: self._pool.size())
        metrics.add_gauge("calls_held", lambda: len(self._held))

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        limit = self._limits.max_upstreams or (1024 if self._upstream.origin else 32)
        async with trio.open_nursery() as self._nursery:
            self._pool = Pool(self._upstream, self._nursery, limit)
            task_status.started()
            await self._pool.expire(self._settings.session_idle or math.inf)

    async def handle(self, call: Call) -> Json:
        if call.method == "server/discover":
            return await self._discover(call)
        try:
            try:
                return await self._forward(call)
            except Stale:
                return await self._forward(call)
        except RpcError as error:
            if type(error) is RpcError and error.status != 200:  # It is our own refusal.
                raise
            # These two would blame the host's request for what happened on the other face.
            if error.code in (jsonrpc.HEADER_MISMATCH, jsonrpc.UNSUPPORTED_VERSION):
                raise self._upstream.failure(f"refused the request: {error}") from None
            raise translate.error(error, call.method, call.revision) from None

    async def _connect(self, group: Group, call: Call) -> Link:
        link = group.first.live or await group.first.connect()
        if group.follower.link is not link:  # What the call changes must not go unheard.
            if self._settings.name == Settings().name:
                self.info = self.info | member(member(link.hello, "_meta"), SERVER_KEY)
            with contextlib.suppress(RpcError):
                await group.follower.sync()
        if (pair := (call.revision, call.transport, link.revision, link.name)) not in self._said:
            self._said.add(pair)
            self._report(call, link)
        return link

    # What each face speaks, and claims

    def _report(self, call: Call, link: Link) -> None:
        host = f"{call.revision.name} over {call.transport}"
        upstream = f"{self._upstream.name} speaks {link.revision.name} over {link.name}"
        log.info("the host speaks %s; the upstream %s", host, upstream)
        offered = member(link.hello["capabilities"], "extensions")
        declared = member(call.capabilities, "extensions")
        lost = [f"the extension {name}" for name in offered if name not in declared]
        if link.revision.legacy and offers(link, "tasks") is not None:
            lost.append(f"the tasks of {link.revision.name}")
        if link.revision.elicitation and not call.revision.elicitation:
            lost.append("elicitation")
        if lost and tuple(lost) not in self._said:
            self._said.add(tuple(lost))
            log.info("the upstream offers what cannot reach this host: %s", ", ".join(lost))

    async def _discover(self, call: Call) -> Json:
        cause, group = f"The upstream {self._upstream.name} has not answered yet", None
        with trio.move_on_after(HELLO_TIME):
            try:
                link = await self._connect(group := await self._pool.group(call), call)
            except RpcError as error:
                if error.code == jsonrpc.BUSY:
                    raise
                cause = error.message
            else:
                meta = {SERVER_KEY: self.info}
                return link.hello | {"capabilities": _claims(link), "_meta": meta}
        log.warning("%s; the host goes on without it for now", cause)
        self._guessed = True
        if group:
            group.follower.gap()
        return _GUESS

    # Requests

    async def _forward(self, call: Call) -> Json:
        method, params = call.method, call.params
        if "requestState" in params and call.revision.stateless:
            state = expect(params, "requestState", str)
            if state.startswith(self._mark):
                return await self._resume(call, state)
            if not call.principal.operator:
                params = params | {"requestState": self._unsealed(call, state)}
        group = await self._pool.group(call)
        if session_of(call) and not group.greeted.is_set():  # Its `initialize` is answered first.
            with trio.move_on_after(2 * HELLO_TIME):
                await group.greeted.wait()
            group.greeted.set()
        link = await self._connect(group, call)
        if refusal := await self._admit(call, group.first, link):
            return refusal
        relay = Relay(call, session_of(call))
        holds = relay.may_ask and not session_of(call)  # The host cannot be asked in mid-call.
        if link.revision.legacy:
            if call.revision.stateless and "requestState" in params:
                raise RpcError(INVALID_PARAMS, "Invalid requestState: send the call anew")
            relay = Held(call) if holds else relay
            params = translate.without(params, "task", "inputResponses", "requestState")
        elif offers(link, "extensions", TASKS) is not None:
            relay.capabilities = calling.with_tasks(relay.capabilities)

        async def ask_upstream(client: Client) -> Json:
            own = client.live or await client.connect()
            if level := group.log_level or (not session_of(call) and call.log_level):
                await client.set_level(own, level)
            return await calling.request(client, own, method, params, relay)

        result = await self._seated(call, group, link, relay, ask_upstream)
        if result.get("resultType") == "task" and not call.takes_tasks():
            relay = Held(call) if holds else relay
            follow = functools.partial(calling.follow, state=result, caller=relay)
            return await self._seated(call, group, link, relay, follow)
        if call.principal.operator or isinstance(relay, Held):
            return result
        return self._for_key(call, result)

    async def _seated(
        self,
        call: Call,
        group: Group,
        link: Link,
        relay: Relay,
        work: Callable[[Client], Awaitable[Json]],
    ) -> Json:
        """Do the work on a client of the group: in place, or apart if it may have to be held."""

        async def seated() -> Json:
            client = await self._pool.seat(group, link, call, relay)
            try:
                return await work(client)
            finally:
                self._pool.leave(group, client, relay)

        if not isinstance(relay, Held):
            return await seated()
        self._holds.take(call.principal.tenant)
        self._nursery.start_soon(self._hold, relay, seated, call.principal.tenant)
        return await self._wait(call, relay)

    # Calls that are held open

    async def _hold(self, held: Held, work: Callable[[], Awaitable[Json]], tenant: str) -> None:
        await held.run(work)
        self._held.pop(held.token, None)
        self._holds.give(tenant)

    async def _wait(self, call: Call, held: Held) -> Json:
        result = await held.wait()
        if held.scope.cancel_called:
            return result
        held.rounds += 1
        held.scope.deadline = trio.current_time() + self._limits.hold_time
        self._held[held.token] = held
        return result | {"requestState": self._mark + self._sealed(call, [held.token, held.rounds])}

    async def _resume(self, call: Call, state: str) -> Json:
        token, rounds = self._unsealed(call, state.removeprefix(self._mark))
        held = self._held.get(token)
        if not held or held.rounds != rounds or held.scope.cancel_called:
            cause = "it was used, or the upstream's call was given up for lack of an answer"
            raise RpcError(INVALID_PARAMS, f"Invalid requestState: {cause}")
        held.resume(call)
        del self._held[token]
        held.scope.deadline = math.inf
        return await self._wait(call, held)

    def _sealed(self, call: Call, value: object) -> str:
        return self._signer.sign(value, call.principal.id, call.method, call.params)

    def _unsealed(self, call: Call, state: str) -> Any:
        return self._signer.verify(state, call.principal.id, call.method, call.params)

    # The upstream sees one credential, so telling API keys apart is up to us

    async def _admit(self, call: Call, client: Client, link: Link) -> Json | None:
        """Raise, or give a result, if the request is not one to forward."""
        method, principal = call.method, call.principal
        if method.startswith("tasks/"):
            if not (call.revision.extensions and link.revision.extensions):
                raise jsonrpc.not_found(method)
            call.require_tasks()
            if not self._owns(call, call.params.get("taskId")):
                raise RpcError(INVALID_PARAMS, "Unknown task: it may have expired")
        elif method in LISTS:
            if self._guessed and offers(link, method.partition("/")[0]) is None:
                return {LISTS[method]: []}
        elif not principal.may("write") and method not in _READING:
            if method != "tools/call":
                raise jsonrpc.not_found(method, ", for a key that may only read")
            name = expect(call.params, "name", str)
            if not (await calling.find_tool(client, link, name, call.capabilities)).read_only:
                return translate.tool_error(f"Forbidden: tool '{name}' requires scope 'write'.")
        return None

    def _owns(self, call: Call, task: object) -> bool:
        return call.principal.operator or str(task) in self._tasks.get(call.principal.id, ())

    def _for_key(self, call: Call, result: Json) -> Json:
        if result.get("resultType") == "task":
            tasks = self._tasks.setdefault(call.principal.id, {})
            tasks[str(result.get("taskId"))] = None
            if len(tasks) > self._settings.max_tasks:
                del tasks[next(iter(tasks))]
        elif "requestState" in result and call.revision.stateless:
            result["requestState"] = self._sealed(call, result["requestState"])
        elif call.method == "tools/list":
            if not call.principal.may("write"):
                result["tools"] = [tool for tool in result["tools"] if calling.reads_only(tool)]
            result |= {"cacheScope": "private"} if "cacheScope" in result else {}
        return result

    # The rest of the seam

    async def notify(self, call: Call) -> None:
        with contextlib.suppress(RpcError):
            group = await self._pool.group(call)
            if call.method == "logging/setLevel":
                group.log_level = call.log_level
                if call.log_level and (link := group.first.live):
                    await group.first.set_level(link, call.log_level)
            elif call.method in _LEGACY_NOTIFICATIONS:
                if session_of(call) and (link := group.first.live) and link.revision.legacy:
                    await group.first.notify(call.method, call.params)
            elif call.principal.may("write"):
                await group.first.notify(call.method, call.params)

    async def subscribe(self, call: Call, listener: Listener, wanted: Json) -> Json:
        if "taskIds" in wanted:
            call.require_tasks()
            wanted = wanted | {"taskIds": [id for id in wanted["taskIds"] if self._owns(call, id)]}
        group = await self._pool.group(call)
        listener.subscribe(group.follower.fanout, wanted)
        if group.first.live or call.method != "initialize":
            # If the upstream is away, the subscription is made when it is back.
            with trio.move_on_after(HELLO_TIME), contextlib.suppress(RpcError):
                claims = _claims(await self._connect(group, call))
                wanted = _granted(wanted, claims, await group.follower.sync())
                if not session_of(call):
                    listener.subscribe(group.follower.fanout, wanted)
        group.greeted.set()
        return wanted

    async def mirrored_arguments(self, call: Call) -> Json:
        name, group = expect(call.params, "name", str), await self._pool.group(call)

        async def find() -> Mirrors:
            link = await self._connect(group, call)
            return (await calling.find_tool(group.first, link, name, call.capabilities)).mirrors

        try:
            marks = await find()
        except Stale:
            marks = await find()
        return mirrored_arguments(marks, call.params.get("arguments"))

    def release(self, owner: Owner) -> None:
        self._pool.end(owner)

    def release_tenant(self, tenant: str) -> None:
        pass

    def busy(self) -> bool:
        return bool(self._held)


def _granted(wanted: Json, claims: Json, upstreams: Json) -> Json:
    """The lists that the upstream has, and the subjects that it agreed to follow."""
    lists = [name for name, method in LIST_CHANGES.items() if method.split("/")[1] in claims]
    granted: Json = {name: True for name in lists if name in wanted}
    for name in SUBJECTS:
        if subjects := [s for s in wanted.get(name, ()) if s in (upstreams.get(name) or ())]:
            granted[name] = subjects
    return granted


def _claims(link: Link) -> Json:
    """The upstream's capabilities, as they are through us. We announce changes after a loss."""
    claims: Json = dict(link.hello["capabilities"])
    for name in _LISTED:
        if type(claims.get(name)) is dict:
            claims[name] = claims[name] | {"listChanged": True}
    if not link.pushes and offers(link, "resources", "subscribe"):
        claims["resources"] = translate.without(claims["resources"], "subscribe")
    return translate.server_capabilities(claims, link.revision) if link.revision.legacy else claims
