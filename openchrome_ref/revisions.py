"""The five MCP revisions and what each has, as one table. No other file compares versions."""

from typing import Any

import attrs

NAMES = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")

# The `_meta` keys through which a stateless request says what a handshake used to.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
TASKS = "io.modelcontextprotocol/tasks"

STATELESS_METHODS = frozenset({"server/discover", "subscriptions/listen", "tasks/update"})
SESSION_METHODS = frozenset(
    {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
)


def _has(first: str, last: str | None, where: str, what: str) -> Any:
    span = NAMES[NAMES.index(first) : NAMES.index(last or NAMES[-1]) + 1]
    default = attrs.Factory(lambda revision: revision.name in span, takes_self=True)
    return attrs.field(default=default, repr=False, metadata={"where": where, "what": what})


@attrs.frozen(eq=False)
class Revision:
    name: str
    # fmt: off
    legacy: bool = _has("2024-11-05", "2025-11-25", "both", "`initialize`, `ping` and sessions")
    stateless: bool = _has("2026-07-28", None, "both", "Per-request `_meta`, `server/discover`")
    batches: bool = _has("2025-03-26", "2025-03-26", "both", "JSON-RPC batches")
    audio: bool = _has("2025-03-26", None, "both", "Audio content")
    annotations: bool = _has("2025-03-26", None, "both", "Tool annotations")
    completions: bool = _has("2025-03-26", None, "both", "The `completions` capability")
    progress_message: bool = _has("2025-03-26", None, "both", "`message` in progress")
    elicitation: bool = _has("2025-06-18", None, "both", "Elicitation")
    structured: bool = _has("2025-06-18", None, "both", "Structured tool output")
    links: bool = _has("2025-06-18", None, "both", "Resource links")
    titles: bool = _has("2025-06-18", None, "both", "Titles; `_meta` on items")
    icons: bool = _has("2025-11-25", None, "both", "Icons")
    rich_questions: bool = _has("2025-11-25", None, "both", "URL, multi-select and tool questions")
    omits_id: bool = _has("2025-11-25", None, "both", "An unreadable id is omitted, not `null`")
    any_output: bool = _has("2026-07-28", None, "both", "Structured output that is not an object")
    extensions: bool = _has("2026-07-28", None, "both", "Extensions, tasks among them")
    streamable: bool = _has("2025-03-26", None, "HTTP", "Streamable HTTP")
    resumption: bool = _has("2025-03-26", "2025-11-25", "HTTP", "GET streams, `Last-Event-ID`")
    version_header: bool = _has("2025-06-18", None, "HTTP", "`MCP-Protocol-Version`")
    priming: bool = _has("2025-11-25", "2025-11-25", "HTTP", "The priming event and `retry`")
    # fmt: on


REVISIONS = {name: Revision(name) for name in NAMES}
LATEST = REVISIONS[NAMES[-1]]
# What a request that names no revision speaks (2025-11-25, Transports, Protocol Version Header).
ASSUMED = REVISIONS["2025-03-26"]
