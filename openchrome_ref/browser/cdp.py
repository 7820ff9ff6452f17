"""The DevTools protocol, over a pair of pipes or a WebSocket. Knows nothing of tabs or tools."""

import itertools
import json
from collections.abc import Callable
from typing import Protocol

import trio

from ..handler import ToolError
from ..jsonrpc import Json, dumps

READ_SIZE = 1 << 16  # what a pipe holds
MAX_QUEUED = 10_000  # commands that Chrome has not taken yet; past this, it is not listening


class CdpError(ToolError):
    """Chrome refused a command, or what the command was meant for is gone."""


class Link(Protocol):
    """Carries whole messages."""

    async def send(self, messages: list[bytes]) -> None: ...

    async def receive(self) -> list[str]:
        """The messages that the next read completes. Raises EOFError at the end."""


class PipeLink:
    """`--remote-debugging-pipe`: each message ends with a NUL."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self._partial = bytearray()

    async def send(self, messages: list[bytes]) -> None:
        await self._stream.send_all(b"\0".join(messages) + b"\0")

    async def receive(self) -> list[str]:
        data = await self._stream.receive_some(READ_SIZE)
        if not data:
            raise EOFError
        self._partial += data
        if 0 not in data:
            return []
        *messages, self._partial = self._partial.split(b"\0")
        return [message.decode(errors="replace") for message in messages]


class WebSocketLink:
    """`--remote-debugging-port`. wsproto is imported late: only attaching pays for it."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        import wsproto

        self._stream = stream
        self._socket = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self._partial: list[str] = []

    async def open(self, host: str, target: str) -> None:
        from wsproto import events
        from wsproto.connection import ConnectionState

        await self._stream.send_all(self._socket.send(events.Request(host=host, target=target)))
        while self._socket.state is not ConnectionState.OPEN:
            await self.receive()

    async def send(self, messages: list[bytes]) -> None:
        from wsproto.events import TextMessage

        frames = (self._socket.send(TextMessage(message.decode())) for message in messages)
        await self._stream.send_all(b"".join(frames))

    async def receive(self) -> list[str]:
        from wsproto import events

        data = await self._stream.receive_some(READ_SIZE)
        if not data:
            raise EOFError
        self._socket.receive_data(bytes(data))
        messages = []
        for event in self._socket.events():
            if isinstance(event, events.CloseConnection | events.RejectConnection):
                raise EOFError
            if isinstance(event, events.TextMessage):
                self._partial.append(event.data)
                if event.message_finished:
                    messages.append("".join(self._partial))
                    self._partial.clear()
        return messages


class _Reply:
    def __init__(self) -> None:
        self.arrived = trio.Event()
        self.message: Json = {"error": {"message": "it is gone"}}


class Channel:
    """The commands and events of one target: the browser, a tab, or an out-of-process frame.

    `listener` runs in the connection's reader, so it cannot wait and replies never stall.
    """

    def __init__(self, connection: "Connection", session: str | None) -> None:
        self.connection = connection
        self.session = session
        self.listener: Callable[[Channel, str, Json], None] = lambda *_: None
        self.replies: dict[int, _Reply] = {}
        self.closed = False

    def post(self, method: str, /, **params: object) -> int:
        """Send a command without waiting for its reply. Commands keep their order."""
        return self.connection.queue(self.session, method, params)

    async def send(self, method: str, /, **params: object) -> Json:
        """Send a command and return its result. Safe to cancel."""
        reply = _Reply()
        if not self.closed:
            number = self.post(method, **params)
            self.replies[number] = reply
            try:
                await reply.arrived.wait()
            finally:
                del self.replies[number]
        if "error" in reply.message:
            raise CdpError(f"Chrome could not run {method}: {reply.message['error']['message']}")
        result: Json = reply.message["result"]
        return result

    def close(self) -> None:
        self.closed = True
        del self.connection.channels[self.session]
        for reply in self.replies.values():
            reply.arrived.set()


class Connection:
    """Routes the messages of one link to its channels."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._numbers = itertools.count(1)
        self._outgoing: list[bytes] = []
        self._queued = trio.Event()
        self._running = trio.CancelScope()
        self.channels: dict[str | None, Channel] = {}
        self.root = self.channel(None)

    def channel(self, session: str | None) -> Channel:
        self.channels[session] = Channel(self, session)
        return self.channels[session]

    def queue(self, session: str | None, method: str, params: Json) -> int:
        number = next(self._numbers)
        message: Json = {"id": number, "method": method, "params": params}
        if session:
            message["sessionId"] = session
        self._outgoing.append(dumps(message))
        self._queued.set()
        if len(self._outgoing) > MAX_QUEUED:
            self._running.cancel()
        return number

    async def run(self) -> None:
        """Pump messages until the link ends, then fail every command that still waits."""
        try:
            with self._running:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    await self._read()
        except* (EOFError, trio.BrokenResourceError):
            pass
        finally:
            for channel in list(self.channels.values()):
                channel.close()

    async def _write(self) -> None:
        # One task writes, so a cancelled call cannot leave half a message.
        while True:
            await self._queued.wait()
            self._queued = trio.Event()
            messages, self._outgoing = self._outgoing, []
            await self._link.send(messages)

    async def _read(self) -> None:
        while True:
            for text in await self._link.receive():
                self._route(json.loads(text))

    def _route(self, message: Json) -> None:
        channel = self.channels.get(message.get("sessionId"))
        if channel is None:
            return
        if "method" in message:
            method, params = message["method"], message["params"]
            channel.listener(channel, method, params)
            if method == "Target.detachedFromTarget" and params["sessionId"] in self.channels:
                self.channels[params["sessionId"]].close()
        elif reply := channel.replies.get(message.get("id", 0)):
            reply.message = message
            reply.arrived.set()
