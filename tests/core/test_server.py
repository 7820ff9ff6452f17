"""Tools, resources, prompts, progress, logs and cancellation, in both eras and transports."""

import json
import re
import uuid

import jsonschema
import pytest
import wire
from wire import ERAS, LEGACY, LIST_CHANGED, MODERN, Refused, text_of

pytestmark = pytest.mark.parametrize("revision", ERAS)


def code_of(function, *arguments, **keywords):
    with pytest.raises(Refused) as raised:
        function(*arguments, **keywords)
    return raised.value.code


def test_failures_that_a_model_can_act_on(connect, revision):
    client = connect(revision)
    for name, arguments, text in [
        ("echo", {}, "Error: Missing required argument(s): text"),
        ("sleep", {"seconds": -1}, "Error: 'seconds' must be at least 0"),
        ("link", {"x": 1}, "Error: Unsupported argument(s): x. Supported: none"),
        ("crash", {"name": "oops"}, "Error: ZeroDivisionError: oops"),
        ("crash_in_nursery", {}, "from inside"),
        ("misfit", {}, "Error: TypeError: the result does not fit the output schema"),
        ("exits", {}, "Error: SystemExit: 3"),
        ("not_json", {}, "Error: ValueError: Out of range float"),
    ]:
        result = client.call(name, **arguments)
        assert result["isError"] and text_of(result).startswith(text)
    assert code_of(client.call, "absent") == -32602
    assert code_of(client.request, "tools/call", name="echo", arguments=[1]) == -32602
    assert code_of(client.request, "no/such") == -32601


def test_generated_definitions_suit_strict_hosts(servers, revision):
    tools = servers.stdio("--toolset", "browser", revision=revision).tools()
    del tools["json_schema_2020_12_tool"]  # Its schema is its own.

    def check(schema):
        assert not schema.keys() & {"oneOf", "anyOf", "allOf", "$ref"}
        assert schema.get("type") != "array" or "items" in schema
        for field in schema.get("properties", {}).values():
            assert "type" in field
            check(field)

    for name, tool in tools.items():
        assert re.fullmatch(r"[A-Za-z0-9_]{1,45}", name) and tool["description"]
        assert (
            tool["inputSchema"]["type"]
            == tool.get("outputSchema", tool["inputSchema"])["type"]
            == "object"
        )
        check(tool["inputSchema"])


def test_structured_output_fits_its_schema_and_is_text_too(daemon, revision):
    client = daemon.client(revision)
    result = client.call("add", a="1.5", b=2)
    assert result["structuredContent"] == json.loads(text_of(result)) == {"sum": 3.5}
    jsonschema.validate(result["structuredContent"], client.tools()["add"]["outputSchema"])


def test_progress_needs_a_token_rises_and_ends_with_the_response(connect, revision):
    client = connect(revision, wire.ASKABLE, wire.agree)
    client.call("sleep", seconds=0.05)
    assert not client.heard
    client.converse("tools/call", name="wavering", _meta={"progressToken": 0})
    client.tools()
    reported = [
        (note["params"]["progressToken"], note["params"]["progress"]) for note in client.heard
    ]
    # Each round of a stateless call is a request of its own.
    assert reported == [
        (0, done) for done in ([1, 3, 1, 3, 4] if revision == MODERN else [1, 3, 4])
    ]


def test_logs_follow_the_level(connect, revision):
    client = connect(revision)

    def logs(level):
        meta = {wire.PREFIX + "logLevel": level} if revision == MODERN else {}
        if not meta:
            client.request("logging/setLevel", level=level)
        client.heard.clear()
        client.request("tools/call", name="test_tool_with_logging", _meta=meta)
        return len(client.heard)

    assert (logs("debug"), logs("error"), code_of(logs, "loud")) == (3, 0, -32602)


def test_a_cancelled_call_stops_and_gets_no_response(connect, revision):
    client, name = connect(revision), str(uuid.uuid4())
    message = client.message("tools/call", name="work", arguments={"name": name})
    if isinstance(client, wire.Stdio):
        client.send(message)
    else:
        (sock := client.socket()).sendall(client.raw(message, {"Connection": "close"}))
    wire.until(lambda: client.text("state", name=name) == "running")
    client.notify("notifications/cancelled", requestId="unknown")
    assert client.text("state", name=name) == "running"
    for _ in range(2):  # The second time, it has finished.
        client.notify("notifications/cancelled", requestId=message["id"])
    if isinstance(client, wire.Http):
        with sock:
            assert revision == MODERN or b"jsonrpc" not in sock.makefile("rb").read()
    wire.until(lambda: client.text("state", name=name) == "cancelled")
    assert client.tools() and not client.heard


