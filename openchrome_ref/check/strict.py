"""`--strict`: the client mistakes that are otherwise forgiven, each with the rule it breaks."""

from .. import jsonrpc, mcp_headers
from ..handler import Call
from ..jsonrpc import RpcError

REMEMBERED_IDS = 10_000  # For each session.


def _broke(call: Call, section: str, mistake: str) -> RpcError:
    return jsonrpc.invalid(f"{mistake} (MCP {call.revision.name}, {section})")


def check(call: Call) -> None:
    channel, session, revision = call.channel, call.session, call.revision
    if channel.headers is not None and revision.streamable:
        transport = "Transports, " if revision.legacy else "Streamable HTTP, "
        accept = channel.headers.get("accept", "").lower()
        if "application/json" not in accept or "text/event-stream" not in accept:
            section = "Sending Messages to the Server" if revision.legacy else "Sending Messages"
            mistake = "Accept must list application/json and text/event-stream"
            raise _broke(call, transport + section, mistake)
        if revision.legacy and call.method != "initialize":
            if not session:
                raise _broke(call, transport + "Session Management", "Mcp-Session-Id is missing")
            if (
                revision.version_header
                and channel.headers.get(mcp_headers.VERSION) != revision.name
            ):
                mistake = f"MCP-Protocol-Version must be {revision.name}"
                raise _broke(call, transport + "Protocol Version Header", mistake)
    if call.id is None:
        return
    if revision.stateless:
        if call.id in (channel.running or {}).values():
            raise _broke(call, "Overview, Requests", f"the id {call.id!r} is still in use")
        return
    if call.method == "initialize":
        for name in {"protocolVersion", "capabilities", "clientInfo"} - call.params.keys():
            raise _broke(call, "Lifecycle, Initialization", f"initialize lacks '{name}'")
    elif call.method != "ping" and not (session and session.initialized):
        mistake = f"{call.method[:200]} came before notifications/initialized"
        raise _broke(call, "Lifecycle, Initialization", mistake)
    if session:
        if hash(repr(call.id)) in session.used_ids:
            page = "Overview" if revision.streamable else "Messages"  # The page was renamed.
            raise _broke(call, f"{page}, Requests", f"the id {call.id!r} was already used")
        session.used_ids[hash(repr(call.id))] = None
        if len(session.used_ids) > REMEMBERED_IDS:
            del session.used_ids[next(iter(session.used_ids))]
