"""Streamable HTTP: POST, GET and DELETE on the MCP endpoint, for a caller that `daemon` let in."""

import functools
from typing import NamedTuple

from . import heads, jsonrpc, limits, mcp_headers, sse
from .dispatch import Dispatcher
from .handler import Channel, Principal, Session
from .heads import HttpError
from .http11 import JSON, Connection
from .jsonrpc import MAX_MESSAGE, RpcError
from .metrics import Metrics
from .revisions import REVISIONS
from .settings import Settings
from .streams import Memory, Stream
from .subscriptions import Listener

TENANT_UPLOADS = 1024 * 1024 * 1024  # Bytes of bodies that one tenant may be sending at once.


class Accept(NamedTuple):
    json: bool
    sse: bool
    names_sse: bool  # Not only through a wildcard, as curl does.


@functools.lru_cache(64)
def read_accept(value: str) -> Accept:
    kinds = {}
    for entry in value.lower().replace(" ", "").split(","):
        kind, *parameters = entry.split(";")
        kinds[kind] = not any(p.startswith("q=0") and not p[2:].strip("0.") for p in parameters)
    anything = kinds.get("*/*", not value)
    json = kinds.get("application/json", kinds.get("application/*", anything))
    events = kinds.get("text/event-stream", kinds.get("text/*", anything))
    return Accept(json or not events, events, events and "text/event-stream" in kinds)


class Endpoint:
    def __init__(self, dispatcher: Dispatcher, settings: Settings, metrics: Metrics) -> None:
        self.memory = Memory(settings.sse_keepalive)
        self.keepalive = settings.sse_keepalive
        self.metrics = metrics
        self._dispatcher = dispatcher
        self._uploads = limits.Quota("bytes being uploaded", TENANT_UPLOADS)
        self._listening: dict[Listener, list[Stream]] = {}  # Each listener's GETs, newest last.

    async def post(self, connection: Connection, principal: Principal) -> None:
        exchange = Exchange(self, connection, principal)
        if (body := connection.buffered_body()) is None:
            try:
                body = await self._upload(connection, principal.tenant)
            except RpcError as error:
                self._dispatcher.refuse(error, exchange)
                return
        connection.attend(exchange)
        answering = self._dispatcher.receive(body, exchange)
        del body  # A call may last for days.
        try:
            await answering
        finally:
            exchange.close()

    async def _upload(self, connection: Connection, tenant: str) -> bytes:
        size = min(connection.head.length or MAX_MESSAGE, MAX_MESSAGE)
        self._uploads.take(tenant, size)
        try:
            if (body := await connection.receive_body(MAX_MESSAGE)) is None:
                raise jsonrpc.too_large()
            return body
        finally:
            self._uploads.give(tenant, size)

    def _join(self, connection: Connection, principal: Principal) -> "Exchange | None":
        """The exchange of a GET or a DELETE, which only the legacy revisions have."""
        named = connection.head.headers.get(mcp_headers.VERSION)
        if not self._dispatcher.legacy or (
            named in self._dispatcher.served and REVISIONS[named].stateless
        ):
            why = "this revision has only POST; subscriptions/listen gives notifications"
            raise HttpError(
                405, "Method not allowed", why, heads.render({"Allow": "POST, OPTIONS"})
            )
        exchange = Exchange(self, connection, principal)
        try:
            self._dispatcher.join(exchange, named)
        except RpcError as error:
            self._dispatcher.refuse(error, exchange)
            return None
        return exchange

    async def delete(self, connection: Connection, principal: Principal) -> None:
        if exchange := self._join(connection, principal):
            if not exchange.session:
                raise HttpError(400, "Bad request", "Mcp-Session-Id is missing")
            exchange.session.end()
            connection.reply(200, JSON, jsonrpc.dumps({"status": "session terminated"}))

    async def get(self, connection: Connection, principal: Principal) -> None:
        if not (exchange := self._join(connection, principal)):
            return
        try:
            self._dispatcher.refuse_if_draining()
            self._dispatcher.streams.take(principal.tenant)
            try:
                connection.attend(exchange)
                if exchange.session:
                    await self._get_in_session(connection, exchange.session)
                else:
                    await self._get_broadcasts(connection, exchange)
            finally:
                self._dispatcher.streams.give(principal.tenant)
        except RpcError as error:
            self._dispatcher.refuse(error, exchange)

    async def _get_broadcasts(self, connection: Connection, exchange: "Exchange") -> None:
        listener, stream = Listener(exchange.principal.tenant), Stream(self.keepalive)
        try:
            await self._dispatcher.follow_lists(exchange, listener)
            stream.attach(connection)
            await self._listen(connection, listener, stream)
        finally:
            listener.close()

    async def _get_in_session(self, connection: Connection, session: Session) -> None:
        if event_id := connection.head.headers.get("last-event-id"):
            stream, place = self.memory.find(session, event_id)
        else:
            stream, place = self.memory.open(session, for_call=False), 0
        if stream.finished and place == stream.count:
            connection.reply(204)  # How SSE says that there will be no more.
            return
        stream.resume(connection, place)
        session.on_end.append(end := functools.partial(Stream.finish, stream))
        try:
            if stream.number % 2:
                await stream.released()
            else:
                await self._listen(connection, session.listener, stream)
        finally:
            session.on_end.remove(end)
            stream.forget(connection)
            if not (stream.number % 2 or stream.connection):
                self.memory.shelve(stream)

    async def _listen(self, connection: Connection, listener: Listener, stream: Stream) -> None:
        """Carry a listener's events. Each goes on one stream: the newest that is open."""
        connection.chunk(sse.KEEPALIVE)
        streams = self._listening.setdefault(listener, [])
        streams.append(stream)
        listener.attach(stream)
        try:
            await stream.released()
        finally:
            streams.remove(stream)
            listener.attach(streams[-1] if streams else None)
            if not streams:
                del self._listening[listener]

    def drain(self) -> None:
        """Let go of the notification streams. Their clients are told to come back."""
        for streams in self._listening.values():
            for stream in streams:
                stream.release()


