"""One mistake in an author's function costs one call, and touches no other."""

import http.client
import json

import pytest
import wire
from conftest import Servers
from mistakes import MISTAKES
from wire import ASKABLE, ERAS, LEGACY, MODERN, TASKS, Refused, text_of, until


@pytest.fixture(scope="module")
def process(_trace):
    servers = Servers()
    yield servers.daemon("--toolset", "mistakes:tools", OPENCHROME_TRANSPORT="both")
    servers.processes[0].stop()  # Its log is full of errors, on purpose.


@pytest.fixture(params=["stdio", "http"])
def connect(request, process):
    if request.param == "http":
        return process.client
    return lambda *arguments: wire.Stdio(process, *arguments).handshake()


def final_state(client, task):
    def look():
        state = client.request("tasks/get", taskId=task["taskId"])
        for key, request in state.get("inputRequests", {}).items():
            answers = {key: client._ask(request | {"key": key})}
            client.request("tasks/update", taskId=task["taskId"], inputResponses=answers)
        return state["status"] in ("completed", "failed") and state

    return until(look)


def fails(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords).get("isError")
    except Refused as error:
        return type(error.code) is int and type(error.message) is str


@pytest.mark.parametrize("revision", ERAS)
def test_each_mistake_gives_an_error_and_the_next_call_works(connect, revision):
    client, prompt = connect(revision), {"type": "ref/prompt", "name": "blunder_prompt"}
    for name in MISTAKES:
        typed = {"name": "name", "value": name}
        assert fails(client.call, "blunder", name=name), name
        assert fails(client.request, "resources/read", uri=f"blunder://{name}"), name
        assert fails(client.request, "prompts/get", name=prompt["name"], arguments={"name": name})
        assert fails(client.request, "completion/complete", ref=prompt, argument=typed), name
        assert client.text("echo", text=name) == name


def test_each_mistake_ends_only_its_task(connect):
    client = connect(MODERN, TASKS)
    for name in MISTAKES:
        state = final_state(client, client.call("blunder", name=name))
        assert state["status"] == "failed" or state["result"]["isError"], name


def on_one_connection(client, *messages):
    connection = http.client.HTTPConnection(client.url.split("/")[2], timeout=wire.PATIENCE)
    for message in messages:
        headers = {name: value for name, value in client.headers(message).items() if value}
        connection.request("POST", "/mcp", json.dumps(message), headers)
        yield json.loads(connection.getresponse().read())["result"]
    connection.close()


def test_a_call_that_has_replied_cannot_touch_the_next_on_its_connection(process):
    client = process.client(MODERN, TASKS)
    task, slept = on_one_connection(
        client,
        client.message("tools/call", name="hang_up_as_task"),
        client.message("tools/call", name="sleep", arguments={"seconds": 0.3}),
    )
    assert text_of(slept) == "Slept 0.3 s"
    assert text_of(final_state(client, task)["result"]) == "done"
    for client in (process.client(MODERN), process.client(LEGACY)):
        again = client.message("tools/call", name="use_earlier_calls", _meta={"progressToken": 1})
        assert list(map(text_of, on_one_connection(client, again, again, again))) == ["done"] * 3


def test_a_context_variable_stays_within_its_call(process):
    client, pipe = process.client(), wire.Stdio(process, MODERN)
    message = client.message("tools/call", name="remember", arguments={"name": "a secret"})
    assert list(map(text_of, on_one_connection(client, message, message))) == ["nobody"] * 2
    pipe.write((json.dumps(message) + "\n").encode() * 2)
    assert [text_of(next(pipe)["result"]) for _ in range(2)] == ["nobody"] * 2


def test_a_thread_may_announce_a_change_and_detach(process):
    client = process.client(MODERN, TASKS)
    events = client.listen(resourceSubscriptions=["test://watched-resource"])
    for tool in ("update_from_thread", "touch", "update_from_thread"):
        client.call(tool)
        assert next(events)["params"]["uri"] == "test://watched-resource"
    assert text_of(final_state(client, client.call("detach_from_thread"))["result"]) == "done"


def spare_the_thesis(method, params):
    return {"action": "decline" if "thesis" in params["message"] else "accept"}


@pytest.mark.parametrize(("revision", "tasks"), [(LEGACY, {}), (MODERN, {}), (MODERN, TASKS)])
def test_requests_with_one_name_each_get_their_own_answer(process, revision, tasks):
    client = process.client(revision, ASKABLE | tasks, spare_the_thesis)
    result = client.call("delete_each")
    assert text_of(final_state(client, result)["result"] if tasks else result) == "junk log"
    assert [asked["params"]["message"] for asked in client.asked] == ["junk", "thesis", "log"]
    if tasks:
        assert len({asked["key"] for asked in client.asked}) == 3


@pytest.mark.parametrize("revision", ERAS)
def test_the_same_request_made_again_is_asked_again(process, revision):
    actions = iter(["accept", "accept", "decline"])
    client = process.client(revision, ASKABLE, lambda *_: {"action": next(actions)})
    assert client.text("ask_until_declined") == "2"


@pytest.mark.parametrize("revision", ERAS)
def test_an_answer_does_not_count_for_a_request_that_has_changed(servers, revision):
    flags = ("--toolset", "mistakes:tools")
    client = servers.stdio(*flags, revision=revision, capabilities=ASKABLE, answer=spare_the_thesis)
    assert client.text("delete_what_changes") == "nothing"
    assert [asked["params"]["message"] for asked in client.asked] == ["junk", "junk thesis"]


def test_an_answer_does_not_count_for_a_request_that_was_not_sent_yet(process):
    client = process.client(MODERN, ASKABLE)
    state = client.request("tools/call", name="delete_each")["requestState"]
    answers = {key: {"action": "accept"} for key in ("confirm", "confirm-2", "confirm-3")}
    result = client.request(
        "tools/call", name="delete_each", requestState=state, inputResponses=answers
    )
    assert result["inputRequests"]["confirm-2"]["params"]["message"] == "thesis"
