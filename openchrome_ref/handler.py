"""The seam between transports and handlers: `Principal`, `Call` and `Handler`.

A handler speaks 2026-07-28 and knows no transport. A transport gives each request a `Channel`,
and knows no method.
"""

import itertools
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import attrs
import trio

from . import input_requests, jsonrpc, translate
from .jsonrpc import Id, Json, RpcError, without_none
from .mcp_headers import Mirrors
from .revisions import TASKS, Revision
from .subscriptions import Event, Fanout, Listener, Sink

SCOPES = ("read", "write", "admin")  # Each includes those before it.
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

Running = dict[trio.CancelScope, Id | None]  # Calls that a notification can cancel. Ids may repeat.


class ToolError(Exception):
    """A tool's failure, which the model reads as an error result with this text."""


class InputRequired(BaseException):
    """Ends a call that lacks answers. Like `trio.Cancelled`, it is not for tools to catch."""

    def __init__(self, questions: Json) -> None:
        self.questions = questions


@attrs.frozen
class Principal:
    """Who calls. `id` names the credential; several keys may belong to one tenant."""

    id: str
    tenant: str
    scopes: frozenset[str]

    @property
    def operator(self) -> bool:
        return self is OPERATOR

    def may(self, scope: str) -> bool:
        return scope in self.scopes


# Whoever started the server: stdio, the shared token and the unauthenticated daemon. No key's
# tenant begins with an underscore.
OPERATOR = Principal("operator", "_operator", frozenset(SCOPES))


@attrs.define(eq=False)
class Session:
    """What a legacy client said in `initialize`, and what it has under way."""

    id: str = attrs.field(repr=False)
    principal: Principal
    revision: Revision
    capabilities: Json
    client: Json
    listener: Listener
    end: Callable[[], None]
    tier: int
    last_used: float
    log_level: str = "info"
    initialized: bool = False
    ended: bool = False
    resources: tuple[str, ...] = ()
    running: Running = attrs.Factory(dict)
    on_end: list[Callable[[], None]] = attrs.Factory(list)
    used_ids: dict[int, None] = attrs.Factory(dict)  # Hashes, kept under `--strict`.
    _awaited: dict[Id, Callable[[Json | RpcError], None]] = attrs.Factory(dict)
    _ids: "itertools.count[int]" = attrs.Factory(lambda: itertools.count(1))
    _deaf: str | None = None

    async def request(self, method: str, params: Json, call: "Call | None" = None) -> Json:
        """Ask the client, on the stream of a call or else on the session's. Raises its error."""
        if self._deaf:
            raise RpcError(jsonrpc.INTERNAL_ERROR, self._deaf)
        id = f"server-{next(self._ids)}"
        outcomes: list[Json | RpcError] = []
        answered = trio.Event()

        def send(message: bytes) -> None:
            if call and call.channel.can_stream:
                call.send(message)
            else:
                self.listener.offer([Event(((method, id), None), message, (b"", b""))])

        def settle(outcome: Json | RpcError) -> None:
            outcomes.append(outcome)
            answered.set()

        if not (self.listener.sink or call is None or call.channel.can_stream):
            raise jsonrpc.invalid(f"{method} needs a stream: accept text/event-stream")
        self._awaited[id] = settle
        try:
            send(jsonrpc.request(id, method, params))
            with trio.move_on_after(input_requests.ANSWER_TIME):
                await answered.wait()
        finally:
            del self._awaited[id]
            if not outcomes:
                send(jsonrpc.request(None, "notifications/cancelled", {"requestId": id}))
        if not outcomes:
            raise RpcError(jsonrpc.TIMED_OUT, f"no answer in {input_requests.ANSWER_TIME} s")
        if isinstance(outcomes[0], RpcError):
            raise outcomes[0]
        return outcomes[0]

    def answer(self, response: jsonrpc.Response) -> None:
        if response.id is not None and (settle := self._awaited.get(response.id)):
            settle(response.outcome)

    def stop_asking(self, cause: str) -> None:
        """Fail the questions that wait, and all later ones: no answer can come any more."""
        self._deaf = cause
        for settle in self._awaited.values():
            settle(RpcError(jsonrpc.INTERNAL_ERROR, cause))


class Channel:
    """The way back to the client for one incoming message. Each transport has a subclass."""

    transport: str
    # Cancelling it ends this call alone. A scope costs a tenth of a request, so a transport keeps
    # one for call after call, until it is cancelled.
    scope: trio.CancelScope
    principal: Principal = OPERATOR
    headers: Mapping[str, str] | None = None
    session_id: str | None = None
    running: Running | None = None  # A pipe's calls, in whichever era.
    can_stream = True  # False if the client takes only the reply, or has had it.
    # `dispatcher` sets these, as it learns them.
    revision: Revision | None = None
    session: Session | None = None

    def stream(self) -> Sink:
        """Where messages go that come before the reply."""
        raise NotImplementedError

    def reply(self, message: bytes | None, status: int = 200) -> None:
        """End the exchange. With no message, 202 is for a notification and 200 a cancellation."""
        raise NotImplementedError

    def retry_after(self, seconds: int) -> None:
        """Hear that the reply is a refusal that will pass."""

    def opened(self, session: Session) -> None:
        """Hear that this message began a session."""

    def hang_up(self) -> None:
        """Drop the connection, if this exchange has one of its own."""


