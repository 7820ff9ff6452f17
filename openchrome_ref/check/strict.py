"""`--strict`: refuse the client mistakes that are otherwise forgiven, and name the broken rule."""

import weakref
from collections.abc import Callable, Sequence

import attrs

from .. import jsonrpc, mcp_headers
from ..handler import Call, Owner
from ..jsonrpc import Json, RpcError
from ..revisions import CAPABILITIES_KEY

REMEMBERED_IDS = 10_000  # For each session.
_OBJECT_PARAMS = ("_meta", "arguments", "capabilities", "clientInfo", "inputResponses")


@attrs.define
class _SessionHistory:
    """What a legacy client has sent so far."""

    initialized: bool = False
    id_hashes: dict[int, None] = attrs.Factory(dict)

    def note_initialized(self) -> None:
        self.initialized = True

    def use_id(self, id: object) -> bool:
        """Remember an id. Return whether it is new."""
        if (key := hash(repr(id))) in self.id_hashes:
            return False
        self.id_hashes[key] = None
        if len(self.id_hashes) > REMEMBERED_IDS:
            del self.id_hashes[next(iter(self.id_hashes))]
        return True


class StrictChecker:
    """The dispatcher's `check` hook. `calls_on` gives a transport's calls in flight."""

    def __init__(self, calls_on: Callable[[str], Sequence[Call]]) -> None:
        self._calls_on = calls_on
        self._sessions = weakref.WeakKeyDictionary[Owner, _SessionHistory]()

    def check(self, call: Call, message: Json) -> None:
        has_session = call.owner is not call.principal
        _check_objects(call, message)
        if call.transport == "http" and call.revision.streamable:
            _check_headers(call, has_session)
        if call.revision.legacy:
            # A client without a session has no history.
            history = _SessionHistory()
            if has_session:
                history = self._sessions.setdefault(call.owner, history)
            _check_lifecycle(call, history)
        elif call.transport == "stdio" and call.id is not None:
            others = (other for other in self._calls_on("stdio") if other is not call)
            if any(other.id == call.id for other in others):
                raise _violation(call, "Overview, Requests", f"the id {call.id!r} is still in use")


def _violation(call: Call, section: str, mistake: str) -> RpcError:
    return jsonrpc.invalid(f"{mistake} (MCP {call.revision.name}, {section})")


def _requests_section(call: Call) -> str:
    return "Overview, Requests" if call.revision.streamable else "Messages, Requests"


def _check_objects(call: Call, message: Json) -> None:
    values = {name: call.params.get(name) for name in _OBJECT_PARAMS}
    values["params"] = message.get("params")
    if type(call.meta) is dict:
        values[CAPABILITIES_KEY] = call.meta.get(CAPABILITIES_KEY)
    for name, value in values.items():
        if value == []:
            raise _violation(call, _requests_section(call), f"'{name}' must be an object, not []")


def _check_headers(call: Call, has_session: bool) -> None:
    headers, legacy = call.envelope.headers, call.revision.legacy
    page = "Transports" if legacy else "Streamable HTTP"
    accept = headers.get("accept", "").lower()
    if "application/json" not in accept or "text/event-stream" not in accept:
        section = "Sending Messages to the Server" if legacy else "Sending Messages"
        mistake = "Accept must list application/json and text/event-stream"
        raise _violation(call, f"{page}, {section}", mistake)
    if call.method == "initialize":
        if mcp_headers.SESSION in headers:
            mistake = "initialize must come without an Mcp-Session-Id"
            raise _violation(call, f"{page}, Session Management", mistake)
        return
    if legacy and not has_session:
        raise _violation(call, f"{page}, Session Management", "Mcp-Session-Id is missing")
    must_name_version = call.revision.version_header and (legacy or call.id is not None)
    if must_name_version and headers.get(mcp_headers.VERSION) != call.revision.name:
        mistake = f"MCP-Protocol-Version must be {call.revision.name}"
        raise _violation(call, f"{page}, Protocol Version Header", mistake)
    for name in (mcp_headers.SESSION, "mcp-method"):
        if "," in headers.get(name, ""):
            raise _violation(call, page, f"{name.title()} must be sent once")


def _check_lifecycle(call: Call, history: _SessionHistory) -> None:
    if call.id is None:
        if call.method == "notifications/initialized":
            history.note_initialized()
        return
    if call.method == "initialize":
        for name in ("protocolVersion", "capabilities", "clientInfo"):
            if name not in call.params:
                raise _violation(call, "Lifecycle, Initialization", f"initialize lacks '{name}'")
    elif call.method != "ping" and not history.initialized:
        mistake = f"{call.method[:200]} came before notifications/initialized"
        raise _violation(call, "Lifecycle, Initialization", mistake)
    if not history.use_id(call.id):
        raise _violation(call, _requests_section(call), f"the id {call.id!r} was already used")