def test_pages_skip_nothing_when_the_list_changes(servers, revision):
    client = servers.stdio("--page-size", "7", revision=revision)
    page, names = client.request("tools/list"), []
    client.call("test_trigger_tool_change")
    while names.extend(tool["name"] for tool in page["tools"]) or "nextCursor" in page:
        assert len(page["tools"]) == 7
        page = client.request("tools/list", cursor=(cursor := page["nextCursor"]))
    assert names == [*servers.stdio().tools(), "toggled"]
    assert code_of(client.request, "prompts/list", cursor=cursor) == -32602
    assert code_of(client.request, "tools/list", cursor="nonsense") == -32602


def test_resources_and_templates(connect, revision):
    client = connect(revision, wire.ASKABLE, wire.agree)

    def read(uri):
        return client.converse("resources/read", uri=uri)

    assert read("extra://files/a/b%20c")["contents"] == [
        {"uri": "extra://files/a/b%20c", "text": "a/b c"}
    ]
    assert "blob" in read("test://static-binary")["contents"][0]
    for uri in ("extra://files/absent", "test://template/1/2/data"):
        assert code_of(read, uri) == (-32602 if revision == MODERN else -32002)
    results = map(read, ("test://static-text", "extra://files/a", "extra://files/secret"))
    hints = [(result.get("ttlMs"), result.get("cacheScope")) for result in results]
    modern = [(60000, "public"), (5, "private"), (0, "private")]
    assert hints == (modern if revision == MODERN else [(None, None)] * 3)
    assert client.request("tools/list").get("cacheScope") == (
        "private" if revision == MODERN else None
    )


def test_resource_subscriptions(connect, revision):
    client, uri = connect(revision), "test://watched-resource"
    events = client.listen(resourceSubscriptions=[uri])
    client.call("touch")
    assert (client.heard.pop() if client.heard else next(events))["params"]["uri"] == uri
    if revision == LEGACY:
        client.request("resources/unsubscribe", uri=uri)
        client.call("touch"), client.call("broadcast")
        assert (client.heard.pop(0) if client.heard else next(events))["method"] == LIST_CHANGED


def test_prompts_and_completion(connect, revision):
    client, name = connect(revision), "test_prompt_with_arguments"
    result = client.request("prompts/get", name=name, arguments={"arg1": "a", "arg2": "b"})
    assert "arg1='a', arg2='b'" in result["messages"][0]["content"]["text"]
    assert code_of(client.request, "prompts/get", name=name, arguments={"arg1": "a"}) == -32602
    assert code_of(client.request, "prompts/get", name="absent") == -32602
    typed = {"name": "arg1", "value": "PAR"}
    result = client.request(
        "completion/complete", ref={"type": "ref/prompt", "name": name}, argument=typed
    )
    assert result["completion"] == {
        "values": ["paris", "park", "party"],
        "total": 3,
        "hasMore": False,
    }
    absent = {"type": "ref/resource", "uri": "absent"}
    assert code_of(client.request, "completion/complete", ref=absent, argument=typed) == -32602


def test_minimal_starts_only_a_legacy_session_at_the_first_tier(servers, revision):
    process = servers.daemon("--toolset", "browser", "--minimal", CHROME_BINARY="/no/chrome")
    client, other, third = (process.client(revision) for _ in range(3))
    assert "cookies" in process.stranger().tools()
    if revision == MODERN:
        assert "cookies" in client.tools() and "expand_tools" not in client.tools()
        return
    streams = [each.listen() for each in (client, other, third)]
    assert "expand_tools" in client.tools() and "cookies" not in client.tools()
    assert client.text("expand_tools", tier="2").startswith("Tool tier expanded to 2. Now exposing")
    third.call("cookies", tabId="none", action="get")  # A hidden tool runs, and raises the tier.
    assert ["cookies" in each.tools() for each in (client, other, third)] == [True, False, True]
    for each in (client, other, third):
        each.fetch("DELETE")
    assert [[event["method"] for event in s] for s in streams] == [
        [LIST_CHANGED],
        [],
        [LIST_CHANGED],
    ]