class Exchange(Channel):
    """One request. Its reply is JSON, unless something has to be sent before it."""

    transport = "http"
    _stream: Stream | None = None
    _new: Session | None = None

    def __init__(self, endpoint: Endpoint, connection: Connection, principal: Principal) -> None:
        self._endpoint, self._connection, self.principal = endpoint, connection, principal
        self.scope = connection.scope
        self.headers = fields = connection.head.headers
        self.session_id = fields.get(mcp_headers.SESSION) or None
        self._accept = read_accept(fields.get("accept", ""))
        self.can_stream = self._accept.sse

    def stream(self) -> Stream:
        if not self._stream:
            self._name_new_session()
            if self.session:
                self._stream = resumable = self._endpoint.memory.open(self.session, for_call=True)
                resumable.attach(self._connection)
                resumable.prime()
            else:
                self._stream = Stream(self._endpoint.keepalive)
                self._stream.attach(self._connection)
        return self._stream

    def reply(self, message: bytes | None, status: int = 200) -> None:
        self.can_stream = False
        if self._stream is None and (status != 200 or (message and self._accept.json)):
            self._name_new_session()
            self._connection.reply(status, JSON if message else b"", message or b"")
            if status >= 400:
                self._endpoint.metrics.http_refusals.add(str(status))
        elif message:
            self.stream().send([message])
        elif self._stream is None and not self._accept.sse:
            self._connection.reply(204)
        else:  # A cancelled call gets no response: its stream just ends.
            self.session = None
            self.stream()

    def close(self) -> None:
        if self._stream:
            self._stream.finish()

    def retry_after(self, seconds: int) -> None:
        self._connection.extra += heads.render({"Retry-After": str(seconds)})

    def opened(self, session: Session) -> None:
        self._new = session

    def _name_new_session(self) -> None:
        if self._new and not self._new.ended:
            self._connection.extra += heads.render({"Mcp-Session-Id": self._new.id})

    def hang_up(self) -> None:
        self.stream().release()
        if not self.session:
            self._connection.abort()

    def slow(self) -> None:
        if self.session and self.can_stream and self._accept.names_sse:
            self.stream()  # So that the client has an event id, should the connection break.

    def outlives_client(self) -> bool:
        """In the legacy revisions, a disconnect is not a cancellation."""
        return bool(
            self.revision and self.revision.legacy and self._connection.head.method == "POST"
        )
