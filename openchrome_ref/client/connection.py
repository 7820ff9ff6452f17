"""A client of another server, in whichever revision that server speaks today.

It connects when it is needed, and again after a loss. It never sends a request twice: one that
an upstream refused because it has changed raises `Stale`, and may safely be made again.
"""

import contextlib
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

from .. import jsonrpc, mcp_headers, translate
from ..events import LIST_CHANGES, SUBJECTS
from ..jsonrpc import Id, Json, Request, RpcError
from ..logs import describe
from ..revisions import CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY, VERSION_KEY
from .negotiate import PROBE_TIME, Handshake, ids
from .target import INFO, Down, Failure, Upstream
from .transport import LARGE, Link, Pipe

MAX_QUESTIONS = 100  # That one upstream may have open.
CHANGES = frozenset({*LIST_CHANGES.values(), *SUBJECTS.values()})
_NOT_PASSED = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LOG_LEVEL_KEY, "progressToken")


class Stale(RpcError):
    """The upstream refused a request, unread, for a session or a revision that it no longer has."""


class Caller:
    """On whose behalf a request is made. This one hears nothing, and answers no question."""

    log_level: str | None = None
    may_ask = False

    def __init__(self, capabilities: Json | None = None, info: Json = INFO) -> None:
        self.capabilities, self.info = capabilities or {}, info
        self.token = next(ids)  # For progress: hosts' own tokens may be alike.

    def hear(self, method: str, params: Json) -> None:
        """Take a notification."""

    async def ask(self, question: Request) -> Json:
        raise jsonrpc.not_found(question.method, ": no call that could answer is under way")


