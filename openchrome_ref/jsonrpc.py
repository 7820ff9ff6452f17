"""JSON-RPC 2.0 as MCP uses it: bytes and lines to messages, and back. No I/O."""

import json
import math
from typing import Any

import attrs

Json = dict[str, Any]
Id = str | int

MAX_MESSAGE = 10 * 1024 * 1024
MAX_DEPTH = 128  # Far above real schemas, far below where Python's encoder gives up.

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # Up to 2025-11-25.
URL_ELICITATION_REQUIRED = -32042  # 2025-11-25 alone.
HEADER_MISMATCH = -32020  # These three from 2026-07-28.
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
# Our own codes lie outside the reserved range (2026-07-28, Overview, Error Codes), and are the
# HTTP statuses of the same meaning.
UNKNOWN_SESSION = 404
BUSY = 429
DRAINING = 503
TIMED_OUT = 504


@attrs.define(eq=False)
class RpcError(Exception):
    """A JSON-RPC error. `status` is what HTTP answers with, if nothing was sent yet."""

    code: int
    message: str
    data: Any = None
    status: int = 200

    def __str__(self) -> str:
        return self.message

    def to_json(self) -> Json:
        return without_none(code=self.code, message=self.message, data=self.data)


@attrs.define
class Request:
    """A request, or with no id a notification."""

    id: Id | None
    method: str
    params: Json


@attrs.define
class Response:
    id: Id | None
    outcome: Json | RpcError


def without_none(**fields: Any) -> Json:
    """The fields that are not None: on the wire, an optional field is absent and never null."""
    return {name: value for name, value in fields.items() if value is not None}


def invalid(message: str) -> RpcError:
    return RpcError(INVALID_REQUEST, f"Invalid request: {message}", status=400)


def not_found(method: str, why: str = "") -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:200]}{why}")


def too_large(limit: int = MAX_MESSAGE) -> RpcError:
    return RpcError(
        INVALID_REQUEST, f"Message too large: the limit is {limit >> 20} MiB", None, 413
    )


_KINDS: dict[type, str] = {str: "a string", dict: "an object", list: "an array"}


def expect(params: Json, name: str, kind: type, default: Any = ...) -> Any:
    """The parameter of that name and JSON type; without a default, it is required."""
    value = params.get(name)
    if type(value) is kind:
        return value
    if value is None and default is not ...:
        return default
    raise RpcError(INVALID_PARAMS, f"Invalid params: '{name}' must be {_KINDS[kind]}")


def _finite(text: str) -> float:
    if math.isfinite(number := float(text)):
        return number
    raise ValueError(f"{text[:30]} is not a finite number")


_decode = json.JSONDecoder(parse_constant=_finite, parse_float=_finite).raw_decode
# ASCII output keeps the lone surrogates that pages and JavaScript clients produce.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


def dumps(value: Any) -> bytes:
    return _encode(value).encode()


def loads(data: bytes) -> Any:
    try:
        value, end = _decode(text := data.decode().strip("\ufeff \t\r\n"))
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
        # Counting brackets clears a short message sooner than walking it does.
        if len(data) > 4096 or data.count(b"{") + data.count(b"[") > MAX_DEPTH:
            _check_depth(value)
    except RecursionError:
        raise invalid(f"nested deeper than {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"Parse error: {error}", status=400) from None
    return value


def _check_depth(value: Any) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise RecursionError


def request_id(value: Any) -> Id | None:
    """The id that an error about this JSON value should carry, if one can be read."""
    if type(value) is not dict or ("method" not in value and value.keys() & {"result", "error"}):
        return None
    id = value.get("id")
    return id if type(id) is str or type(id) is int else None


def parse(value: Any) -> Request | Response:
    if type(value) is not dict:
        raise invalid("a message must be a JSON object")
    if value.get("jsonrpc") != "2.0":
        raise invalid("'jsonrpc' must be \"2.0\"")
    id = value.get("id")
    method = value.get("method")
    if type(id) is float and id.is_integer():  # To JSON Schema, and to some encoders, an integer.
        id = value["id"] = int(id)
    if (
        type(id) is not int
        and type(id) is not str
        and (id is not None or (method and "id" in value))
    ):
        raise invalid("'id' must be a string or an integer")
    if type(method) is str and method:
        params = value.get("params")
        if type(params) is dict:
            return Request(id, method, params)
        if params is None:
            return Request(id, method, {})
        raise invalid("'params' must be an object")
    match value:
        case {"method": _}:
            raise invalid("'method' must be a string, and not empty")
        case {"error": {"code": int(code), "message": str(message)} as error}:
            return Response(id, RpcError(code, message, error.get("data")))
        case {"result": dict(result)} if id is not None:
            return Response(id, result)
    raise invalid("a message needs a 'method', or an 'id' with a 'result' object, or an 'error'")


def request(id: Id | None, method: str, params: Json | None = None) -> bytes:
    return dumps(without_none(jsonrpc="2.0", id=id, method=method, params=params))


def success(id: Id | None, result: Json) -> bytes:
    return dumps({"jsonrpc": "2.0", "id": id, "result": result})


def failure(id: Id | None, error: RpcError, omit_unread_id: bool = False) -> bytes:
    message = {"jsonrpc": "2.0", "id": id, "error": error.to_json()}
    return dumps(without_none(**message) if omit_unread_id else message)


class Lines:
    """Splits a stream into lines. Blank ones are skipped; one past the limit comes out as None."""

    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | None]:
        """The lines that `data` completes. The empty `data` of the stream's end completes one."""
        lines: list[bytes | None] = []
        # `in` scans a long piece many times faster than `split` does.
        *ends, rest = data.split(b"\n") if b"\n" in data else [data] if data else [b"", b""]
        for end in ends:
            if self._size + len(end.rstrip(b"\r")) > self._limit:
                lines.append(None)
            elif line := (b"".join([*self._parts, end]) if self._size else end).strip():
                lines.append(line)
            self._parts, self._size = [], 0
        if rest:
            self._size += len(rest)
            if self._size <= self._limit:
                self._parts.append(rest)
        return lines
