"""`--trace`: a file with every message that was received or sent."""

import datetime
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from ..handler import Envelope, MessageStream, Responder
from ..jsonrpc import RpcError, dumps, loads
from ..logs import log, redact
from ..revisions import Revision
from ..settings import UsageError
from ..writer import Backpressure


class TraceFile:
    """Implements `handler.Trace`: each message is a line of JSON. No header is recorded."""

    def __init__(self, path: str) -> None:
        try:
            self._fd: int | None = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            if os.path.isfile(path):
                os.fchmod(self._fd, 0o600)
        except OSError as error:
            raise UsageError(f"cannot write the trace {path}: {error.strerror}") from None

    def record(
        self,
        direction: str,
        transport: str,
        revision: Revision,
        method: str | None,
        data: bytes,
        face: str = "host",
    ) -> None:
        """`method` is that of the request that this message belongs to, where there is one."""
        if self._fd is None:
            return
        try:
            content = {"message": loads(data)}
        except RpcError:
            content = {"unparsed": data.decode(errors="replace")}
        line = {
            "time": datetime.datetime.now(datetime.UTC).isoformat(),
            "face": face,
            "direction": direction,
            "transport": transport,
            "revision": revision.name,
            "method": method,
        }
        try:
            os.write(self._fd, redact(dumps(line | content).decode()).encode() + b"\n")
        except OSError as error:
            log.error("the trace ends here: %s", error.strerror)
            self.close()

    def watch(
        self, value: Any, envelope: Envelope, responder: Responder, revision: Revision
    ) -> Responder:
        """Record an incoming value or unreadable bytes. The result records what answers it."""
        method = value.get("method") if type(value) is dict else None
        method = method if type(method) is str else None
        if data := value if type(value) is bytes else dumps(value):
            self.record("in", envelope.transport, revision, method, data)
        record = functools.partial(self.record, "out", envelope.transport, revision)
        return _TracedResponder(responder, record, method)

    def watch_stream(
        self, stream: MessageStream, transport: str, revision: Revision
    ) -> MessageStream:
        return _TracedStream(stream, functools.partial(self.record, "out", transport, revision))

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None


class _TracedStream:
    """A `MessageStream` that records what passes through it."""

    def __init__(self, stream: MessageStream, record: Callable[[str | None, bytes], None]) -> None:
        self._stream, self._record = stream, record

    @property
    def backpressure(self) -> Backpressure:
        return self._stream.backpressure

    def send(self, messages: Sequence[bytes]) -> None:
        for message in messages:
            self._record(None, message)
        self._stream.send(messages)


class _TracedResponder:
    """A `Responder` that records what passes through it, under its request's method."""

    def __init__(
        self, responder: Responder, record: Callable[[str | None, bytes], None], method: str | None
    ) -> None:
        self._responder, self._record, self._method = responder, record, method
        self._replied = False
        shared = responder.shared_stream
        self.shared_stream = _TracedStream(shared, record) if shared else None

    @property
    def backpressure(self) -> Backpressure:
        return self._responder.backpressure

    @property
    def can_stream(self) -> bool:
        return self._responder.can_stream

    def send(self, messages: Sequence[bytes]) -> None:
        for message in () if self._replied else messages:
            self._record(self._method, message)
        self._responder.send(messages)

    def reply(self, message: bytes | None, *, status: int = 200, retry_after: int = 0) -> None:
        if message and not self._replied:
            self._record(self._method, message)
        self._replied = True
        self._responder.reply(message, status=status, retry_after=retry_after)

    def cancel(self) -> None:
        self._responder.cancel()

    def hang_up(self) -> None:
        self._responder.hang_up()
