"""The links to a URL: Streamable HTTP in every revision, and the HTTP+SSE of 2024-11-05.

A server that only answers POSTs is a Streamable HTTP server with no session and no stream.
"""

import contextlib
import re

import trio

from .. import jsonrpc, mcp_headers
from ..jsonrpc import Json, Request, Response, RpcError
from ..logs import redact
from .http11 import Broken, Fields, Reply, Unreachable
from .sse_parser import SseEvent, SseParser
from .target import MAX_REPLY, Down, Failure, Upstream
from .transport import (
    FIRST_DELAY,
    LONGEST_DELAY,
    MAY_HAVE_RUN,
    TOO_LARGE,
    Hear,
    Link,
    Pipe,
    excerpt,
)

_EVENTS = "text/event-stream"
_GET = (("accept", _EVENTS),)
_POST = (("accept", f"application/json, {_EVENTS}"), ("content-type", "application/json"))
_PASSING = (409, 429, 502, 503, 504)  # 409: the server has not yet seen the last stream end.
_FRUITLESS = 3  # Resumptions in a row that may end at once, with no event.


class Refusal(RpcError):
    """An HTTP error. `status` is the upstream's."""


class _Remote(Link):
    def __init__(self, upstream: Upstream) -> None:
        super().__init__(upstream)
        assert upstream.origin
        self._origin, self._target = upstream.origin, upstream.origin.target
        self._standing: Fields = ()  # What every request carries after a legacy handshake.

    async def _fetch(self, verb: str, fields: Fields, body: bytes = b"") -> Reply:
        """A reply that is a success."""
        try:
            reply = await self._origin.request(verb, self._target, fields + self._standing, body)
            if reply.head.status < 300:
                return reply
            with reply:
                raise await self._refusal(reply)
        except Broken as error:
            raise self._down(error) from None

    def _down(self, error: Broken) -> Failure:
        sent = self.hello and not isinstance(error, Unreachable)
        return self.upstream.failure(f"{error}{MAY_HAVE_RUN if sent else ''}", Down)

    async def _refusal(self, reply: Reply) -> Refusal:
        status, fields, body = reply.head.status, reply.head.headers, b""
        with trio.move_on_after(2), contextlib.suppress(Broken):
            body = await reply.body(1 << 20)
        challenge = fields.get("www-authenticate")
        match self.decode(body) if body else None:
            case [Response(_, RpcError() as error)] if type(error) is RpcError:
                if status not in (401, 403):
                    return Refusal(error.code, redact(error.message), error.data, status)
        what = f"answered HTTP {status}" + (f": {excerpt(body)}" if body else "")
        if status == 401 or challenge:
            what += f"; it asks for {challenge or 'a credential'}"
            what += ". Give one in OPENCHROME_UPSTREAM_TOKEN or --header; there is no OAuth sign-in"
        elif status < 400:
            place = fields.get("location", "").partition("?")[0]
            what += f"; only a 307 or 308 within its origin is followed, and this leads to {place}"
        data = jsonrpc.without_none(status=status, retryAfter=fields.get("retry-after"))
        return Refusal(jsonrpc.INTERNAL_ERROR, self.upstream.failure(what).message, data, status)

    async def send(self, method: str, data: bytes, fields: Fields = ()) -> None:
        self.record("out", method, data)
        await (await self._fetch("POST", _POST + fields, data)).discard()

    async def established(self) -> None:
        self._standing += ((mcp_headers.VERSION, self.revision.name),)
        with contextlib.suppress(Refusal):  # A hand-written server may know no notification.
            await super().established()

    async def _events(self, reply: Reply, parser: SseParser) -> list[SseEvent]:
        try:
            return parser.feed(await reply.read())
        except Broken as error:
            raise self._down(error) from None
        except RpcError:
            raise self.upstream.failure(TOO_LARGE) from None


