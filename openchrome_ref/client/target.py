"""The server that `bridge` and `call` talk to: its flags, checked, and the errors that name it."""

import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

import attrs
import h11

from .. import jsonrpc, logs, mcp_headers
from ..handler import Trace
from ..jsonrpc import RpcError
from ..lifecycle import VERSION
from ..revisions import NAMES, REVISIONS
from ..settings import UsageError, choice, setting
from . import http11 as fetch

MAX_REPLY = 80 * 1024 * 1024  # Results, screenshots among them, run far larger than requests.
INFO = {"name": "openchrome", "version": VERSION}
_OWN_HEADERS = {
    *("accept", "connection", "content-length", "content-type", "transfer-encoding"),
    *("last-event-id", "mcp-method", "mcp-name", mcp_headers.SESSION, mcp_headers.VERSION),
}


@attrs.frozen(kw_only=True)
class Options:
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


class Failure(RpcError):
    """An error of ours about the upstream, not one that it sent."""


class Down(Failure):
    """The upstream is gone, or cannot be reached."""


class Upstream:
    def __init__(self, url: str | None, command: Sequence[str], options: Options) -> None:
        if bool(url) == bool(command):
            raise UsageError("name one server: a URL, or a command after --")
        if command and (options.upstream_header or options.upstream_ca):
            raise UsageError("--header and --upstream-ca are for a URL, not a command")
        self.command = command
        self.origin = _origin(url.strip(), options) if url else None
        self.name = self.origin.name if self.origin else command[0]  # The rest may hold secrets.
        self.pinned = REVISIONS.get(options.upstream_protocol or "")
        self.legacy = False  # Whether it last was, which spares further clients the probe.
        self.trace: Trace | None = None

    def failure(self, what: str, kind: type[Failure] = Failure) -> Failure:
        return kind(jsonrpc.INTERNAL_ERROR, logs.redact(f"The upstream {self.name} {what}"))


def _origin(url: str, options: Options) -> fetch.Origin:
    fields = {"user-agent": f"openchrome/{VERSION}"}
    if token := options.upstream_token:
        logs.hide(token)
        fields |= _field("Authorization", f"Bearer {token}")
    for text in options.upstream_header:
        name, colon, value = text.partition(":")
        if not colon:
            raise UsageError("--header needs the form 'Name: value'")
        fields |= _field(name.strip(), re.sub(r"\$\{(\w+)\}", _variable, value).strip())
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise UsageError("a URL begins with http:// or https://, and a command comes after --")
        if parts.username is not None:
            raise UsageError(
                "give a credential in --header or OPENCHROME_UPSTREAM_TOKEN, not a URL"
            )
        return fetch.Origin(url, fields, options.upstream_ca)
    except OSError as error:
        raise UsageError(f"--upstream-ca {options.upstream_ca}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"the URL is not valid: {error}") from None


def _variable(match: re.Match[str]) -> str:
    if not (value := os.environ.get(match[1], "").strip()):
        raise UsageError(f"--header uses ${{{match[1]}}}, which is not set")
    logs.hide(value)
    return value


def _field(name: str, value: str) -> Mapping[str, str]:
    if name.lower() in _OWN_HEADERS:
        raise UsageError(f"--header cannot set {name}, which belongs to the protocol")
    if re.search("auth|token|key|secret|cookie", name.lower()):
        logs.hide(value, value.rpartition(" ")[2])
    try:
        fetch.render("GET", "/", tuple({"host": "any", name.lower(): value}.items()))
    except (h11.LocalProtocolError, UnicodeError):
        raise UsageError(f"the header {name!r} has a character that HTTP cannot carry") from None
    return {name.lower(): value}
