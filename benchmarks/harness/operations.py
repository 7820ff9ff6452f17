"""The operations that the features suite times. Each uses `servers/catalog.py` and checks it."""

import base64
import random

import attrs

from . import contenders, messages
from .clients import BlockingClient, BlockingHttpClient
from .errors import ContenderError
from .messages import Json

OTHER_TOOLS = 6  # The catalog has these beside its numbered tools.
ANSWER = {"action": "accept", "content": {"word": "yes"}}


@attrs.frozen
class Scale:
    """How large the server's lists and the client's requests are."""

    items: int  # The number of tools, and likewise of resources, templates and keys.
    size: int  # The length of a text or a blob.
    rounds: int  # The number of input requests in one call.
    steps: int  # The number of progress notifications in one call.
    keys: list[str] = attrs.Factory(list)


def list_tools(client: BlockingClient, scale: Scale) -> None:
    _list(client, "tools", scale.items + OTHER_TOOLS)


def list_resources(client: BlockingClient, scale: Scale) -> None:
    _list(client, "resources", scale.items)


def _list(client: BlockingClient, kind: str, expected: int) -> None:
    page = client.call(f"{kind}/list", {})
    items = page[kind]
    while "nextCursor" in page:
        page = client.call(f"{kind}/list", {"cursor": page["nextCursor"]})
        items += page[kind]
    if len({item.get("uri", item["name"]) for item in items}) != expected:
        raise ContenderError(f"the list of {kind} has {len(items)} items, not {expected}")


def call_any_tool(client: BlockingClient, scale: Scale) -> None:
    text = messages.random_text(32)
    params = messages.tool(f"echo_{random.randrange(scale.items)}", text=text)
    messages.check_text(client.call("tools/call", params), text)


def call_plain_function(client: BlockingClient, scale: Scale) -> None:
    text = messages.random_text(scale.size)
    messages.check_text(client.call("tools/call", messages.tool("echo_in_thread", text=text)), text)


def call_with_nested_arguments(client: BlockingClient, scale: Scale) -> None:
    lines = [{"product": "pen", "quantity": 2, "tags": ["red", "fine"]}] * scale.items
    result = client.call("tools/call", messages.tool("total", lines=lines))
    messages.check_text(result, str(2 * scale.items))


def call_with_progress(client: BlockingClient, scale: Scale) -> None:
    request = client.request("tools/call", messages.tool("count", steps=scale.steps))
    request["params"]["_meta"]["progressToken"] = request["id"]
    before = client.notifications
    client.send(request)
    messages.check_text(messages.result_of(client.receive(), request["id"]), "done")
    if (received := client.notifications - before) != scale.steps:
        raise ContenderError(f"{received} progress notifications came, not {scale.steps}")


def read_any_resource(client: BlockingClient, scale: Scale) -> None:
    _read(client, f"bench://notes/{random.randrange(scale.items)}", "text", "note")


def read_any_template(client: BlockingClient, scale: Scale) -> None:
    key = messages.random_text(8)
    _read(client, f"bench://tables/{random.randrange(scale.items)}/{key}", "text", key)


def read_blob(client: BlockingClient, scale: Scale) -> None:
    expected = base64.b64encode(bytes(scale.size)).decode()
    _read(client, f"bench://bytes/{scale.size}", "blob", expected)


def _read(client: BlockingClient, uri: str, field: str, expected: str) -> None:
    if client.call("resources/read", {"uri": uri})["contents"][0].get(field) != expected:
        raise ContenderError(f"{uri} has the wrong contents")


def answer_input_requests(client: BlockingClient, scale: Scale) -> None:
    client.capabilities = {"elicitation": {}}
    text = messages.random_text(32)
    params = messages.tool("interview", text=text, rounds=scale.rounds)
    result = client.call("tools/call", params)
    while result["resultType"] == "input_required":
        retry: Json = {"inputResponses": dict.fromkeys(result["inputRequests"], ANSWER)}
        if "requestState" in result:
            retry["requestState"] = result["requestState"]
        result = client.call("tools/call", params | retry)
    messages.check_text(result, text + "yes" * scale.rounds)


def run_task(client: BlockingClient, scale: Scale) -> None:
    client.capabilities = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    text = messages.random_text(scale.size)
    task = client.call("tools/call", messages.tool("echo_later", text=text))
    while task["resultType"] == "task" or task["status"] == "working":
        task = client.call("tasks/get", {"taskId": task["taskId"]})
    messages.check_text(task.get("result", task), text)


def call_with_any_key(client: BlockingClient, scale: Scale) -> None:
    assert isinstance(client, BlockingHttpClient)
    client.headers |= contenders.bearer(random.choice(scale.keys))
    client.echo(messages.random_text(32))