class Client:
    def __init__(self, upstream: Upstream, nursery: trio.Nursery, owner: Caller, private: bool):
        """`owner` makes the handshake, and gets what belongs to no call.

        If the client is `private`, all of its callers are one host, so a guess harms nobody.
        """
        self.upstream, self.owner = upstream, owner
        self.link: Link | None = None
        self.callers: dict[int, Caller] = {}  # Those with a call under way, by token.
        self.tools: dict[str, Any] = {}  # What `calling` has learned of them,
        self.listed = False  # and whether that is still the whole list.
        self.listing = trio.Lock()
        self.on_change: Callable[[Request], None] = lambda message: None
        self.on_gap: Callable[[], None] = lambda: None
        self._nursery, self.private = nursery, private
        self.connecting: trio.Event | None = None
        self._failure: RpcError | None = None
        self._level: str | None = None
        self._questions: dict[Id, tuple[trio.CancelScope, Caller | None]] = {}
        self._scope = trio.CancelScope()
        self._closed = False

    @property
    def live(self) -> Link | None:
        return self.link if self.link and not self.link.closed else None

    async def connect(self) -> Link:
        """The link. Those who need one at the same time share one attempt."""
        if link := self.live:
            return link
        if self._closed:
            raise self.upstream.failure("was disconnected")
        if self.connecting is None:
            self.connecting = trio.Event()
            self._nursery.start_soon(self._shake_hands, self.connecting)
        await self.connecting.wait()
        if self._failure or not self.link:
            error = self._failure or self.upstream.failure("was disconnected")
            raise RpcError(jsonrpc.INTERNAL_ERROR, error.message, error.data)
        return self.link

    async def _shake_hands(self, done: trio.Event) -> None:
        shake = Handshake(self.upstream, self._nursery, self.owner.capabilities, self.owner.info)
        self._scope = trio.CancelScope()
        try:
            with self._scope:
                if not self._closed:
                    self.link = await shake.run(lambda link: partial(self._hear, link))
                    self.link.on_gap = self._gap
                    self.tools, self.listed, self._level, self._failure = {}, False, None, None
        except Exception as raised:
            error = raised if isinstance(raised, RpcError) else RpcError(0, describe(raised))
            if not error.message.startswith("The upstream"):
                error.message = self.upstream.failure(f"refused the handshake: {error}").message
            self._failure = error
        finally:
            self.connecting = None
            done.set()

    def _gap(self) -> None:
        self.listed = False
        if not self._closed:
            self.upstream.legacy = False
            self.on_gap()

    def close(self) -> None:
        self._closed = True
        self._scope.cancel()
        if self.link:
            self.link.close()

    # From us

    async def request(
        self, method: str, params: Json, caller: Caller, marks: mcp_headers.Mirrors = ()
    ) -> Json:
        link = self.live or await self.connect()
        try:
            return await self._exchange(link, method, params, caller, marks)
        except Down:
            if not link.mends:
                link.spawn(self._check, link)
            raise
        except RpcError as error:
            if not await self._changed(link, error):
                raise
            link.close()
            raise Stale(jsonrpc.INTERNAL_ERROR, error.message, error.data) from None

    async def _exchange(
        self, link: Link, method: str, params: Json, caller: Caller, marks: mcp_headers.Mirrors = ()
    ) -> Json:
        id, revision, fields = next(ids), link.revision, {}
        meta = translate.without(given := params.get("_meta") or {}, *_NOT_PASSED)
        if "progressToken" in given:
            meta["progressToken"] = caller.token
        if revision.stateless:
            meta[VERSION_KEY], meta[CLIENT_KEY] = revision.name, caller.info
            meta[CAPABILITIES_KEY] = caller.capabilities
            if caller.log_level:
                meta[LOG_LEVEL_KEY] = caller.log_level
            fields = {mcp_headers.VERSION: revision.name} | mcp_headers.build(method, params, marks)
        params = params | {"_meta": meta} if meta else translate.without(params, "_meta")
        data, hear = jsonrpc.request(id, method, params), partial(self._hear, link, caller=caller)
        if len(data) > LARGE and b"\\u" in data:  # Escapes could take it past the upstream's limit.
            text = json.dumps(json.loads(data), ensure_ascii=False, separators=(",", ":"))
            data = text.encode(errors="backslashreplace")
        try:
            return await link.exchange(id, method, data, tuple(fields.items()), hear)
        except (trio.Cancelled, Failure) as error:
            if caller.token in self.callers:
                link.abandoned = trio.current_time()
            for scope, asked in self._questions.values():
                if asked is caller:
                    scope.cancel()
            # A stateless request over HTTP was cancelled by closing its connection.
            if isinstance(error, trio.Cancelled) and (revision.legacy or isinstance(link, Pipe)):
                method = "notifications/cancelled"
                link.spawn(link.send, method, jsonrpc.request(None, method, {"requestId": id}))
            raise

    async def _changed(self, link: Link, error: RpcError) -> bool:
        """Whether an error means that the upstream is no longer the one that the link met."""
        if error.status == 404 and link.session:
            return True  # 2025-11-25, Transports, Session Management.
        # The fault may be the request's own. One that can have no fault tells which it is.
        return _unread(error) and isinstance(await self._ping(link), Stale)

    async def _check(self, link: Link) -> None:
        """Close the link if more than one connection was lost."""
        if await self._ping(link):
            link.close()

    async def _ping(self, link: Link) -> Stale | Down | None:
        """What stands in the way of any request on the link."""
        stateless = link.revision.stateless
        try:
            with trio.move_on_after(PROBE_TIME):
                await self._exchange(link, "server/discover" if stateless else "ping", {}, Caller())
        except Down as error:
            return error
        except RpcError as error:
            if stateless if error.code == jsonrpc.METHOD_NOT_FOUND else _unread(error):
                return Stale(error.code, error.message)
        return None

    async def notify(self, method: str, params: Json) -> None:
        link = await self.connect()
        fields = {mcp_headers.VERSION: link.revision.name} | mcp_headers.build(method, {}, ())
        data = jsonrpc.request(None, method, params or None)
        await link.send(method, data, tuple(fields.items()) if link.revision.stateless else ())

    async def set_level(self, link: Link, level: str) -> None:
        """Tell a legacy upstream the log level, unless it knows."""
        if link.revision.legacy and level != self._level and offers(link, "logging") is not None:
            self._level = level
            with contextlib.suppress(RpcError):
                await self._exchange(link, "logging/setLevel", {"level": level}, self.owner)

    # From the upstream

    def _hear(self, link: Link, message: Request, caller: Caller | None = None) -> None:
        """`caller` is that of the request on whose stream the message came."""
        method, params = message.method, message.params
        if message.id is not None:
            self._take_question(link, message, message.id, caller)
        elif method in CHANGES:
            if method == LIST_CHANGES["toolsListChanged"]:
                self.listed = False
            self.on_change(message)
        elif method == "notifications/cancelled":
            if type(id := params.get("requestId")) in (str, int) and id in self._questions:
                self._questions.pop(id)[0].cancel()
        elif method == "notifications/progress":
            if type(token := params.get("progressToken")) is int and token in self.callers:
                self.callers[token].hear(method, params)
        else:
            (caller or self._whose(link, message)).hear(method, params)

    def _whose(self, link: Link, message: Request) -> Caller:
        """The caller that a message on a shared stream must be for. In doubt, the owner."""
        callers = list(self.callers.values())
        if message.id is not None:
            callers = [caller for caller in callers if caller.may_ask]
        elif message.method == "notifications/message":
            callers = [caller for caller in callers if caller.log_level]
        # A cancelled call's last words may still be on their way.
        certain = len(callers) == 1 and trio.current_time() > link.abandoned + 1
        return callers[-1] if callers and (certain or self.private) else self.owner

    def _take_question(self, link: Link, question: Request, id: Id, caller: Caller | None) -> None:
        asked, scope = caller or self._whose(link, question), trio.CancelScope()

        async def answer() -> None:
            reply = jsonrpc.failure(id, RpcError(jsonrpc.INTERNAL_ERROR, "The call was cancelled"))
            try:
                with scope:
                    result = {} if question.method == "ping" else await asked.ask(question)
                    reply = jsonrpc.success(id, result)
            except RpcError as error:
                reply = jsonrpc.failure(id, error)
            finally:
                if wanted := self._questions.get(id, [None])[0] is scope:
                    del self._questions[id]
            if wanted:
                await link.send(question.method, reply)

        if len(self._questions) >= MAX_QUESTIONS:
            refusal = RpcError(jsonrpc.BUSY, f"More than {MAX_QUESTIONS} questions are open")
            link.spawn(link.send, question.method, jsonrpc.failure(id, refusal))
        elif link.revision.legacy and not link.closed:
            self._questions[id] = scope, asked if caller or len(self.callers) == 1 else None
            link.spawn(answer)


def _unread(error: RpcError) -> bool:
    """Whether this is how a server refuses a request of a session or an era that it lacks."""
    refused = error.status in (400, 404, 405) or error.code == jsonrpc.UNSUPPORTED_VERSION
    return refused and error.code not in (jsonrpc.METHOD_NOT_FOUND, jsonrpc.MISSING_CAPABILITY)


def offers(link: Link, *path: str) -> object:
    """What the upstream declared at that place in its capabilities, or None."""
    value = link.hello["capabilities"]
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value
