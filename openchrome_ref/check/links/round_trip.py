"""One thing that was sent to a server, what came back, and what a probe expects of that."""

from collections.abc import Mapping
from typing import Any

import attrs
import trio

from ...jsonrpc import MISSING_CAPABILITY, Json
from ..conversation import part
from ..findings import excerpt, quoted

HeaderChanges = Mapping[str, str | None]  # None leaves a header out.

_KEPT_BYTES = 1 << 16


@attrs.define(eq=False)
class Violation(Exception):
    """A probe's rule is broken."""

    complaint: str
    trip: "RoundTrip | None" = None


class Unchecked(Exception):
    """A probe could not be made. The text says what was not checked, and why."""


@attrs.define(eq=False)
class RoundTrip:
    """A message, or an HTTP request without one, and its answer as far as it has come."""

    data: bytes
    value: Any = None  # What `data` encodes, unless it is malformed on purpose.
    verb: str = "POST"
    headers: HeaderChanges = attrs.Factory(dict)
    is_provocation: bool = False  # It breaks a rule, so a refusal of any form is no fault.
    began: float = attrs.Factory(trio.current_time)
    seconds: float | None = None  # Until the response.
    response: Json | None = None
    notifications: list[Json] = attrs.Factory(list)
    last_data: bytes = b""
    status: int | None = None
    response_headers: Mapping[str, str] = attrs.Factory(dict)
    media_type: str = ""
    is_delivered: bool = False  # What is sent next cannot overtake it.
    has_ended: bool = False  # Its HTTP response is over.
    failure: str | None = None  # What the server did to its HTTP connection.
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)  # Closes that connection.

    @property
    def id(self) -> Any:
        return part(self.value).get("id")

    @property
    def name(self) -> str:
        """How a finding speaks of what was sent."""
        method, subject = part(self.value).get("method"), part(self.value, "params").get("name")
        if type(method) is not str:
            return "a malformed message" if self.data else f"a {self.verb}"
        return f"{method} of {quoted(subject)}" if subject else method

    @property
    def result(self) -> Json:
        return part(self.response, "result")

    @property
    def error(self) -> Json:
        return part(self.response, "error")

    @property
    def succeeded(self) -> bool:
        return self.response is not None and "result" in self.response and not self.error

    @property
    def outcome(self) -> str:
        """What came back, in a few words."""
        status = "" if self.status in (None, 200) else f"HTTP {self.status}"
        if self.error:
            return " and ".join(filter(None, [status, f"the error {quoted(self.code)}"]))
        if self.succeeded:
            return "a result with isError" if self.result.get("isError") else "a result"
        return f"HTTP {self.status}" if self.status else "no response"

    @property
    def code(self) -> Any:
        return self.error.get("code")

    @property
    def needs_capability(self) -> bool:
        """Whether the checker was refused for declaring none. Legacy servers say so in words."""
        return self.code == MISSING_CAPABILITY or "capabilit" in str(self.error).lower()

    def keep(self, data: bytes) -> None:
        self.last_data = data[:_KEPT_BYTES]

    def settle(self, response: Json, data: bytes) -> None:
        if self.response is None:
            self.response, self.seconds = response, trio.current_time() - self.began
            self.keep(data)

    def describe_sent(self) -> str:
        changes = [
            f"[no {name.title()}]" if value is None else f"[{name.title()}: {value}]"
            for name, value in self.headers.items()
        ]
        verb = [] if self.data else [self.verb]
        return " ".join([*verb, *changes, excerpt(self.data)]).strip()

    def describe_received(self) -> str:
        head = f"HTTP {self.status} {self.media_type}".strip() if self.status else ""
        return f"{head} {excerpt(self.last_data)}".strip() or "nothing"

    # What probes expect. `subject` says what was special about the request.

    def expect(self, condition: object, complaint: str) -> None:
        if not condition:
            raise Violation(complaint, self)

    def expect_result(self, subject: str = "") -> None:
        self.expect(self.succeeded, f"{subject or self.name} got {self.outcome}")

    def expect_error(self, subject: str, *codes: int) -> None:
        """With no code given, any error will do."""
        is_right = self.code in codes if codes else self.error
        self.expect(is_right, f"{subject} got {self.outcome}")

    def expect_status(self, subject: str, *statuses: int) -> None:
        """Over stdio there is no status, and nothing to expect."""
        self.expect(self.status in (None, *statuses), f"{subject} got HTTP {self.status}")
