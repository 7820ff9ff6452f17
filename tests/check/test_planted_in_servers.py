"""Each mistake that is planted in a small server gives one finding, which names it."""

from xml.etree import ElementTree

import checking
import pytest
import wire
from wire import LEGACY, MODERN

from openchrome_ref.check import report

OLD, BATCHING = "2024-11-05", "2025-03-26"
TOOL, ERASE = "result.tools.0", "result.tools.1"
AUDIO = {"type": "audio", "data": "", "mimeType": "audio/wav"}

# fmt: off
# The transport, the revision, the mistake, and its finding.
MISTAKES = [
    # Framing on stdio
    ("stdio", LEGACY, "banner", "fail stdout-only-messages"),
    ("stdio", MODERN, "JSON log", "fail stdout-only-messages"),
    ("stdio", MODERN, "prefix", "fail stdout-only-messages"),
    ("stdio", LEGACY, "blank lines", "fail stdout-only-messages"),
    ("stdio", LEGACY, "indented", "fail stdout-one-line"),
    ("stdio", LEGACY, "Latin-1", "fail valid-json"),
    ("stdio", MODERN, "lingers", "warn exits-at-end-of-stdin"),
    ("stdio", LEGACY, "slow start", "warn host-slow-start"),
    # Framing over HTTP
    ("http", LEGACY, "text/plain", "fail http-response-type"),
    ("http", MODERN, "HTML error", "fail http-response-type"),
    ("http", LEGACY, "204", "fail http-accepted"),
    ("http", MODERN, "202 with a body", "fail http-accepted"),
    ("http", BATCHING, "any origin", "fail origin-validated"),
    ("http", MODERN, "origin 400", "fail origin-validated"),
    ("http", LEGACY, "exact Content-Type", "warn host-content-type"),
    ("http", MODERN, "exact Accept", "warn host-accept"),
    ("http", LEGACY, "GET page", "fail get-stream"),
    ("http", MODERN, "GET page", "warn only-post"),
    ("http", LEGACY, "bad event", "fail valid-json"),
    ("http", MODERN, "unended event", "fail sse-event-ends"),
    ("http", LEGACY, "errors are 500", "warn http-error-status"),
    ("http", LEGACY, "one session", "warn session-id-unguessable"),
    ("http", LEGACY, "event type", "warn sse-event-type"),
    ("http", LEGACY, "event ids", "fail sse-id-unique"),
    ("http", BATCHING, "priming", "warn sse-no-empty-event"),
    ("http", MODERN, "buffered", "warn sse-no-buffering"),
    ("http", MODERN, "stream ends early", "fail responds"),
    ("http", LEGACY, "stream stays open", "warn sse-ends-after-response"),
    ("http", LEGACY, "spaced session", "fail session-id-visible"),
    ("http", LEGACY, "short session", "warn session-id-unguessable"),
    ("http", LEGACY, "immortal", "fail session-ended"),
    ("http", LEGACY, "session 400", "fail session-ended"),
    ("http", MODERN, "stateless session", "warn session-none"),
    ("http", LEGACY, "any version header", "fail version-header-validated"),
    ("http", MODERN, "any MCP-Protocol-Version", "fail mirrored-version"),
    ("http", MODERN, "any Mcp-Method", "fail mirrored-method"),
    ("http", MODERN, "any Mcp-Name", "fail mirrored-name"),
    ("http", MODERN, "no Base64", "fail mirrored-name"),
    ("http", MODERN, "any Mcp-Param-N", "fail mirrored-parameter"),
    # JSON-RPC
    ("stdio", LEGACY, ["*", "jsonrpc"], "fail jsonrpc-version"),
    ("http", MODERN, ["*", "jsonrpc", 2], "fail jsonrpc-version"),
    ("stdio", LEGACY, ["completion/complete", "error", None], "fail result-or-error"),
    ("stdio", LEGACY, "string ids", "fail response-id"),
    ("http", MODERN, "string ids", "fail response-id"),
    ("stdio", MODERN, ["tools/list", "id"], "fail response-id"),
    ("stdio", LEGACY, "twice", "fail response-id"),
    ("stdio", LEGACY, "integer ids", "fail any-id"),
    ("stdio", LEGACY, "answers notifications", "fail notification-unanswered"),
    ("http", LEGACY, "answers notifications", "fail notification-unanswered"),
    ("stdio", LEGACY, ["notifications/progress", "id", 1], "fail notification-has-no-id"),
    ("stdio", LEGACY, "any method", "fail unknown-method"),
    ("stdio", LEGACY, "wrong code", "warn unknown-method-code"),
    ("http", MODERN, "wrong code", "fail unknown-method-code"),
    ("stdio", LEGACY, ["*", "error.message"], "fail shape.Error"),
    ("stdio", MODERN, "old code", "fail error-code-reserved"),
    ("stdio", LEGACY, "garbage ignored", "warn parse-error"),
    ("stdio", MODERN, "any jsonrpc", "warn invalid-request"),
    ("stdio", BATCHING, "no batches", "warn batch"),
    # Negotiation and capabilities
    ("stdio", LEGACY, "any version", "fail version-agreed"),
    ("http", MODERN, "any version", "fail unsupported-version"),
    ("stdio", LEGACY, "refuses versions", "warn version-offered"),
    ("stdio", LEGACY, "no initialize", "fail handshake"),
    ("stdio", MODERN, "no server/discover", "fail discover"),
    ("stdio", LEGACY, "exit at server/discover", "warn host-discover-first"),
    ("stdio", MODERN, ["server/discover", "result.supportedVersions", [MODERN, OLD]],
        "warn versions-listed"),
    ("stdio", MODERN, "any meta", "fail meta-required"),
    ("http", MODERN, "needs clientInfo", "fail client-info-optional"),
    ("stdio", LEGACY, ["initialize", "result.serverInfo"], "fail shape.InitializeResult"),
    ("http", LEGACY, ["initialize", "result.protocolVersion"], "fail shape.InitializeResult"),
    ("stdio", LEGACY, ["initialize", "result.capabilities.tools"], "fail tools-declared"),
    ("http", MODERN, "no prompts/list", "fail prompts-declared"),
    ("stdio", LEGACY, ["initialize", "result.capabilities.logging"], "fail logging-declared"),
    ("stdio", LEGACY, "no logging/setLevel", "fail log-level-accepted"),
    ("stdio", LEGACY, "no resources/subscribe", "fail subscribe-declared"),
    ("http", LEGACY, "no completion/complete", "fail completions-declared"),
    ("stdio", LEGACY, "no ping", "fail ping"),
    ("stdio", LEGACY, ["ping", "result.pong", True], "fail ping-result-empty"),
    ("stdio", LEGACY, "sampling", "fail capability-negotiated"),
    ("http", MODERN, "sampling", "fail requests-go-one-way"),
    # Shapes and lists
    ("stdio", MODERN, ["*", "result.resultType"], "fail shape.Result"),
    ("http", MODERN, ["*", "result.ttlMs", -1], "fail shape.CacheableResult"),
    ("stdio", MODERN, ["tools/call", "result.resultType", "done"], "fail result-type"),
    ("stdio", MODERN, ["prompts/list", "result.resultType", "input_required"],
        "fail input-required"),
    ("stdio", MODERN, ["*", "result._meta"], "warn sender-named"),
    ("stdio", LEGACY, ["prompts/list", "result.nextCursor", None], "fail shape.PaginatedResult"),
    ("stdio", OLD, ["tools/call", "result.content.0", AUDIO], "fail shape.CallToolResult"),
    ("http", LEGACY, ["tools/call", "result.content.0.text", 6], "fail shape.TextContent"),
    ("stdio", LEGACY, ["prompts/get", "result.messages.0.role", "system"],
        "fail shape.PromptMessage"),
    ("stdio", MODERN, ["resources/read", "result.contents.0.blob", "?"],
        "fail shape.BlobResourceContents"),
    ("stdio", LEGACY, ["notifications/message", "params.level", "warn"],
        "fail shape.LoggingMessageNotification"),
    ("stdio", LEGACY, ["completion/complete", "result.completion.values", ["a"] * 101],
        "fail completion-limit"),
    ("stdio", LEGACY, "cursor ignored", "fail paging-ends"),
    ("http", MODERN, "endless pages", "fail paging-ends"),
    ("stdio", LEGACY, "any cursor", "warn invalid-cursor"),
    ("stdio", MODERN, "scope varies", "fail pages-share-cache-scope"),
    ("stdio", MODERN, "shuffled", "warn tools-in-stable-order"),
    # Tools
    ("stdio", LEGACY, ["tools/list", f"{ERASE}.inputSchema"], "fail shape.Tool"),
    ("stdio", MODERN, ["tools/list", f"{ERASE}.inputSchema.properties", {"a": {"type": "str"}}],
        "fail schema-valid"),
    ("stdio", MODERN, ["tools/list", f"{ERASE}.inputSchema.properties", {"a": {"$ref": "#/a"}}],
        "fail schema-valid"),
    ("stdio", MODERN, ["tools/list", f"{TOOL}.inputSchema.properties.n.x-mcp-header", "a b"],
        "fail header-marks"),
    ("stdio", LEGACY, ["tools/list", f"{ERASE}.name", "list"], "warn names-unique"),
    ("stdio", LEGACY, ["tools/list", f"{ERASE}.name", "erase all"], "warn tool-name"),
    ("stdio", LEGACY, ["tools/list", f"{ERASE}.name", "all.erase"], "warn host-tool-name"),
    ("stdio", MODERN, ["tools/list", f"{ERASE}.inputSchema.anyOf", [{}]], "warn host-schema-root"),
    ("stdio", LEGACY, ["tools/list", f"{ERASE}.inputSchema.properties", {"a": {"type": "array"}}],
        "warn host-array-items"),
    ("stdio", LEGACY, ["tools/list", f"{ERASE}.inputSchema.properties", {"a": {}}],
        "warn host-parameter-type"),
    ("http", LEGACY, ["tools/call", "result.structuredContent.n", "6"], "fail output-schema"),
    ("stdio", MODERN, ["tools/call", "result.structuredContent"], "fail output-schema"),
    ("stdio", LEGACY, ["tools/call", "result.content", []], "warn structured-as-text"),
    ("stdio", LEGACY, "any tool", "warn unknown-tool"),
    ("stdio", MODERN, "any arguments", "warn arguments-validated"),
    ("stdio", LEGACY, "failing tool", "warn tool-failure-is-result"),
    # Progress, logging, cancellation, resources, prompts and subscriptions
    ("stdio", LEGACY, ["notifications/progress", "params.progress", 1], "fail progress-increases"),
    ("http", MODERN, "unasked progress", "fail progress-token"),
    ("stdio", MODERN, "log", "fail log-requested"),
    ("stdio", MODERN, "uncancellable", "warn cancellation-stops-call"),
    ("http", LEGACY, "runs on", "warn cancellation-stops-call"),
    ("stdio", LEGACY, "blocking", "warn cancellation-stops-call"),
    ("stdio", MODERN, "empty contents", "fail unknown-resource"),
    ("stdio", LEGACY, "any prompt", "warn prompt-arguments-required"),
    ("http", MODERN, "no subscriptions/listen", "fail subscription-acknowledged"),
    ("stdio", MODERN, "unacknowledged", "fail subscription-filter"),
    ("http", MODERN, "unfiltered", "fail subscription-filter"),
    ("stdio", MODERN, ["notifications/tools/list_changed", "params._meta"], "fail subscription-id"),
    # A server that ends or floods
    ("stdio", LEGACY, "exit at tools/list", "fail stays-up"),
    ("stdio", MODERN, "exit at tools/call", "fail stays-up"),
    ("http", LEGACY, "exit at prompts/get", "fail stays-up"),
    ("stdio", LEGACY, "exit at garbage", "fail stays-up"),
    ("stdio", LEGACY, "flood at tools/list", "fail no-flood"),
    ("http", LEGACY, "flood at tools/call", "fail no-flood"),
]
# With these, the check has to wait for its timeout.
SILENCES = [
    ("stdio", LEGACY, "hang at initialize", "fail responds"),
    ("http", MODERN, "hang at tools/list", "fail responds"),
    ("stdio", LEGACY, "id 0", "fail responds"),
    ("stdio", LEGACY, "no newline", "fail stdout-one-line"),
    ("stdio", LEGACY, "silent tool", "warn tool-answers"),
]
# fmt: on


