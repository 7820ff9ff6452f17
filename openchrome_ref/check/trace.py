"""`--trace`: a file with every message that was received or sent."""

import contextlib
import datetime
import errno
import functools
import os
import select
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..handler import Envelope, MessageStream, Responder
from ..jsonrpc import RpcError, dumps, loads
from ..logs import log, redact
from ..revisions import Revision
from ..settings import UsageError
from ..writer import Backpressure

STALL_TIME = 2  # Seconds. A pipe that takes nothing for this long is no longer written to.


class TraceFile:
    """Implements `handler.Trace`: each message is a line of JSON. No header is recorded."""

    def __init__(self, path: str) -> None:
        self._fd: int | None = None
        try:
            self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            self._is_file = os.path.isfile(path)
            if self._is_file:
                os.fchmod(self._fd, 0o600)
                if _has_torn_line(path):
                    os.write(self._fd, b"\n")
        except OSError as error:
            self.close()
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
        """Append a message. `method` names the request that it belongs to, if there is one."""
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
        unwritten = memoryview(dumps(_redact_strings(line | content)) + b"\n")
        write = os.write if self._is_file else _write_unless_stalled
        try:
            while unwritten:  # A full disk takes a part of the line, and fails on the rest.
                unwritten = unwritten[write(self._fd, unwritten) :]
        except OSError as error:
            log.error("the trace ends here: %s", error.strerror)
            self.close()

    def watch(
        self, value: Any, envelope: Envelope, responder: Responder, revision: Revision
    ) -> Responder:
        """Record an incoming value or unreadable bytes. Return a responder that records too."""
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
            with contextlib.suppress(OSError):  # A network disk repeats a write's error here.
                os.close(self._fd)
        self._fd = None


def _write_unless_stalled(fd: int, data: memoryview) -> int:
    """Write as much to a pipe or a terminal as is certain not to block."""
    poll = select.poll()
    poll.register(fd, select.POLLOUT)
    if not poll.poll(STALL_TIME * 1000):
        raise OSError(errno.ETIMEDOUT, "nobody reads it")
    return os.write(fd, data[: select.PIPE_BUF])


def _has_torn_line(path: str) -> bool:
    """Whether an earlier run stopped in the middle of a line, as it does on a full disk."""
    with open(path, "rb", buffering=0) as file:
        file.seek(max(os.path.getsize(path) - 1, 0))
        if file.read(1) in (b"", b"\n"):
            return False
        time.sleep(0.1)  # Another server that shares the file may still be writing that line.
        return not file.read(1)


def _redact_strings(value: Any) -> Any:
    """Redact each string by itself, so that the line stays valid JSON."""
    if type(value) is dict:
        if type(value.get("password")) is str:  # Such as the argument of `http_auth`.
            value = value | {"password": "[hidden]"}
        return {redact(name): _redact_strings(member) for name, member in value.items()}
    if type(value) is list:
        return [_redact_strings(item) for item in value]
    return redact(value) if type(value) is str else value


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
