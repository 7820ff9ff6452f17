"""Questions for the client: building them, what each needs, checking and sealing the answers."""

import base64
import hmac
import json
import secrets
import time
from typing import Any

from .jsonrpc import INVALID_PARAMS, Json, RpcError, dumps, loads
from .translate import text

ANSWER_TIME = 600  # Seconds that a person gets to answer.

_FORM_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
}


def elicit(message: str, properties: Json, required: list[str] | None = None) -> Json:
    """Ask the user to fill in a form. All of its fields are required, unless some are named."""
    required = list(properties) if required is None else required
    form = {"type": "object", "properties": properties, "required": required}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": form}}


def sample(prompt: str, max_tokens: int = 1000, **params: Any) -> Json:
    """Ask the client's model."""
    params = {"messages": [{"role": "user", "content": text(prompt)}], **params}
    return {"method": "sampling/createMessage", "params": params | {"maxTokens": max_tokens}}


def roots() -> Json:
    """Ask for the client's roots."""
    return {"method": "roots/list", "params": {}}


def lacking(question: Json, declared: Json) -> Json | None:
    """The capability that the question needs, if the client has not declared it."""
    params = question.get("params", {})
    name, features = question["method"].partition("/")[0], []
    has = declared.get(name)
    if name == "elicitation":
        features = [params.get("mode", "form")]
        has = {"form": {}} if has == {} else has  # As it was declared before there were modes.
    elif "tools" in params or "toolChoice" in params:
        features = ["tools"]
    if isinstance(has, dict) and all(feature in has for feature in features):
        return None
    return {name: {feature: {} for feature in features}}


def checked(name: str, question: Json, answer: Any) -> Json:
    """The answer, if it is one to that question."""
    match question["method"], answer:
        case "elicitation/create", {"action": "accept"}:
            form = question["params"].get("requestedSchema", {})
            problem = _form_problem(form, answer.get("content") or {})
        case "elicitation/create", {"action": "decline" | "cancel"}:
            problem = None
        case "sampling/createMessage", {"role": str(), "content": dict() | list()}:
            problem = None
        case "roots/list", {"roots": list(items)}:
            named = all(isinstance(root, dict) and type(root.get("uri")) is str for root in items)
            problem = None if named else "each root needs a 'uri'"
        case method, _:
            problem = f"it is not a result of {method}"
    if problem:
        raise RpcError(INVALID_PARAMS, f"Invalid answer to '{name}': {problem}")
    return dict(answer)


def _form_problem(form: Json, content: Any) -> str | None:
    if not isinstance(content, dict):
        return "'content' must be an object"
    for name, field in form.get("properties", {}).items():
        if name not in content:
            if name in form.get("required", ()):
                return f"'{name}' is missing"
        elif type(content[name]) not in _FORM_TYPES.get(field.get("type"), (type(content[name]),)):
            return f"'{name}' must be of type {field['type']}"
        elif "enum" in field and content[name] not in field["enum"]:
            return f"'{name}' must be one of {field['enum']}"
    return None


class StateSigner:
    """Carries a value through the client as `requestState`, for one principal and one request.

    2026-07-28, Multi Round-Trip Requests, Server Requirements. It is signed, not encrypted.
    """

    def __init__(self, secret: str | None) -> None:
        self._key = secret.encode() if secret else secrets.token_bytes(32)

    def sign(self, value: Any, principal: str, method: str, params: Json) -> str:
        payload = base64.urlsafe_b64encode(dumps([int(time.time()) + ANSWER_TIME, value])).decode()
        return f"{payload}.{self._sign(payload, principal, method, params)}"

    def verify(self, state: str, principal: str, method: str, params: Json) -> Any:
        payload, _, signature = state.rpartition(".")
        expected = self._sign(payload, principal, method, params)
        if not (signature.isascii() and hmac.compare_digest(signature, expected)):
            cause = "it was altered, or belongs to another caller, request or server"
            raise RpcError(INVALID_PARAMS, f"Invalid requestState: {cause}")
        expires, value = loads(base64.urlsafe_b64decode(payload))
        if time.time() > expires:
            raise RpcError(INVALID_PARAMS, "Invalid requestState: it expired; send the call anew")
        return value

    def _sign(self, payload: str, principal: str, method: str, params: Json) -> str:
        request = [method, params.get("name"), params.get("uri"), params.get("arguments") or {}]
        signed = json.dumps([payload, principal, request], sort_keys=True)
        return hmac.digest(self._key, signed.encode(), "sha256").hex()
