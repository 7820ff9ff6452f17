"""The client's Streamable HTTP transport, in every revision.

A server that only answers POSTs counts as one that has no session and no GET stream.
"""

import contextlib
import re

import trio

from .. import mcp_headers
from ..concurrency import Backoff
from ..heads import Headers
from ..jsonrpc import Json, Request, RpcError
from .errors import (
    MAY_HAVE_RUN,
    ClientError,
    ErrorResponse,
    HttpRefusal,
    UpstreamDown,
    UpstreamFailure,
)
from .http11 import HttpFailure, HttpResponse
from .remote import EVENT_STREAM, GET_HEADERS, POST_HEADERS, RemoteTransport
from .sse_parser import SseParser
from .transport import MAX_RESPONSE, TOO_LARGE, OnMessage, deliver

# The statuses after which the GET stream is tried again. With 409, the server has not yet noticed
# that the previous stream ended.
_TEMPORARY_STATUSES = (409, 429, 502, 503, 504)
_MAX_EMPTY_RESUMPTIONS = 3  # In a row, each ending at once and with no event.
_RESUMPTION_DELAY = 0.5  # Seconds, unless the stream gave a `retry`.


class StreamableHttpTransport(RemoteTransport):
    """A POST for each message. A legacy session also has a GET stream."""

    name = "Streamable HTTP"

    async def _open(self) -> None:
        """Nothing is opened before the first request."""

    async def _clean_up(self) -> None:
        if self.session_id:
            with trio.move_on_after(1), contextlib.suppress(ClientError):
                response = await self._fetch("DELETE", ())
                await response.discard()

    # Requests

    async def request(
        self, id: int, method: str, data: bytes, headers: Headers, on_message: OnMessage
    ) -> Json:
        self._record("out", method, data)
        response = await self._fetch("POST", POST_HEADERS + headers, data)
        if method == "initialize" and (session := response.head.headers.get(mcp_headers.SESSION)):
            self.session_id = session
            self._session_headers = ((mcp_headers.SESSION, session),)
        if response.head.media_type == EVENT_STREAM:
            outcome = await self._read_with_resumption(response, id, method, on_message)
        else:
            outcome = await self._read_json(response, id, method, on_message)
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    def _receive(
        self, data: bytes, id: int | None, method: str | None, on_message: OnMessage
    ) -> Json | RpcError | None:
        """Deliver the messages in `data`. Return the request's outcome, if it is among them."""
        for message in self._decode(data, method):
            if isinstance(message, Request):
                deliver(on_message, message)
            elif message.id == id or message.id is None:
                return message.outcome
        return None

    async def _read_json(
        self, response: HttpResponse, id: int, method: str, on_message: OnMessage
    ) -> Json | RpcError:
        with response:
            try:
                body = await response.body(MAX_RESPONSE)
            except HttpFailure as error:
                return self._down(error)
        if len(body) > MAX_RESPONSE:
            return self.upstream.failure(TOO_LARGE)
        if body and (outcome := self._receive(body, id, method, on_message)) is not None:
            return outcome
        return self.upstream.failure(f"answered HTTP {response.head.status} without a response")

    async def _read_with_resumption(
        self, response: HttpResponse, id: int, method: str, on_message: OnMessage
    ) -> Json | RpcError:
        """Read a request's event stream (2025-11-25, Transports, Resumability and Redelivery)."""
        last_id, delay, empty_resumptions = None, _RESUMPTION_DELAY, 0
        while True:
            parser, began = SseParser(MAX_RESPONSE), trio.current_time()
            try:
                outcome = await self._read_stream(response, parser, id, method, on_message)
                if outcome is not None:
                    return outcome
                failure = self.upstream.failure(
                    f"ended its stream without a response{MAY_HAVE_RUN}"
                )
            except UpstreamDown as error:
                failure = error
            was_empty = parser.last_id in (None, last_id) and trio.current_time() - began < 1
            empty_resumptions = empty_resumptions + 1 if was_empty else 0
            last_id = parser.last_id or last_id
            delay = parser.retry or delay
            can_resume = self.revision.legacy and _resume_after(last_id)
            if not can_resume or empty_resumptions > _MAX_EMPTY_RESUMPTIONS:
                return failure
            await trio.sleep(delay)
            try:
                response = await self._fetch("GET", GET_HEADERS + _resume_after(last_id))
            except ClientError:  # This error is not the request's, which may have run.
                return failure

    async def _read_stream(
        self, response: HttpResponse, parser: SseParser, id: int, method: str, on_message: OnMessage
    ) -> Json | RpcError | None:
        """Return the request's outcome, or None if the stream ends without one."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(response)
            while not response.done:
                for data in await self._read_messages(response, parser):
                    if (outcome := self._receive(data, id, method, on_message)) is None:
                        continue
                    if not (response.done or self.closed):
                        stack.pop_all()  # Another task waits for the end, to keep the connection.
                        self.spawn(response.discard)
                    return outcome
        return None

    # The GET stream of a legacy session

    async def _send_initialized(self) -> None:
        await super()._send_initialized()
        attempted = trio.Event()
        self.spawn(self._keep_get_stream, attempted)
        with trio.move_on_after(1):  # Some servers send a stream's head only with its first event.
            await attempted.wait()

    async def _keep_get_stream(self, attempted: trio.Event) -> None:
        """Open the stream again whenever it ends. Set `attempted` after the first attempt."""
        backoff, last_id, has_gap = Backoff(), None, False
        while True:
            parser = SseParser(MAX_RESPONSE)
            try:
                with await self._fetch("GET", GET_HEADERS + _resume_after(last_id)) as response:
                    if response.head.media_type != EVENT_STREAM:
                        break
                    if has_gap:
                        self._on_gap()
                    has_gap = False
                    self.reconnects_itself = bool(self.session_id)
                    attempted.set()
                    while not response.done:
                        for data in await self._read_messages(response, parser):
                            self._receive(data, None, None, self._on_message)
            except UpstreamFailure:
                has_gap = True
            except (ErrorResponse, HttpRefusal) as error:
                has_gap = True
                if error.http_status not in _TEMPORARY_STATUSES:
                    if last_id:  # The server may have forgotten the event, but not the session.
                        last_id = None
                        continue
                    if attempted.is_set() and error.http_status in (400, 404, 405):
                        return self.close()  # The session is gone.
                    break
            attempted.set()
            last_id = parser.last_id or last_id
            await backoff.sleep(parser.retry)
        self.can_push = self.reconnects_itself = False
        attempted.set()


def _resume_after(last_id: str | None) -> Headers:
    """Return the `Last-Event-ID` header, unless there is no id that a header can carry."""
    if last_id and re.fullmatch(r"[!-~]+( [!-~]+)*", last_id):
        return (("last-event-id", last_id),)
    return ()
