"""Each feature of `catalog` as one whole, checked operation of a client."""

import base64
import random

import attrs

from . import messages, servers
from .bench import Failed
from .clients import Client, HttpClient
from .messages import Json

ANSWER = {"action": "accept", "content": {"word": "yes"}}


@attrs.frozen
class World:
    """How large everything is."""

    items: int  # tools, resources, templates and keys, of each
    size: int  # of a text or a blob
    rounds: int
    keys: list[str] = attrs.Factory(list)


def list_tools(client: Client, world: World) -> None:
    _list(client, "tools", world.items + 3)


def list_resources(client: Client, world: World) -> None:
    _list(client, "resources", world.items)


def _list(client: Client, kind: str, expected: int) -> None:
    page = client.call(f"{kind}/list", {})
    items = page[kind]
    while "nextCursor" in page:
        page = client.call(f"{kind}/list", {"cursor": page["nextCursor"]})
        items += page[kind]
    if len({item.get("uri", item["name"]) for item in items}) != expected:
        raise Failed(f"the list of {kind} has {len(items)} items for {expected}")


def call_any_tool(client: Client, world: World) -> None:
    text = messages.random_text(32)
    params = messages.tool(f"echo_{random.randrange(world.items)}", text=text)
    messages.check_text(client.call("tools/call", params), text)


def read_any_resource(client: Client, world: World) -> None:
    _read(client, f"bench://notes/{random.randrange(world.items)}", "text", "note")


def read_any_template(client: Client, world: World) -> None:
    key = messages.random_text(8)
    _read(client, f"bench://tables/{random.randrange(world.items)}/{key}", "text", key)


def read_blob(client: Client, world: World) -> None:
    expected = base64.b64encode(bytes(world.size)).decode()
    _read(client, f"bench://bytes/{world.size}", "blob", expected)


def _read(client: Client, uri: str, field: str, expected: str) -> None:
    if client.call("resources/read", {"uri": uri})["contents"][0].get(field) != expected:
        raise Failed(f"{uri} has the wrong contents")


def answer_questions(client: Client, world: World) -> None:
    client.capabilities = {"elicitation": {}}
    text = messages.random_text(32)
    params = messages.tool("interview", text=text, rounds=world.rounds)
    result = client.call("tools/call", params)
    while result["resultType"] == "input_required":
        retry: Json = {"inputResponses": dict.fromkeys(result["inputRequests"], ANSWER)}
        if "requestState" in result:
            retry["requestState"] = result["requestState"]
        result = client.call("tools/call", params | retry)
    messages.check_text(result, text + "yes" * world.rounds)


def run_task(client: Client, world: World) -> None:
    client.capabilities = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    text = messages.random_text(world.size)
    task = client.call("tools/call", messages.tool("echo_later", text=text))
    while task["resultType"] == "task" or task["status"] == "working":
        task = client.call("tasks/get", {"taskId": task["taskId"]})
    messages.check_text(task.get("result", task), text)


def call_with_any_key(client: Client, world: World) -> None:
    assert isinstance(client, HttpClient)
    client.headers |= servers.bearer(random.choice(world.keys))
    client.echo(messages.random_text(32))
