"""The upstream that `bridge` and `call` talk to: where it is, and the headers that it gets."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Self
from urllib.parse import unquote_plus, urlsplit

import attrs
import h11
import trio

from .. import logs, mcp_headers
from ..handler import Trace
from ..heads import Headers
from ..jsonrpc import INTERNAL_ERROR
from ..revisions import NAMES, REVISIONS, Revision
from ..settings import UsageError, choice, setting
from .authorizer import Authorizer
from .errors import ClientError, UpstreamFailure
from .http11 import Origin, render_head

_PROTOCOL_HEADERS = {
    *("accept", "connection", "content-length", "content-type", "transfer-encoding"),
    *("last-event-id", "mcp-method", "mcp-name", mcp_headers.SESSION, mcp_headers.VERSION),
}
_SECRET_NAME = re.compile("auth|token|key|secret|pass|cookie", re.IGNORECASE)
_LONGEST_QUOTATION = 300  # Characters.


@attrs.frozen(kw_only=True)
class UpstreamOptions:
    """The flags and variables that say how to talk to the upstream."""

    # fmt: off
    upstream_header: tuple[str, ...] = setting((), lambda text: (text,), "-H --header",
        "'Name: value' for every request to the URL; ${VAR} is taken from the environment",
        repr=False)
    upstream_token: str | None = setting(None, str, "~UPSTREAM_TOKEN",
        "The bearer token for the URL", repr=False)
    upstream_protocol: str | None = setting(None, choice(*NAMES),
        "--upstream-protocol ~UPSTREAM_PROTOCOL", "Speak only this revision to the upstream")
    upstream_ca: str | None = setting(None, str, "--upstream-ca ~UPSTREAM_CA",
        "A PEM file of the authorities to trust for HTTPS, in place of the system's")
    # fmt: on


@attrs.define(eq=False, repr=False)
class Upstream:
    """A command to start, or a URL with one set of credentials."""

    command: Sequence[str]
    origin: Origin | None
    headers: Headers  # They go with every request to the origin, and to no other origin.
    pinned_revision: Revision | None
    trace: Trace | None
    authorizer: Authorizer | None = None
    # Whether the last handshake was a legacy one. Further connections then skip the probe.
    known_legacy: bool = attrs.field(default=False, init=False)

    @classmethod
    def parse(cls, url: str | None, command: Sequence[str], options: UpstreamOptions) -> Self:
        """Check what the user gave. Raise UsageError for a mistake."""
        if bool(url) == bool(command):
            raise UsageError("name one server: a URL, or a command after --")
        if command and (options.upstream_header or options.upstream_ca):
            raise UsageError("--header and --upstream-ca are for a URL, not a command")
        headers = _headers_from(options) if url else {}
        origin = _origin_of(url.strip(), options.upstream_ca) if url else None
        pinned = REVISIONS.get(options.upstream_protocol or "")
        return cls(command, origin, tuple(headers.items()), pinned, None)

    def with_headers(self, headers: Mapping[str, str]) -> Self:
        """Return the same server with these headers in place of all its credentials."""
        return attrs.evolve(self, headers=tuple(headers.items()), authorizer=None)

    def with_authorizer(self, authorizer: Authorizer | None) -> Self:
        return attrs.evolve(self, authorizer=authorizer)

    def with_trace(self, trace: Trace | None) -> Self:
        return attrs.evolve(self, trace=trace)

    @property
    def name(self) -> str:
        """The origin or the program. A path, a query or an argument may hold a secret."""
        return self.origin.name if self.origin else self.command[0]

    def move_on_after(self, seconds: float) -> AbstractContextManager[trio.CancelScope]:
        """Limit a wait for the upstream. The time in which the user signs in does not count."""
        if self.authorizer:
            return self.authorizer.move_on_after(seconds)
        return trio.move_on_after(seconds)

    def note_revision(self, revision: Revision | None) -> None:
        """Record what the upstream speaks. None means that it may have changed."""
        self.known_legacy = bool(revision and revision.legacy)

    def failure(
        self, what: str, kind: type[ClientError] = UpstreamFailure, *, quoting: bytes = b""
    ) -> ClientError:
        """Return an error whose message is "The upstream NAME", then `what`."""
        message = logs.redact(f"The upstream {self.name} {what}")
        if not quoting:
            return kind(INTERNAL_ERROR, message)
        # Secrets are hidden first, because a secret that was cut in two is no longer recognized.
        text = logs.redact(quoting[: 1 << 16].decode(errors="replace"))
        quotation = " ".join(text.split())[:_LONGEST_QUOTATION]
        return kind(INTERNAL_ERROR, f"{message}: {quotation}", summary=message)


def _origin_of(url: str, ca_file: str | None) -> Origin:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UsageError("a URL begins with http:// or https://, and a command comes after --")
        if parts.username is not None:
            raise UsageError(
                "give a credential in --header or OPENCHROME_UPSTREAM_TOKEN, not a URL"
            )
        _hide_secrets_in(parts.query)
        return Origin(url, ca_file)
    except OSError as error:
        raise UsageError(f"--upstream-ca {ca_file}: {error.strerror}") from None
    except ValueError:  # Its text quotes the URL, and may quote a password as if it were a port.
        raise UsageError("the URL is not valid: check its host and its port") from None


def _hide_secrets_in(query: str) -> None:
    """An upstream's error may quote the URL that it was asked for."""
    for parameter in query.split("&"):
        name, _, value = parameter.partition("=")
        if _SECRET_NAME.search(name):
            logs.hide(value, unquote_plus(value))


def _headers_from(options: UpstreamOptions) -> dict[str, str]:
    headers = bearer_header(options.upstream_token) if options.upstream_token else {}
    for text in options.upstream_header:
        name, colon, value = text.partition(":")
        if not colon:
            raise UsageError("--header needs the form 'Name: value'")
        headers |= checked_header(name, expand_variables(value))
    return headers


def expand_variables(text: str) -> str:
    """Replace each `${VAR}`. Its value is kept out of the log and the trace."""

    def value_of(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise UsageError(f"a header uses ${{{match[1]}}}, which is not set")
        logs.hide(value)
        return value

    return re.sub(r"\$\{(\w+)\}", value_of, text)


def bearer_header(token: str) -> dict[str, str]:
    logs.hide(token.strip())
    return checked_header("Authorization", f"Bearer {token.strip()}")


def checked_header(name: str, value: str, *, is_secret: bool = False) -> dict[str, str]:
    """Return the header with its name in lower case, or raise UsageError."""
    name, value = name.strip().lower(), value.strip()
    if name in _PROTOCOL_HEADERS:
        raise UsageError(f"the header {name} cannot be set, because it belongs to the protocol")
    if is_secret or _SECRET_NAME.search(name):
        logs.hide(value, value.rpartition(" ")[2])
    try:
        render_head("GET", "/", tuple({"host": "any", name: value}.items()))
    except (h11.LocalProtocolError, UnicodeError):
        raise UsageError("a header has a character that HTTP cannot carry") from None
    return {name: value}
