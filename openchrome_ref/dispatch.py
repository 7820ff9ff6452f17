"""From a transport's bytes to a handler's `Call`, in whichever era the request speaks, and back.

The era is chosen for each request. This is also the one place where errors become replies.
"""

import functools
from collections.abc import Callable
from typing import Any

import trio

from . import jsonrpc, limits, mcp_headers, subscriptions, translate
from .check import strict
from .handler import Call, Channel, Handler
from .jsonrpc import INVALID_PARAMS, Json, Request, RpcError
from .legacy import sessions as legacy
from .logs import Trace, log
from .metrics import Metrics
from .revisions import (
    ASSUMED,
    CAPABILITIES_KEY,
    CLIENT_KEY,
    LATEST,
    LOG_LEVEL_KEY,
    REVISIONS,
    SESSION_METHODS,
    STATELESS_METHODS,
    SUBSCRIPTION_KEY,
    VERSION_KEY,
    Revision,
)
from .settings import Settings

MAX_BATCH = 100
# 2026-07-28, Streamable HTTP: the errors that have an HTTP status of their own.
_STATELESS_STATUS = {
    jsonrpc.METHOD_NOT_FOUND: 404,
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
}
_LEGACY_NAMES = frozenset({None, *(name for name, r in REVISIONS.items() if r.legacy)})
_NOTHING: Json = {}


