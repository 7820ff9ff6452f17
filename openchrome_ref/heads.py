"""HTTP/1.1 heads, through h11: parsing a request's and rendering a reply's. No I/O.

h11 is the only parser, but replies bypass its state machine, so each head gets a fresh
`h11.Connection`, and this file checks what a long-lived one would have.
"""

import functools
import http
import re
import urllib.parse
from collections.abc import Mapping

import attrs
import h11

MAX_HEAD = 32 * 1024
_REMEMBERED = 16  # Heads for each connection,
_REMEMBERED_SIZE = 2048  # of at most this size.
BLANK_LINE = re.compile(rb"\n\r?\n")  # Where h11 ends a head: a bare LF counts.


@attrs.define(eq=False)
class HttpError(Exception):
    """A refusal: its status, its name, what to do about it, and rendered headers."""

    status: int
    error: str
    message: str | None = None
    headers: bytes = b""


@attrs.define
class Head:
    """Header names are in lower case, and repeated headers are joined with commas."""

    method: str
    path: str  # Without a query or a trailing slash.
    headers: Mapping[str, str]
    length: int | None  # None for a chunked body.
    modern: bool  # HTTP/1.1, not 1.0.
    keep_alive: bool
    raw: bytes


def fields(head: h11.Request | h11.Response | h11.InformationalResponse) -> dict[str, str]:
    """Its headers, with names in lower case, and repeated ones joined with commas."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in head.headers.raw_items():
        name, value = raw_name.decode().lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def parse(raw: bytes) -> Head:
    parser = h11.Connection(h11.SERVER, MAX_HEAD)
    parser.receive_data(raw)
    try:
        request = parser.next_event()
    except h11.RemoteProtocolError as error:
        raise malformed(error) from None
    if not isinstance(request, h11.Request):
        raise HttpError(400, "Bad request", "the head is incomplete")
    if not request.http_version.startswith(b"1."):
        raise HttpError(505, "HTTP version not supported", "use HTTP/1.1")
    headers = fields(request)
    chunked = "transfer-encoding" in headers
    if chunked and "content-length" in headers:  # RFC 9112, 6.1: this is how requests are smuggled.
        raise HttpError(400, "Bad request", "both Content-Length and Transfer-Encoding are given")
    path = request.target.decode()
    if not path.startswith("/"):  # RFC 9112, 3.2.2: the absolute form.
        path = urllib.parse.urlsplit(path.replace("[", "").replace("]", "")).path
    modern = request.http_version != b"1.0"
    return Head(
        request.method.decode(),
        path.partition("?")[0].rstrip("/"),
        headers,
        None if chunked else int(headers.get("content-length", 0)),
        modern,
        modern and "close" not in headers.get("connection", "").lower(),
        raw,
    )


def malformed(error: h11.RemoteProtocolError) -> HttpError:
    return HttpError(error.error_status_hint, "Bad request", str(error)[:200])


class Reader:
    """One connection's heads. A client repeats a few, so their parses are remembered.

    That is a parse and never a verdict: a remembered head is still authorized anew.
    """

    def __init__(self) -> None:
        self._seen: dict[bytes, Head] = {}

    def read(self, data: bytes) -> Head | None:
        """The head that `data` begins with, or None if it is not all there."""
        if not (end := BLANK_LINE.search(data, 0, MAX_HEAD)):
            if len(data) >= MAX_HEAD:
                raise HttpError(431, "Head too large", f"the limit is {MAX_HEAD} bytes")
            if data and data[0] < 0x21:
                raise HttpError(400, "Bad request", "this port speaks plain HTTP, not TLS")
            return None
        raw = data[: end.end()]
        if not (head := self._seen.get(raw)):
            head = parse(raw)
            if len(self._seen) >= _REMEMBERED:
                self._seen.clear()
            if len(raw) <= _REMEMBERED_SIZE:
                self._seen[raw] = head
        return head


def render(headers: Mapping[str, str]) -> bytes:
    """Header lines for a reply. h11 refuses a name or value that would break out of its line."""
    checked = h11.Response(status_code=200, headers=list(headers.items())).headers
    return b"".join(b"%b: %b\r\n" % pair for pair in checked.raw_items())


@functools.cache
def status_line(status: int) -> bytes:
    return f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}\r\n".encode()
