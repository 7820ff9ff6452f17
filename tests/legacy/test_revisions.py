"""Each client gets what its revision defines, and loses nothing that it could read."""

import json

import pytest
import wire
from wire import LEGACY, LEGACY_REVISIONS, MODERN, REVISIONS, Refused, text_of


@pytest.mark.parametrize("revision", REVISIONS)
def test_content_and_definitions(connect, revision):
    client = connect(revision)
    [sound], [link] = (client.call(name)["content"] for name in ("test_audio_content", "link"))
    assert sound["type"] == ("audio" if revision >= "2025-03-26" else "resource")
    assert (sound.get("data") or sound["resource"]["blob"]).startswith("UklGR")
    assert link["type"] == ("resource_link" if revision >= "2025-06-18" else "text")
    assert "test://static-text" in json.dumps(link)

    result = client.call("only_structured")
    if revision < "2025-06-18":
        assert "structuredContent" not in result and json.loads(text_of(result)) == {"a": 1}
    result = client.call("numbers")
    assert ("structuredContent" in result) is (revision == MODERN) and text_of(result) == "[1,2]"
    assert ("resultType" in result) is (revision == MODERN)

    listed = client.request("tools/list")
    add = next(tool for tool in listed["tools"] if tool["name"] == "add")
    since = {
        "annotations": "2025-03-26",
        "title": "2025-06-18",
        "outputSchema": "2025-06-18",
        "icons": LEGACY,
    }
    lost = {name for name in since if revision < since[name]}
    assert add.keys() == {"name", "description", "inputSchema", *since} - lost
    assert listed.get("_meta", {}).get("openchrome/newer", {}).get("add", {}).keys() == lost
    assert "Add two numbers" in json.dumps(add) and "add.png" in json.dumps(add)

    client.request("tools/call", name="test_tool_with_progress", _meta={"progressToken": 1})
    assert ("message" in client.heard[0]["params"]) is (revision >= "2025-03-26")


@pytest.mark.parametrize("revision", REVISIONS)
def test_batches_and_unreadable_ids(connect, revision):
    client = connect(revision)
    client.tools()
    messages = [client.message("tools/call", name="echo", arguments={"text": t}) for t in "ab"]
    answer = next(client.start([*messages, {"jsonrpc": "2.0", "method": "notifications/x"}]))
    if revision == "2025-03-26":
        assert {r["id"]: text_of(r["result"]) for r in answer} == {
            messages[0]["id"]: "a",
            messages[1]["id"]: "b",
        }
        assert [r["error"]["code"] for r in next(client.start([1]))] == [-32600]
        answer = next(client.start([client.message("initialize")]))
    assert answer["error"]["code"] == -32600
    assert answer.get("id", "omitted") == ("omitted" if revision >= LEGACY else None)


def test_questions_are_put_as_an_older_client_knows_them(daemon):
    client = daemon.client("2025-06-18", wire.ASKABLE, wire.agree)
    assert client.text("test_elicitation_sep1034_defaults")
    with pytest.raises(Refused, match="cannot carry a multi-select"):
        client.call("test_elicitation_sep1330_enums")
    with pytest.raises(Refused, match="did not declare"):
        daemon.client("2025-03-26", wire.ASKABLE).call("test_elicitation", message="m")


def test_the_version_of_a_legacy_request(daemon):
    for asked in (*LEGACY_REVISIONS, MODERN, "1.0"):
        hello = daemon.stranger("2025-03-26").request("initialize", protocolVersion=asked)
        assert hello["protocolVersion"] == (asked if asked in LEGACY_REVISIONS else LEGACY)
        assert hello["instructions"] == "Tools for the tests."
    for client, kind in [(daemon.client(LEGACY), "resource_link"), (daemon.stranger(), "text")]:
        reply = client.send(
            client.message("tools/call", name="link"), {"MCP-Protocol-Version": None}
        )
        assert reply.json()["result"]["content"][0]["type"] == kind
        assert client.send(client.message("ping"), {"MCP-Protocol-Version": "1999"}).status == 400


def test_a_server_of_2026_alone(servers):
    process = servers.daemon("--protocol", MODERN, OPENCHROME_TRANSPORT="both")
    assert process.client().request("server/discover")["supportedVersions"] == [MODERN]
    for old in (process.stranger(), wire.Stdio(process, LEGACY)):
        with pytest.raises(Refused, match=f"speaks {MODERN}"):
            old.handshake()
    old = process.stranger()
    assert [old.fetch(method).status for method in ("GET", "DELETE")] == [405, 405]
    assert old.send(old.message("tools/list")).status == 400


def test_a_server_of_older_revisions_alone(servers):
    flags = ("--protocol", "2024-11-05", "--protocol", "2025-06-18")
    process = servers.daemon(*flags, OPENCHROME_TRANSPORT="both")
    new = process.client()
    probe = new.send(new.message("server/discover"))
    assert (probe.status, probe.json()["error"]["code"]) == (400, -32600)
    with pytest.raises(Refused, match="-32601"):
        wire.Stdio(process, MODERN).request("server/discover")
    assert (
        process.stranger().request("initialize", protocolVersion=LEGACY)["protocolVersion"]
        == "2025-06-18"
    )