class Dispatcher:
    def __init__(
        self, handler: Handler, settings: Settings, metrics: Metrics, trace: Trace | None
    ) -> None:
        self.handler = handler
        self.sessions = legacy.Sessions(handler, settings)
        self.calls = limits.Quota("calls in flight", settings.max_calls)
        self.streams = limits.Quota("streams", settings.max_streams)
        self.served = {n: r for n, r in reversed(REVISIONS.items()) if n in settings.protocols}
        self.legacy = {name: revision for name, revision in self.served.items() if revision.legacy}
        self.finished = 0  # Requests, ever; how `runner` sees that the server is idle.
        self.draining = False
        self.out_of_time: set[str] = set()  # Transports whose calls are being cut off.
        self._stateless = len(self.served) > len(self.legacy)
        self._assumed = self.served.get(ASSUMED.name) or list(self.served.values())[-1]
        self._settings, self._metrics, self._trace = settings, metrics, trace
        self._subscriptions: dict[trio.Event, str] = {}

    async def receive(self, data: bytes, channel: Channel) -> None:
        """Take one message, and reply on its channel."""
        try:
            value = jsonrpc.loads(data)
            parts = self._batch(value, channel) if type(value) is list else None
        except RpcError as error:
            self._record("in", channel, None, data)
            self.refuse(error, channel)
            return
        del data
        if parts is None:
            await self._serve(value, channel)
            return
        async with trio.open_nursery() as nursery:
            for message, part in zip(value, parts, strict=True):
                await nursery.start(self._serve_part, message, part)
        replies = b",".join(filter(None, (part.message for part in parts)))
        channel.reply((replies and b"[%b]" % replies) or None, 200 if replies else 202)

    async def _serve(self, value: Any, channel: Channel) -> None:
        call, method = None, None
        try:
            try:
                message = jsonrpc.parse(value)
                if isinstance(message, Request):
                    method = message.method
                    call = self._admit(message, channel)
                elif channel.session_id is not None:
                    self.sessions.find(channel.session_id, channel.principal).answer(message)
            finally:
                if self._trace:
                    self._record("in", channel, method, jsonrpc.dumps(value))
            if call and self._settings.strict:
                strict.check(call)
            if not call or call.id is None:
                if call:
                    await self._take_notification(call)
                channel.reply(None, 202)
            else:
                await self._run(call)
        except Exception as error:
            if method == "initialize" and call and call.session:
                call.session.end()
            if not isinstance(error, RpcError):
                log.exception("%s failed", method)
                error = RpcError(jsonrpc.INTERNAL_ERROR, "Internal error: see the server's log")
            if method and "id" not in value and channel.headers is None:
                channel.reply(None, 202)  # Only HTTP has a way to refuse a notification.
            else:
                self.refuse(error, channel, jsonrpc.request_id(value), method)
        except (trio.Cancelled, BaseExceptionGroup) as cancelled:
            if call and call.id is not None:
                self._cut_off(call)
            if isinstance(cancelled, BaseExceptionGroup):  # From a nursery of the call's own.
                failed, rest = cancelled.split(Exception)
                if failed and rest:
                    log.error("%s failed while it was cancelled", method, exc_info=failed)
                    raise rest from None
            raise

    # Choosing the era

    def _admit(self, request: Request, channel: Channel) -> Call:
        meta = jsonrpc.expect(request.params, "_meta", dict, _NOTHING)
        named = channel.headers.get(mcp_headers.VERSION) if channel.headers else None
        # This test comes first, so that a malformed stateless request gets the stateless error.
        if self._stateless and (
            VERSION_KEY in meta
            or named not in _LEGACY_NAMES
            or request.method in STATELESS_METHODS
            or not self.legacy
        ):
            call = self._stateless_call(request, meta, named, channel)
        else:
            call = self._legacy_call(request, named, channel)
        if self._trace:
            call.trace = self._tracer(channel, request.method)
        if request.id is not None:
            name = call.client.get("name")
            self._metrics.requests.add(call.revision.name, name if type(name) is str else "unknown")
        return call

    def _stateless_call(
        self, request: Request, meta: Json, named: str | None, channel: Channel
    ) -> Call:
        """2026-07-28, Overview, `_meta`; and Streamable HTTP, Protocol Version Header."""
        channel.revision = LATEST
        version, capabilities = meta.get(VERSION_KEY), meta.get(CAPABILITIES_KEY)
        client, level = meta.get(CLIENT_KEY), meta.get(LOG_LEVEL_KEY)
        if request.id is None:  # A notification need not say any of this.
            version, capabilities, named = LATEST.name, _NOTHING, LATEST.name
        if type(version) is not str:
            asked = request.params.get("protocolVersion", named)
            if asked is not None and asked != LATEST.name:
                raise self._unsupported(str(asked))
            raise _lacks(VERSION_KEY, f"; this server speaks {', '.join(self.served)}")
        if channel.headers is not None and named != version:
            cause = (
                "is missing" if named is None else f"says {named!r}, and the body {version[:40]!r}"
            )
            raise mcp_headers.mismatch(f"MCP-Protocol-Version {cause}")
        if not (revision := self.served.get(version)) or revision.legacy:
            raise self._unsupported(version)
        if type(capabilities) is not dict:
            raise _lacks(CAPABILITIES_KEY)
        if request.method in SESSION_METHODS:
            raise jsonrpc.not_found(request.method, f", which is not part of {revision.name}")
        return Call(
            request.id,
            request.method,
            request.params,
            channel,
            channel.principal,
            revision,
            capabilities,
            client if type(client) is dict else _NOTHING,
            None,
            None if level is None else legacy.log_level(level),
        )

    def _unsupported(self, version: str) -> RpcError:
        supported = list(self.served)
        message = f"Unsupported protocol version; this server speaks {', '.join(supported)}"
        if version in self.legacy:
            message = f"Unsupported protocol version in _meta: {version} begins with initialize"
        data = {"supported": supported, "requested": version[:200]}
        return RpcError(jsonrpc.UNSUPPORTED_VERSION, message, data, status=400)

    def _legacy_call(self, request: Request, named: str | None, channel: Channel) -> Call:
        if request.method == "initialize" and request.id is not None:
            if channel.headers and channel.session_id is not None:
                self.sessions.find(channel.session_id, channel.principal)
            asked = jsonrpc.expect(request.params, "protocolVersion", str, "")
            channel.revision = self.legacy.get(asked) or next(iter(self.legacy.values()))
            channel.session = self.sessions.open(request.params, channel.revision, channel)
            channel.session.listener.trace = self._tracer(channel, None)
            channel.opened(channel.session)
        else:
            self.join(channel, named)
        if request.method in STATELESS_METHODS:
            raise jsonrpc.not_found(request.method)
        session = channel.session
        return Call(
            request.id,
            request.method,
            request.params,
            channel,
            channel.principal,
            channel.revision or self._assumed,
            session.capabilities if session else _NOTHING,
            session.client if session else _NOTHING,
            session,
            session.log_level if session else None,
        )

    def join(self, channel: Channel, named: str | None) -> None:
        """Give a legacy channel its revision, and its session if it names one."""
        if named is not None and named not in self.legacy:
            served = ", ".join(self.legacy)
            raise jsonrpc.invalid(f"unsupported MCP-Protocol-Version {named!r}; use {served}")
        if channel.session_id is None:
            channel.revision = self.legacy[named] if named else self._assumed
        else:
            channel.session = self.sessions.find(channel.session_id, channel.principal)
            channel.revision = channel.session.revision

    def _revision(self, channel: Channel) -> Revision:
        """The channel's revision, or the best guess for a message that did not get as far."""
        session = self.sessions.table.get(channel.session_id or "")
        named = (channel.headers or _NOTHING).get(mcp_headers.VERSION, "")
        agreed = session.revision if session and session.principal == channel.principal else None
        return channel.revision or agreed or self.served.get(named) or self._assumed

    def _batch(self, messages: list[Any], channel: Channel) -> list["_Part"]:
        revision = self._revision(channel)
        if not revision.batches:
            raise jsonrpc.invalid(f"MCP {revision.name} has no batches")
        self.join(channel, (channel.headers or _NOTHING).get(mcp_headers.VERSION))
        if not 0 < len(messages) <= MAX_BATCH:
            raise jsonrpc.invalid(f"a batch holds from 1 to {MAX_BATCH} messages")
        for message in messages:
            match message:
                case {"method": "initialize"}:
                    raise jsonrpc.invalid("initialize cannot be part of a batch")
                case {"params": {"_meta": dict(meta)}} if self._stateless and VERSION_KEY in meta:
                    raise jsonrpc.invalid(f"MCP {LATEST.name} has no batches")
        return [_Part(channel) for _ in messages]

    async def _serve_part(
        self, value: Any, part: "_Part", *, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()  # So that the messages of a batch begin in their order.
        with part.scope:
            await self._serve(value, part)

    # Running a call

    def refuse_if_draining(self) -> None:
        if self.draining:
            cause = "SERVER_DRAINING: the server is shutting down, and did not run this call"
            raise RpcError(jsonrpc.DRAINING, cause, {"retryAfter": 1}, status=503)

    async def _run(self, call: Call) -> None:
        """Answer a request, within the limits, and where it can be cancelled by its id."""
        self.refuse_if_draining()
        tenant, channel, session = call.principal.tenant, call.channel, call.session
        listens = call.method == "subscriptions/listen"
        quota = self.streams if listens else self.calls
        quota.take(tenant)
        running = session.running if session else channel.running
        if running is not None:
            running[channel.scope] = call.id
        try:
            if call.revision.stateless and channel.headers is not None:
                marks = await self.handler.mirrors(call) if call.method == "tools/call" else ()
                mcp_headers.check(channel.headers, call.method, call.params, marks)
            if self._settings.rate_limit and call.method == "tools/call":
                # The shared token is many clients, so each of its sessions has its own rate.
                caller = session.id if session and call.principal.operator else tenant
                self.sessions.rate.spend(caller)
            if listens:
                await self._listen(call)
            elif call.revision.stateless:
                self._succeed(call, await self.handler.handle(call))
            elif running is not None:
                self._succeed(call, await self.sessions.handle(call))
            else:
                self._succeed(call, await self.sessions.handle_alone(call))
        finally:
            if running is not None:
                del running[channel.scope]
            quota.give(tenant)
            self.finished += 1

    def _cut_off(self, call: Call) -> None:
        """End the exchange of a call that is being cancelled. Its own client's wish is no error."""
        if call.transport in self.out_of_time:
            cause = "SERVER_DRAINING: the server shut down before this call finished"
            self.refuse(RpcError(jsonrpc.TIMED_OUT, cause), call.channel, call.id, call.method)
        elif call.session and call.session.ended:
            # Not with the status 404, which would tell the client to send this call again.
            error = RpcError(jsonrpc.UNKNOWN_SESSION, "The session ended while this call ran")
            self.refuse(error, call.channel, call.id, call.method)
        elif call.channel.scope.cancel_called:
            call.channel.reply(None)

    async def _take_notification(self, call: Call) -> None:
        if call.method == "notifications/cancelled":
            for running in (call.channel.running, call.session and call.session.running):
                for scope, id in (running or {}).items():
                    if id == call.params.get("requestId"):
                        scope.cancel()
        elif call.method == "notifications/initialized":
            if call.session:
                call.session.initialized = True
        else:
            await self.handler.notify(call)

    async def _listen(self, call: Call) -> None:
        """2026-07-28, Subscriptions."""
        listener = subscriptions.Listener(call.principal.tenant, tag := jsonrpc.dumps(call.id))
        if len(tag) > subscriptions.MAX_SUBJECT:  # It is repeated in every event.
            raise jsonrpc.invalid(f"the id is longer than {subscriptions.MAX_SUBJECT} characters")
        self._subscriptions[ended := trio.Event()] = call.transport
        try:
            await self._acknowledge(call, listener)
            await ended.wait()
            await self.handler.fanout.settle()
            listener.finish()
        finally:
            listener.close()
            del self._subscriptions[ended]
        self._succeed(call, {"_meta": {SUBSCRIPTION_KEY: call.id}})
        if call.channel.headers is None:  # On a pipe, this is what closes the stream.
            call.send(jsonrpc.request(None, "notifications/cancelled", {"requestId": call.id}))

    async def _acknowledge(self, call: Call, listener: subscriptions.Listener) -> None:
        wanted = subscriptions.read_filter(jsonrpc.expect(call.params, "notifications", dict))
        granted = await self.handler.subscribe(call, listener, wanted)
        params = {"notifications": granted, "_meta": {SUBSCRIPTION_KEY: call.id}}
        call.send(jsonrpc.request(None, "notifications/subscriptions/acknowledged", params))
        listener.trace = call.trace
        listener.attach(call.channel.stream())
        # A stream may last for days, and has no more use for its request.
        call.params.clear()
        call.capabilities = call.client = _NOTHING

    async def follow_lists(self, channel: Channel, listener: subscriptions.Listener) -> None:
        """Subscribe a legacy stream that has no session to the changes of every list."""
        named = (channel.headers or _NOTHING).get(mcp_headers.VERSION)
        call = self._legacy_call(Request(None, "resources/subscribe", {}), named, channel)
        listener.trace = self._tracer(channel, None)
        await self.handler.subscribe(call, listener, legacy.LIST_CHANGES)

    def end_subscriptions(self, transport: str) -> None:
        for ended, its_transport in self._subscriptions.items():
            if its_transport == transport:
                ended.set()

    # Replying

    def _succeed(self, call: Call, result: Json) -> None:
        if call.method == "server/discover":
            capabilities = translate.server_capabilities(result["capabilities"], call.revision)
            result = result | {"supportedVersions": list(self.served), "capabilities": capabilities}
        result = translate.result(call.method, result, call.revision, self.handler.info)
        message = jsonrpc.success(call.id, result)
        if call.trace:
            call.trace(message)
        call.channel.reply(message)

    def refuse(
        self,
        error: RpcError,
        channel: Channel,
        id: jsonrpc.Id | None = None,
        method: str | None = None,
    ) -> None:
        revision, status = self._revision(channel), error.status
        if revision.stateless and status == 200:
            status = _STATELESS_STATUS.get(error.code, 200)
        if status in (429, 503):
            channel.retry_after(error.data["retryAfter"])
        message = jsonrpc.failure(id, error, revision.omits_id)
        self._record("out", channel, method, message)
        channel.reply(message, 400 if id is None and status == 200 else status)

    def _record(self, direction: str, channel: Channel, method: str | None, data: bytes) -> None:
        if self._trace:
            self._trace.record(direction, channel.transport, self._revision(channel), method, data)

    def _tracer(self, channel: Channel, method: str | None) -> Callable[[bytes], None] | None:
        """What records the messages that go out for this channel, if there is a trace."""
        return functools.partial(self._record, "out", channel, method) if self._trace else None


def _lacks(key: str, more: str = "") -> RpcError:
    return RpcError(INVALID_PARAMS, f"Invalid params: _meta lacks {key}{more}", status=400)


class _Part(Channel):
    """The channel of one message in a batch. It keeps its reply for the batch's."""

    def __init__(self, whole: Channel) -> None:
        self.message: bytes | None = None
        self.scope = trio.CancelScope()
        self.transport, self.principal, self.headers = (
            whole.transport,
            whole.principal,
            whole.headers,
        )
        self.session_id, self.running = whole.session_id, whole.running
        self.revision, self.can_stream, self._whole = whole.revision, whole.can_stream, whole

    def stream(self) -> subscriptions.Sink:
        return self._whole.stream()

    def reply(self, message: bytes | None, status: int = 200) -> None:
        self.message, self.can_stream = message, False