def findings(transport, revision, mistake, timeout=wire.PATIENCE):
    with checking.target(transport, mistake, [revision]) as server:
        summary = checking.check(server, timeout=timeout)
    return {f"{each['level']} {each['id']}": each for each in summary["findings"]}


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("mistake", ["none", "slow tool", "long tool"])
def test_without_a_mistake_there_is_no_finding(transport, mistake):
    with checking.target(transport, mistake, wire.REVISIONS) as server:
        summary = checking.check(server)
    assert summary["findings"] == [] and summary["revisions"] == wire.REVISIONS


@pytest.mark.parametrize(("transport", "revision", "mistake", "expected"), MISTAKES, ids=str)
def test_a_mistake_is_named(transport, revision, mistake, expected):
    found = findings(transport, revision, mistake)
    assert list(found) == [expected], [each["message"] for each in found.values()]
    assert found[expected]["revision"] == (MODERN if "discover" in expected else revision)


@pytest.mark.parametrize(("transport", "revision", "mistake", "expected"), SILENCES, ids=str)
def test_a_silence_is_named(transport, revision, mistake, expected):
    assert expected in findings(transport, revision, mistake, timeout=2)


@pytest.mark.parametrize("seed", range(8))
def test_garbled_messages_give_findings_and_no_exception(seed):
    with checking.target(["stdio", "http"][seed % 2], f"seed {seed}", wire.ERAS) as server:
        summary = checking.check(server, timeout=2)
    assert summary["failures"] and report.as_text(summary, colour=False).encode()
    assert ElementTree.fromstring(report.as_junit(summary)).find("*/*/failure") is not None
