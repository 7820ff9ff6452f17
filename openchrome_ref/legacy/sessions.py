"""What the revisions before 2026-07-28 add to a handler: a handshake, sessions, real questions."""

import secrets

import attrs
import trio

from .. import jsonrpc, limits, subscriptions, translate
from ..handler import LOG_LEVELS, Call, Channel, Handler, Principal, Session
from ..jsonrpc import INVALID_PARAMS, Json, RpcError, expect, without_none
from ..logs import log
from ..revisions import SERVER_KEY, SESSION_METHODS, Revision
from ..settings import Settings

MAX_CAPABILITIES = 16 * 1024  # Bytes of them that a session keeps.
SESSIONLESS_TIME = 600  # Seconds for a call that nothing else could cancel.
MAX_ROUNDS = 100  # Of questions in one call.
LIST_CHANGES = dict.fromkeys(subscriptions.LIST_CHANGES, True)


def unknown_session() -> RpcError:
    return RpcError(jsonrpc.UNKNOWN_SESSION, "Unknown session: send initialize again", status=404)


def log_level(value: object) -> str:
    if value not in LOG_LEVELS:
        raise RpcError(
            INVALID_PARAMS, f"Invalid params: a log level is one of {', '.join(LOG_LEVELS)}"
        )
    return str(value)


class Sessions:
    def __init__(self, handler: Handler, settings: Settings) -> None:
        self.table: dict[str, Session] = {}
        self.rate = limits.Rate(settings.rate_limit)
        self._handler, self._settings = handler, settings
        self._quota = limits.Quota("sessions", settings.max_sessions)

    def open(self, params: Json, revision: Revision, channel: Channel) -> Session:
        capabilities = expect(params, "capabilities", dict, {})
        if len(jsonrpc.dumps(capabilities)) > MAX_CAPABILITIES:
            raise jsonrpc.invalid(f"'capabilities' is larger than {MAX_CAPABILITIES} bytes")
        client = expect(params, "clientInfo", dict, {})
        self._quota.take(channel.principal.tenant)
        session: Session = Session(
            id=f"{self._settings.replica}.{secrets.token_hex(16)}",
            principal=channel.principal,
            revision=revision,
            capabilities=translate.client_capabilities(capabilities, revision),
            client={name: str(client.get(name, "unknown"))[:200] for name in ("name", "version")},
            listener=subscriptions.Listener(channel.principal.tenant),
            end=lambda: self._end(session),
            tier=self._settings.tool_tier,
            last_used=trio.current_time(),
        )
        self.table[session.id] = session
        return session

    def find(self, id: str, principal: Principal) -> Session:
        """To anyone but its owner, a session is as unknown as an expired one."""
        session = self.table.get(id)
        if not session or session.principal.id != principal.id:
            raise unknown_session()
        session.last_used = trio.current_time()
        return session

    def _end(self, session: Session) -> None:
        if session.ended:
            return
        session.ended = True
        del self.table[session.id]
        self._quota.give(session.principal.tenant)
        self.rate.forget(session.id)
        session.listener.finish()
        for scope in session.running:
            scope.cancel()
        session.stop_asking("the session ended")
        for callback in session.on_end:
            callback()
        try:
            self._handler.session_ended(session)
        except Exception:
            log.exception("ending a session failed")

    async def expire(self) -> None:
        while idle := self._settings.session_idle:
            await trio.sleep(min(idle / 4, 10))
            now = trio.current_time()
            for session in list(self.table.values()):
                if session.running or session.listener.sink:
                    session.last_used = now
                elif now - session.last_used > idle:
                    session.end()

    async def handle(self, call: Call) -> Json:
        """Run a call to its final result, asking the client whatever the handler wants to know."""
        if call.method in SESSION_METHODS:
            return await self._own_method(call)
        params = call.params
        for _ in range(MAX_ROUNDS):
            result = await self._handler.handle(call)
            if result.get("resultType") != "input_required":
                return result
            named = result.get("inputRequests") or {}
            call.require_for(named)
            answers = await _ask(call, named)
            if isinstance(answers, RpcError):
                if call.method == "tools/call":
                    return translate.tool_error(answers.message)
                raise answers
            state = result.get("requestState")
            call.params = params | without_none(inputResponses=answers or None, requestState=state)
        raise RpcError(jsonrpc.INTERNAL_ERROR, f"The call still asks after {MAX_ROUNDS} rounds")

    async def handle_alone(self, call: Call) -> Json:
        """Like `handle`, for a POST with no session, which no notification could name."""
        with trio.move_on_after(SESSIONLESS_TIME):
            return await self.handle(call)
        cause = f"A call with no session may take {SESSIONLESS_TIME} s: send initialize first"
        raise RpcError(jsonrpc.TIMED_OUT, cause)

    async def _own_method(self, call: Call) -> Json:
        session = call.session
        if call.method == "ping":
            return {}
        if not session:
            raise jsonrpc.invalid(f"{call.method} needs a session: send initialize first")
        if call.method == "initialize":
            return await self._initialize(call, session)
        if call.method == "logging/setLevel":
            session.log_level = call.log_level = log_level(call.params.get("level"))
            await self._handler.notify(call)
            return {}
        uri = expect(call.params, "uri", str)
        uris = [other for other in session.resources if other != uri]
        uris += [uri] if call.method == "resources/subscribe" else []
        wanted = subscriptions.read_filter(LIST_CHANGES | {"resourceSubscriptions": uris})
        session.resources = tuple(uris)
        granted = await self._handler.subscribe(call, session.listener, wanted)
        session.resources = tuple(u for u in session.resources if u != uri or uri in _uris(granted))
        if uri in uris and uri not in session.resources:
            raise RpcError(INVALID_PARAMS, "This resource cannot be subscribed to", {"uri": uri})
        return {}

    async def _initialize(self, call: Call, session: Session) -> Json:
        found = await self._handler.handle(attrs.evolve(call, method="server/discover", params={}))
        await self._handler.subscribe(call, session.listener, LIST_CHANGES)
        return without_none(
            protocolVersion=session.revision.name,
            capabilities=translate.server_capabilities(found["capabilities"], session.revision),
            serverInfo=found.get("_meta", {}).get(SERVER_KEY, self._handler.info),
            instructions=found.get("instructions"),
        )


def _uris(granted: Json) -> list[str]:
    return list(granted.get("resourceSubscriptions", ()))


async def _ask(call: Call, named: Json) -> Json | RpcError:
    """Put all the questions at once. The first that fails withdraws the others."""
    answers: Json = {}
    failures: list[RpcError] = []

    async def ask(name: str, question: Json) -> None:
        assert call.session  # Without one, the client declared nothing that could be asked.
        try:
            question = translate.question(question, call.revision)
            params = translate.named(question["params"], name)
            answers[name] = await call.session.request(question["method"], params, call)
        except RpcError as error:
            message = f"The client did not answer {question['method']}: {error}"
            failures.append(RpcError(jsonrpc.INTERNAL_ERROR, message))
            nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        for name, question in named.items():
            nursery.start_soon(ask, name, question)
    return failures[0] if failures else answers
