"""The JSON-RPC messages that the load generators send, and the checks on what comes back."""

import json
import secrets
from typing import Any

from .errors import ContenderError

STATELESS, LEGACY = REVISIONS = "2026-07-28", "2025-11-25"
CLIENT = {"name": "benchmarks", "version": "1"}
KIB, MIB = 1024, 1024 * 1024

Json = dict[str, Any]

INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
INITIALIZE_PARAMS = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": CLIENT}


def request(revision: str, id: int, method: str, params: Json, capabilities: Json) -> Json:
    if revision == STATELESS:
        meta = {
            "io.modelcontextprotocol/protocolVersion": revision,
            "io.modelcontextprotocol/clientInfo": CLIENT,
            "io.modelcontextprotocol/clientCapabilities": capabilities,
        }
        params = {**params, "_meta": meta}
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def tool(name: str, /, **arguments: object) -> Json:
    """The params of a `tools/call`."""
    return {"name": name, "arguments": arguments}


def encode(message: Json) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def random_text(size: int) -> str:
    return secrets.token_hex(size // 2 + 1)[:size]


def result_of(reply: Json, id: int) -> Json:
    """Return the reply's result. Raise unless the reply has this id and reports success."""
    if reply.get("id") != id or "result" not in reply or reply["result"].get("isError"):
        raise ContenderError(f"request {id} got {json.dumps(reply)[:200]}")
    result: Json = reply["result"]
    return result


def check_text(result: Json, expected: str) -> None:
    texts = [block.get("text") for block in result.get("content", [])]
    if texts != [expected]:
        raise ContenderError(f"expected the text {expected[:40]!r}, got {json.dumps(result)[:200]}")