class Streamable(_Remote):
    name = "Streamable HTTP"

    async def exchange(self, id: int, method: str, data: bytes, fields: Fields, hear: Hear) -> Json:
        self.record("out", method, data)
        reply = await self._fetch("POST", _POST + fields, data)
        if method == "initialize":
            self.session = reply.head.headers.get(mcp_headers.SESSION)
            self._standing = ((mcp_headers.SESSION, self.session),) if self.session else ()
        if reply.head.kind == _EVENTS:
            outcome = await self._streamed(reply, id, method, hear)
        else:
            outcome = await self._plain(reply, id, method, hear)
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    def _sort(self, data: bytes, id: int, method: str | None, hear: Hear) -> Json | RpcError | None:
        """The request's outcome, if that is among these messages."""
        for message in self.decode(data, method):
            if isinstance(message, Request):
                self.deliver(hear, message)
            elif message.id == id or message.id is None:
                return message.outcome
        return None

    async def _plain(self, reply: Reply, id: int, method: str, hear: Hear) -> Json | RpcError:
        with reply:
            try:
                body = await reply.body(MAX_REPLY)
            except Broken as error:
                return self._down(error)
        if len(body) > MAX_REPLY:
            return self.upstream.failure(TOO_LARGE)
        if body and (outcome := self._sort(body, id, method, hear)) is not None:
            return outcome
        return self.upstream.failure(f"answered HTTP {reply.head.status} without a response")

    async def _streamed(self, reply: Reply, id: int, method: str, hear: Hear) -> Json | RpcError:
        """2025-11-25, Transports, Resumability and Redelivery."""
        last_id, retry, fruitless = None, 0.5, 0
        while True:
            parser, began = SseParser(MAX_REPLY), trio.current_time()
            ended = self.upstream.failure(f"ended its stream without a response{MAY_HAVE_RUN}")
            with contextlib.ExitStack() as stack:
                stack.enter_context(reply)
                try:
                    while not reply.done:
                        for event in await self._events(reply, parser):
                            if not event.data.strip() or event.kind != "message":
                                continue
                            if (outcome := self._sort(event.data, id, method, hear)) is not None:
                                if not (reply.done or self.closed):
                                    stack.pop_all()
                                    self.spawn(reply.discard)
                                return outcome
                except Down as error:
                    ended = error
            idle = parser.last_id in (None, last_id) and trio.current_time() - began < 1
            fruitless = fruitless + 1 if idle else 0
            last_id, retry = parser.last_id or last_id, parser.retry or retry
            if self.revision.stateless or not _after(last_id) or fruitless > _FRUITLESS:
                return ended
            await trio.sleep(retry)
            try:
                reply = await self._fetch("GET", _GET + _after(last_id))
            except RpcError:  # Whatever refuses this does not refuse the request, which began.
                return ended

    async def established(self) -> None:
        await super().established()
        self.spawn(self._stand, opened := trio.Event())
        with trio.move_on_after(1):  # Some servers hold a stream's head until its first event.
            await opened.wait()

    async def _stand(self, opened: trio.Event) -> None:
        """Keep the session's own stream open, if the upstream has one."""
        last_id, delay, missed = None, FIRST_DELAY, False
        while True:
            parser, began = SseParser(MAX_REPLY), trio.current_time()
            try:
                with await self._fetch("GET", _GET + _after(last_id)) as reply:
                    if reply.head.kind != _EVENTS:
                        break
                    if missed:
                        self.on_gap()
                    self.mends, missed = bool(self.session), False
                    opened.set()
                    while not reply.done:
                        for event in await self._events(reply, parser):
                            if event.data.strip() and event.kind == "message":
                                self._sort(event.data, 0, None, self.hear)
            except RpcError as error:
                if isinstance(error, Refusal) and error.status not in _PASSING:
                    if last_id:  # It may have forgotten only the event.
                        last_id, missed = None, True
                        continue
                    if opened.is_set() and error.status in (400, 404, 405):
                        return self.close()
                    break
                missed = True
            opened.set()
            last_id = parser.last_id or last_id
            lasted = trio.current_time() - began > LONGEST_DELAY
            delay = FIRST_DELAY if lasted else min(delay * 2, LONGEST_DELAY)
            await trio.sleep(parser.retry or delay)
        self.pushes = self.mends = False
        opened.set()

    async def _finish(self) -> None:
        if self.session:
            with trio.move_on_after(1), contextlib.suppress(RpcError):
                await (await self._fetch("DELETE", ())).discard()


def _after(last_id: str | None) -> Fields:
    fits = last_id and re.fullmatch(r"[!-~]+( [!-~]+)*", last_id)
    return (("last-event-id", last_id),) if last_id and fits else ()


class OldSse(_Remote, Pipe):
    """2024-11-05, Transports, HTTP with SSE."""

    name = "HTTP+SSE"

    async def _open(self) -> None:
        reply, parser = await self._fetch("GET", _GET), SseParser(MAX_REPLY)
        events: list[SseEvent] = []
        with contextlib.ExitStack() as stack:
            stack.enter_context(reply)
            with trio.move_on_after(5):
                while reply.head.kind == _EVENTS and not (events or reply.done):
                    events = await self._events(reply, parser)
            if not events or events[0].kind != "endpoint":
                raise self.upstream.failure("names no HTTP+SSE endpoint")
            endpoint = events[0].data.decode(errors="replace").strip()
            if not (target := self._origin.resolve(self._target, endpoint)):
                raise self.upstream.failure("names an HTTP+SSE endpoint at another origin", Down)
            self._target = target
            stack.pop_all()
        self.spawn(self._read, reply, parser)

    async def _read(self, reply: Reply, parser: SseParser) -> None:
        with reply, contextlib.suppress(RpcError):
            while not reply.done:
                for event in await self._events(reply, parser):
                    if event.data.strip() and event.kind == "message":
                        self._take(event.data)
        self._end("ended its stream")
