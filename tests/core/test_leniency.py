"""Slips of real clients are served, and `--strict` refuses each of them."""

import pytest
import wire
from wire import LEGACY, MODERN, PREFIX


def twice(client, message, name):
    value = client.headers(message)[name]
    return client.send(message, {name: f"{value}, {value}"})


def slips(process):
    old, new = process.client(LEGACY), process.client(MODERN)
    no_capabilities = new.message("tools/list", _meta={PREFIX + "clientCapabilities": []})
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": old.info}

    def initialize(headers=None, **changes):
        client = process.stranger()
        return client.send(client.message("initialize", **hello | changes), headers)

    return {
        "version twice": twice(old, old.message("tools/list"), "MCP-Protocol-Version"),
        "stateless version twice": twice(new, new.message("tools/list"), "MCP-Protocol-Version"),
        "session twice": twice(old, old.message("tools/list"), "Mcp-Session-Id"),
        "method twice": twice(new, new.message("tools/list"), "Mcp-Method"),
        "params": old.send(old.message("tools/list") | {"params": []}),
        "arguments": old.send(old.message("tools/call", name="greet", arguments=[])),
        "_meta": old.send(old.message("tools/call", name="greet", _meta=[])),
        "stateless capabilities": new.send(no_capabilities),
        "capabilities": initialize(capabilities=[]),
        "forgotten session": initialize({"Mcp-Session-Id": "from-before-a-restart"}),
        "live session": initialize({"Mcp-Session-Id": old.session}),
    }


def test_by_default_they_are_served(daemon):
    replies = slips(daemon)
    for name, reply in replies.items():
        assert reply.status == 200 and not reply.json()["result"].get("isError"), name
    assert replies["forgotten session"].headers["Mcp-Session-Id"].startswith("oc.")


def test_strict_refuses_them(servers):
    for name, reply in slips(servers.daemon("--strict")).items():
        assert reply.status == 400 and "(MCP 202" in reply.json()["error"]["message"], name


@pytest.mark.parametrize("revision", wire.ERAS)
def test_two_different_versions_are_refused(daemon, revision):
    client = daemon.client(revision)
    headers = {"MCP-Protocol-Version": f"{revision}, 2025-06-18"}
    assert client.send(client.message("tools/list"), headers).status == 400


def test_a_value_that_only_looks_repeated_is_kept(daemon):
    client = daemon.client()
    message = client.message("tools/call", name="test_custom_headers", arguments={"region": "a, a"})
    result = client.send(message, {"Mcp-Param-Region": "a, a"}).json()["result"]
    assert wire.text_of(result) == "a, a"
    assert client.send(message, {"Mcp-Param-Region": "a"}).status == 400


def test_a_capability_may_be_an_empty_array(daemon):
    client = daemon.client(LEGACY, {"roots": []}, wire.agree)
    assert "file:///project" in client.text("test_input_required_result_list_roots")
