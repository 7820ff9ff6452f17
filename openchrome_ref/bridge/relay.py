"""The way back to a host: the upstream's notifications and questions, in the host's revision."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable

import trio

from .. import input_requests, jsonrpc, translate
from ..client.connection import Caller
from ..client.target import INFO
from ..events import Event
from ..handler import LOG_LEVELS, Call
from ..jsonrpc import Json, Request, RpcError
from ..logs import log
from .host import HostSession

# The methods that may end in `input_required`, and the capability behind each question.
ASKING = ("tools/call", "prompts/get", "resources/read")
QUESTIONS = ("elicitation/create", "sampling/createMessage", "roots/list")
_ASKABLE = frozenset(method.partition("/")[0] for method in QUESTIONS)
MAX_BEHIND = 16 * 1024 * 1024  # Bytes that may wait for a host before it misses notifications.
_GATHER = 0.05  # Seconds for questions that were sent together to arrive.


class Relay(Caller):
    """Stands for a host's call, or with no call, for its session."""

    def __init__(self, call: Call | None, session: HostSession | None) -> None:
        host = call or session
        assert host
        named = type(host.client.get("name")) is type(host.client.get("version")) is str
        super().__init__(host.capabilities, host.client if named else INFO)
        self.call, self._session, self._host = call, session, host
        self.log_level = call.log_level if call else None
        asking = call and call.method in ASKING and not _ASKABLE.isdisjoint(call.capabilities)
        self.may_ask = bool(session or asking)

    def hear(self, method: str, params: Json) -> None:
        call, session, host = self.call, self._session, self.call or self._host
        if method == "notifications/progress":
            if not call or not call.advance_progress(params.get("progress")):
                return
            token = {"progressToken": call.meta["progressToken"]}
            params = translate.progress(params | token, call.revision)
        elif method == "notifications/message":
            least = (session or host).log_level
            if not least or params.get("level") not in LOG_LEVELS[LOG_LEVELS.index(least) :]:
                return
        elif method == "notifications/tasks/status" or (
            method == "notifications/elicitation/complete"
            and not (host.revision.legacy and host.revision.rich_input)
        ):
            return
        if call and call.responder.can_stream:
            # Waiting for a slow host would hold up the other calls on the upstream's pipe.
            if call.responder.backpressure.queued < MAX_BEHIND:
                call.responder.send([jsonrpc.notification(method, params)])
        elif session and method != "notifications/progress":
            session.announce(Event.of(method, params))

    def _shaped(self, question: Request) -> Json:
        """The question in the host's revision, if the host said that it can answer."""
        value = {"method": question.method, "params": question.params}
        if question.method not in QUESTIONS:
            return value
        if lacks := input_requests.missing_capabilities([value], self._host.capabilities):
            raise jsonrpc.not_found(
                question.method, f": the host lacks {jsonrpc.dumps(lacks).decode()}"
            )
        try:
            return translate.input_request(value, self._host.revision)
        except (LookupError, TypeError, AttributeError):
            raise RpcError(jsonrpc.INVALID_PARAMS, f"Invalid params of {question.method}") from None

    async def ask(self, question: Request) -> Json:
        if not (session := self._session):
            return await super().ask(question)
        params = self._shaped(question)["params"]
        with trio.move_on_after(5):  # Our handshake with the upstream ends before the host's.
            if not self.call:
                await session.initialized.wait()
        return await session.request(question.method, params, self.call)


class Held(Relay):
    """An upstream call that stays open while a stateless host goes for the answers."""

    def __init__(self, call: Call) -> None:
        super().__init__(call, None)
        self.scope = trio.CancelScope()
        self.rounds = 0
        self._outcome: Json | RpcError | None = None
        self._open: Json = {}
        self._answers: Json = {}
        self._offered = jsonrpc.expect(call.params, "inputResponses", dict, {})
        self._numbers = itertools.count(1)
        self._news = trio.lowlevel.ParkingLot()

    async def run(self, work: Callable[[], Awaitable[Json]]) -> None:
        """Do the work, and keep its outcome until the host has it or `scope` runs out."""
        with self.scope:
            try:
                self._outcome = await work()
            except RpcError as error:
                self._outcome = error
            except Exception:
                log.exception("a held call failed")
                self._outcome = RpcError(jsonrpc.INTERNAL_ERROR, "Internal error")
            self._news.unpark_all()
            await trio.sleep_forever()
        self._news.unpark_all()

    async def ask(self, question: Request) -> Json:
        if question.method not in QUESTIONS or not self.may_ask:
            raise jsonrpc.not_found(question.method, ": the host cannot be asked this")
        shaped, name = self._shaped(question), translate.key_of(question.params)
        if name is None or name in self._open:
            name = f"{question.method.partition('/')[0]}-{next(self._numbers)}"
        if name in self._offered:  # A host that knows the question may answer it in advance.
            with contextlib.suppress(RpcError):
                return input_requests.checked_answer(name, shaped, self._offered.pop(name))
        self._open[name] = shaped
        self._news.unpark_all()
        try:
            while name not in self._answers:
                if self.scope.cancel_called:
                    raise RpcError(jsonrpc.TIMED_OUT, "The host did not answer")
                await self._news.park()
        finally:
            self._open.pop(name, None)
        answer: Json = self._answers.pop(name)
        return answer

    def resume(self, call: Call) -> None:
        """Take the host's retry. What it leaves unanswered is asked again."""
        offered = jsonrpc.expect(call.params, "inputResponses", dict, {})
        names = offered.keys() & self._open.keys()
        self._answers |= {
            n: input_requests.checked_answer(n, self._open[n], offered[n]) for n in names
        }
        self._open = translate.without(self._open, *names)
        self.call = call
        self._news.unpark_all()

    async def wait(self) -> Json:
        """The call's result, or the questions that stand in its way."""
        try:
            while self._outcome is None:
                if not self._open:
                    await self._news.park()
                    continue
                await trio.sleep(_GATHER)
                if self._open and self._outcome is None:
                    return {"resultType": "input_required", "inputRequests": dict(self._open)}
        except trio.Cancelled:
            self.scope.cancel()
            raise
        finally:
            self.call = None
        self.scope.cancel()
        if isinstance(self._outcome, RpcError):
            raise self._outcome
        return self._outcome
