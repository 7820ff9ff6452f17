"""Reading an upstream's JSON, which may have any shape. No I/O."""

from typing import Any

from ..jsonrpc import Json
from ..revisions import LISTS

_LONGEST_TIME_MS = 365 * 24 * 3600 * 1000  # A larger integer may not fit in a float.


def member(value: Json, name: str) -> Json:
    """Return the member of that name if it is an object, and otherwise an empty object."""
    found = value.get(name)
    return found if type(found) is dict else {}


def seconds(value: Json, name: str, default: float) -> float:
    """Return a member that counts milliseconds, in seconds."""
    found = value.get(name)
    if isinstance(found, bool) or not isinstance(found, int | float):
        return default
    return min(max(found, 0), _LONGEST_TIME_MS) / 1000


def is_final(result: Json) -> bool:
    """A legacy result has no `resultType`, and is always final."""
    return result.get("resultType") in (None, "complete")


def problem_with(method: str, result: Json) -> str | None:
    """Return what makes a result unusable, as the end of "The upstream answered METHOD"."""
    if field := LISTS.get(method):
        items = result.get(field)
        if type(items) is not list or not all(type(item) is dict for item in items):
            return f"without a list of {field}"
    kind = result.get("resultType")
    if kind not in (None, "complete", "input_required", "task"):
        return f"with the unknown resultType {str(kind)[:40]!r}"
    if kind == "task" and type(result.get("taskId")) is not str:
        return "with a task that has no 'taskId'"
    if kind == "input_required" and type(result.get("requestState") or "") is not str:
        return "with a 'requestState' that is not a string"
    if kind == "input_required" or (
        method == "tasks/get" and result.get("status") == "input_required"
    ):
        requests = result.get("inputRequests") or {}
        if type(requests) is not dict or not all(map(is_input_request, requests.values())):
            return "with malformed 'inputRequests'"
    return None


def is_input_request(value: Any) -> bool:
    """Whether the parts of an input request that a client reads have the right types."""
    if type(value) is not dict or type(value.get("method")) is not str:
        return False
    params = value.get("params") or {}
    if type(params) is not dict or not isinstance(params.get("mode"), str | None):
        return False
    form = params.get("requestedSchema", {})
    fields = form.get("properties", {}) if type(form) is dict else None
    return type(fields) is dict and all(type(field) is dict for field in fields.values())
