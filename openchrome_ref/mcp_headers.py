"""The `Mcp-*` headers that mirror a request's body: building and checking them. No I/O.

2026-07-28, Streamable HTTP, Request Metadata. Header names are in lower case here.
"""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .jsonrpc import HEADER_MISMATCH, Json, RpcError

VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"

# A tool's mirrored parameters: each header's name, and the path to its argument.
Mirrors = Sequence[tuple[str, tuple[str, ...]]]

_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_PLAIN = re.compile(r"(?![ \t])[\t -~]*(?<![ \t])")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]{1,20}(\.0+)?")
_MARK = "x-mcp-header"


def mirrors(schema: Json) -> Mirrors:
    """The parameters that an input schema marks. ValueError if a mark breaks the rules."""
    found: dict[str, tuple[str, ...]] = {}
    for field, path in _marked(schema, ()):
        name = field[_MARK]
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise ValueError(f"{_MARK} {name!r} is not a header name")
        if not path:
            raise ValueError(f"{_MARK} {name!r} is not reached through 'properties' alone")
        if field.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{_MARK} {name!r} is not on a string, an integer or a boolean")
        if found.setdefault(f"mcp-param-{name.lower()}", path) != path:
            raise ValueError(f"{_MARK} {name!r} is used twice")
    return tuple(found.items())


def _marked(
    schema: Any, path: tuple[str, ...] | None
) -> Iterator[tuple[Json, tuple[str, ...] | None]]:
    if isinstance(schema, list):
        for child in schema:
            yield from _marked(child, None)
    elif isinstance(schema, dict):
        if _MARK in schema:
            yield schema, path
        for keyword, child in schema.items():
            if keyword == "properties" and isinstance(child, dict):
                for name, field in child.items():
                    yield from _marked(field, None if path is None else (*path, name))
            elif keyword not in ("default", "const", "enum", "examples"):  # These hold data.
                yield from _marked(child, None)


def _mirrored(method: str, params: Json, marks: Mirrors) -> Json:
    """Each header that the request may have, with the body's value, or None for no header."""
    values: Json = {"mcp-method": method}
    if method in _NAMED_BY:
        values["mcp-name"] = params.get(_NAMED_BY[method])
    for header, path in marks:
        value = params.get("arguments")
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        values[header] = value
    return values


def build(method: str, params: Json, marks: Mirrors) -> dict[str, str]:
    values = _mirrored(method, params, marks)
    return {name: _encode(_spell(value)) for name, value in values.items() if value is not None}


def check(headers: Mapping[str, str], method: str, params: Json, marks: Mirrors) -> None:
    for name, value in _mirrored(method, params, marks).items():
        given = headers.get(name)
        if given == value and (given is None or (given.isascii() and "=?" not in given)):
            continue
        if given is None:
            raise mismatch(f"the {name.title()} header is missing")
        if name != "mcp-method":
            given = _decode(name, given)
        if type(value) in (int, float) and _NUMBER.fullmatch(given):
            given = str(int(given.partition(".")[0]))
        if value is None or given != _spell(value):
            raise mismatch(f"{name.title()} says {given!r}, and the body {repr(value)[:200]}")


def mismatch(cause: str) -> RpcError:
    return RpcError(HEADER_MISMATCH, f"Header mismatch: {cause}", status=400)


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _encode(text: str) -> str:
    if _PLAIN.fullmatch(text) and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="


def _decode(name: str, text: str) -> str:
    if not _PLAIN.fullmatch(text):
        raise mismatch(f"{name.title()} has characters that must be sent as Base64")
    if not (wrapped := _WRAPPED.fullmatch(text)):
        return text
    try:
        return base64.b64decode(wrapped[1], validate=True).decode(errors="surrogatepass")
    except ValueError:
        raise mismatch(f"{name.title()} is not valid Base64 of UTF-8") from None
