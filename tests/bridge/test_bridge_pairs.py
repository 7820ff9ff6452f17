"""Every pair of revisions, with real processes, through whatever both ends have."""

import itertools
import json

import pytest
import wire
from bridging import awaited, child, http_bridge, refusal, stdio_host, upstream
from conftest import Servers
from wire import MODERN, REVISIONS, text_of

WATCHED = "test://watched-resource"
PAGED = ("--page-size", "20")


@pytest.fixture(scope="module", params=REVISIONS)
def upstreams(request):
    """A daemon of one revision, and a bridge on HTTP in front of a stdio server of the same."""
    started, flags = Servers(), ("--protocol", request.param, "--strict", *PAGED)
    yield request.param, upstream(started, *flags), http_bridge(started, *child(*flags))
    started.stop()


@pytest.mark.parametrize("host_revision", REVISIONS)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_pair(servers, upstreams, host_revision, transport):
    revision, daemon, bridge = upstreams
    if transport == "stdio":
        able = {"capabilities": wire.ASKABLE, "answer": wire.agree}
        host = stdio_host(
            servers, daemon.url, "--protocol", host_revision, revision=host_revision, **able
        )
        bridge = host.process
    else:
        host = bridge.client(host_revision, wire.ASKABLE, wire.agree)
    older = min(host_revision, revision)
    for check in (lists, content, errors, progress_and_logs, input_requests, cancellation, changes):
        check(host, older)
    assert f"speaks {revision} over" in bridge.logged(
        f"the host speaks {host_revision} over {transport};"
    )


def lists(host, older):
    pages = [host.request("tools/list")]
    while "nextCursor" in pages[-1]:
        pages.append(host.request("tools/list", cursor=pages[-1]["nextCursor"]))
    tools = {tool["name"]: tool for page in pages for tool in page["tools"]}
    assert len(pages) > 1
    assert ("outputSchema" in tools["add"]) == (older >= "2025-06-18")
    assert ("icons" in tools["add"]) == (older >= "2025-11-25")
    assert ("ttlMs" in pages[0]) == ("resultType" in pages[0]) == (host.revision == MODERN)
    assert WATCHED in [item["uri"] for item in host.request("resources/list")["resources"]]
    assert host.request("resources/templates/list")["resourceTemplates"]
    assert host.request("prompts/list")["prompts"]


def content(host, older):
    assert host.text("echo", text="é\ud800\n") == "é\ud800\n"
    added = host.call("add", a=1, b=2)
    assert json.loads(text_of(added)) == {"sum": 3}
    assert ("structuredContent" in added) == (older >= "2025-06-18")
    kind = host.call("test_audio_content")["content"][0]["type"]
    assert kind == ("audio" if older >= "2025-03-26" else "resource")
    kind = host.call("link")["content"][0]["type"]
    assert kind == ("resource_link" if older >= "2025-06-18" else "text")
    assert (
        "42" in host.request("resources/read", uri="test://template/42/data")["contents"][0]["text"]
    )
    name = "test_prompt_with_arguments"
    prompt = host.request("prompts/get", name=name, arguments={"arg1": "a", "arg2": "b"})
    assert "arg1='a'" in prompt["messages"][0]["content"]["text"]
    ref, argument = {"type": "ref/prompt", "name": name}, {"name": "arg1", "value": "pari"}
    completed = host.request("completion/complete", ref=ref, argument=argument)
    assert completed["completion"]["values"] == ["paris"]
    assert host.text("slow_compute", seconds=0) == "Finished job"
    if isinstance(host, wire.Stdio):
        assert host.text("test_custom_headers", region="Zürich", priority=1) == "Zürich"


def errors(host, older):
    missing = refusal(host.request, "resources/read", uri="test://nothing")
    assert missing.code == (-32602 if host.revision == MODERN else -32002)
    assert refusal(host.request, "no/such").code == -32601
    failed = refusal(host.call, "fail", code=7, data={"a": 1})
    assert (failed.code, failed.data) == (7, {"a": 1})
    assert host.call("test_error_handling")["isError"]


def progress_and_logs(host, older):
    meta = {"progressToken": "mine"}
    host.request("tools/call", name="test_tool_with_progress", _meta=meta)
    told = [(m["params"]["progressToken"], m["params"]["progress"]) for m in host.heard]
    assert told == [("mine", 0), ("mine", 50), ("mine", 100)]
    assert ("message" in host.heard[0]["params"]) == (older >= "2025-03-26")
    for level, count in (("error", 0), ("debug", 3)):
        host.heard.clear()
        if host.revision != MODERN:
            host.request("logging/setLevel", level=level)
        meta = {wire.PREFIX + "logLevel": level} if host.revision == MODERN else {}
        host.request("tools/call", name="test_tool_with_logging", _meta=meta)
        assert [m["method"] for m in host.heard] == ["notifications/message"] * count
    host.heard.clear()


def input_requests(host, older):
    assert host.text("test_sampling", prompt="?") == "LLM response: Paris"
    assert "file:///project" in host.text("test_input_required_result_list_roots")
    if older >= "2025-06-18":
        assert host.text("test_input_required_result_multi_round") == "name likes color"
        prompt = host.converse("prompts/get", name="test_input_required_result_prompt")
        assert "accept" in prompt["messages"][0]["content"]["text"]
    else:
        assert "elicitation" in refusal(host.call, "test_elicitation", message="?").message


_jobs = itertools.count()


def cancellation(host, older):
    name = f"job {next(_jobs)}"
    message = host.message("tools/call", name="work", arguments={"name": name})
    if isinstance(host, wire.Stdio):
        host.send(message)
    elif host.revision == MODERN and older != MODERN:
        # A call that could answer input requests would have the process to itself.
        host = wire.Http(host.url, host.token, MODERN)
        message = host.message("tools/call", name="work", arguments={"name": name})
        (connection := host.socket()).sendall(host.raw(message))
    else:
        (connection := host.socket()).sendall(host.raw(message))
    wire.until(lambda: host.text("state", name=name) == "running")
    if isinstance(host, wire.Stdio) or host.revision != MODERN:
        host.notify("notifications/cancelled", requestId=message["id"])
    if not isinstance(host, wire.Stdio):
        connection.close()
    wire.until(lambda: host.text("state", name=name) == "cancelled")


def changes(host, older):
    events = host.listen(toolsListChanged=True, resourceSubscriptions=[WATCHED])
    host.call("broadcast")
    awaited(host, events, wire.LIST_CHANGED)
    host.call("touch")
    assert awaited(host, events, "notifications/resources/updated")["params"]["uri"] == WATCHED
    if events is not host:
        events.close()