class Task(Protocol):
    """What a call that may go on as a task knows of it."""

    detached: bool

    def detach(self) -> None: ...

    async def ask(self, questions: Json) -> Json: ...


@attrs.define(eq=False)
class Call:
    """One request, the same in every revision and on every transport."""

    id: Id | None
    method: str
    params: Json
    channel: Channel
    principal: Principal
    revision: Revision
    capabilities: Json
    client: Json
    session: Session | None
    log_level: str | None
    trace: Callable[[bytes], None] | None = None
    task: Task | None = None
    answers: Json | None = None
    _progress: float = -math.inf

    @property
    def transport(self) -> str:
        return self.channel.transport

    @property
    def meta(self) -> Json:
        return self.params.get("_meta") or {}

    def send(self, message: bytes) -> None:
        if self.trace:
            self.trace(message)
        self.channel.stream().send([message])

    def _heard(self) -> bool:
        return self.channel.can_stream and not (self.task and self.task.detached)

    async def notify(self, method: str, params: Json) -> None:
        """Send a notification that belongs to this call. A slow client holds up only this call."""
        if self._heard():
            await self.channel.stream().writer.drain()
            if self._heard():
                self.send(jsonrpc.request(None, method, params))

    async def progress(
        self, done: float, total: float | None = None, message: str | None = None
    ) -> None:
        """Report progress, if the client asked for it and it has risen."""
        if self.rises(done):
            token = self.meta["progressToken"]
            params = without_none(progressToken=token, progress=done, total=total, message=message)
            await self.notify("notifications/progress", translate.progress(params, self.revision))

    def rises(self, done: object) -> bool:
        """Whether progress to this point is to be reported. If so, it counts as reported."""
        asked = type(self.meta.get("progressToken")) in (str, int)
        if asked and isinstance(done, int | float) and done > self._progress:
            self._progress = done
            return True
        return False

    async def log(self, level: str, data: Any, logger: str | None = None) -> None:
        """Send a log message, if the client asked for that level."""
        if self.log_level and LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.log_level):
            params = without_none(level=level, logger=logger) | {"data": data}
            await self.notify("notifications/message", params)

    def can_ask(self, question: Json) -> bool:
        return input_requests.lacking(question, self.capabilities) is None

    async def ask(self, /, **named: Json) -> Json:
        """The client's answers to questions from `elicit`, `sample` and `roots`, by name.

        With an answer missing, the call ends here and runs again from the top when the answers
        come, so ask before you act. In a task, it waits in place. A name is asked only once.
        """
        answers = self.answers = self.answers or {}
        offered = jsonrpc.expect(self.params, "inputResponses", dict, {})
        for name in named.keys() & offered.keys() - answers.keys():
            answers[name] = input_requests.checked(name, named[name], offered[name])
        if missing := {name: question for name, question in named.items() if name not in answers}:
            self.require_for(missing)
            if not (self.task and self.task.detached):
                raise InputRequired(missing)
            answers |= await self.task.ask(missing)
        return {name: answers[name] for name in named}

    def require_for(self, named: Json) -> None:
        """Raise unless the client declared what these questions need."""
        lacks: Json = {}
        for question in named.values():
            lacks |= input_requests.lacking(question, self.capabilities) or {}
        if lacks:
            raise self._lacks(lacks)

    def takes_tasks(self) -> bool:
        extensions = self.capabilities.get("extensions")
        return type(extensions) is dict and TASKS in extensions

    def require_tasks(self) -> None:
        if not self.takes_tasks():
            raise self._lacks({"extensions": {TASKS: {}}})

    def _lacks(self, capabilities: Json) -> RpcError:
        message = f"The client did not declare a capability: {jsonrpc.dumps(capabilities).decode()}"
        error = RpcError(
            jsonrpc.MISSING_CAPABILITY, message, {"requiredCapabilities": capabilities}
        )
        return translate.error(error, self.method, self.revision)

    def detach(self, *, required: bool = False) -> None:
        """Answer with a task now, and let the rest of the tool be that task.

        For a client without the tasks extension the call just goes on, or if `required`, fails.
        """
        if required:
            self.require_tasks()
        if self.task:
            self.task.detach()

    def hang_up(self) -> None:
        """Drop this call's HTTP stream. A legacy session may resume it; other clients lose it."""
        self.channel.hang_up()


class Handler(Protocol):
    """What answers calls: `server.Server` or `bridge.Bridge`."""

    info: Json  # Its name and version.
    fanout: Fanout

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Hold the handler's own tasks, from before the first call until after the last."""

    def handle(self, call: Call) -> Awaitable[Json]:
        """A result in any revision's shape, `input_required` included. Raises RpcError.

        `initialize` arrives as a `server/discover` that has a session.
        """

    async def notify(self, call: Call) -> None:
        """Take a notification, other than those of the handshake and of cancellation."""

    async def subscribe(self, call: Call, listener: Listener, wanted: Json) -> Json:
        """Subscribe the listener to the part of the filter that it can have, and return that."""

    async def mirrors(self, call: Call) -> Mirrors:
        """The parameters of the tool being called that are mirrored in headers."""

    def session_ended(self, session: Session) -> None: ...

    def busy(self) -> bool:
        """Whether something beside calls should keep an idle server from exiting."""
