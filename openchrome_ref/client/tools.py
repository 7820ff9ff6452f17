"""A request from start to end, with what tools need: their headers, and their tasks followed."""

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs
import trio

from .. import jsonrpc, mcp_headers
from ..jsonrpc import Json, Request, RpcError, expect
from ..logs import log
from ..revisions import LISTS, TASKS
from .connection import Caller, Client, Stale, offers
from .streamable_http import Streamable
from .target import Down
from .transport import Link

MAX_TOOLS = 10_000  # That a client remembers,
MAX_PAGES = 100  # from this many pages of the list.
_FASTEST_POLL = 0.05


@attrs.frozen
class Tool:
    """What a call needs to know of a tool's definition."""

    mirrors: mcp_headers.Mirrors = ()
    read_only: bool = False
    needs_task: bool = False  # 2025-11-25, Tasks, Tool-Level Negotiation.


_UNKNOWN = Tool()


def _mirrors_headers(link: Link) -> bool:
    return link.revision.stateless and isinstance(link, Streamable)


def member(value: Json, name: str) -> Json:
    """The object of that name, whatever an upstream put there."""
    found = value.get(name)
    return found if type(found) is dict else {}


async def request(client: Client, link: Link, method: str, params: Json, caller: Caller) -> Json:
    """The upstream's result, which may be a task or a request for input."""
    if method == "tools/call":
        return await _call_tool(client, link, params, caller)
    result = await client.request(method, params, caller)
    if field := LISTS.get(method):
        items = result.get(field)
        if type(items) is not list or not all(type(item) is dict for item in items):
            raise client.upstream.failure(f"answered {method} without a list of {field}")
        if method == "tools/list":
            result["tools"] = [tool for tool in items if _learn(client, link, tool)]
    return result


def _learn(client: Client, link: Link, definition: Json) -> bool:
    """Remember a tool. False if it must be left out (2026-07-28, Streamable HTTP)."""
    name = str(definition.get("name"))
    try:
        marks = mcp_headers.mirrors(member(definition, "inputSchema"))
    except ValueError as error:
        if _mirrors_headers(link):
            log.warning("the upstream's tool %s is left out: %s", name, error)
            return False
        marks = ()
    needs_task = member(definition, "execution").get("taskSupport") == "required"
    definition.pop("execution", None)  # Whoever calls through us needs no tasks for it.
    if len(client.tools) >= MAX_TOOLS:
        client.tools.clear()
    client.tools[name] = Tool(marks, reads_only(definition), needs_task)
    return True


def reads_only(definition: Json) -> bool:
    return member(definition, "annotations").get("readOnlyHint") is True


async def find_tool(client: Client, link: Link, name: str, capabilities: Json) -> Tool:
    """A tool's definition. The list is read once, and again after it changed."""
    if not client.listed or client.listing.locked():
        async with client.listing:
            if not client.listed:
                await _list_tools(client, link, Caller(capabilities))
    tool: Tool = client.tools.get(name, _UNKNOWN)
    return tool


async def _list_tools(client: Client, link: Link, caller: Caller) -> None:
    page: Json = {}
    client.listed = True  # Already, so that a change in the meantime counts.
    try:
        for _ in range(MAX_PAGES):
            result = await request(client, link, "tools/list", page, caller)
            if not (page := jsonrpc.without_none(cursor=result.get("nextCursor"))):
                break
    except BaseException as error:
        client.listed &= type(error) is RpcError  # That is an answer; after others, ask again.
        if not isinstance(error, RpcError) or isinstance(error, Stale | Down):
            raise


async def _call_tool(client: Client, link: Link, params: Json, caller: Caller) -> Json:
    name, tool = expect(params, "name", str), _UNKNOWN
    old_tasks = link.revision.legacy and offers(link, "tasks", "requests", "tools") is not None
    if old_tasks or _mirrors_headers(link):
        tool = await find_tool(client, link, name, caller.capabilities)
    if old_tasks and tool.needs_task:
        result = await client.request("tools/call", params | {"task": {}}, caller)
        if "task" not in result:
            return result
        with _following(client, member(result, "task").get("taskId"), caller) as task:
            return await client.request("tasks/result", task, caller)
    try:
        return await client.request("tools/call", params, caller, tool.mirrors)
    except RpcError as error:
        if error.code != jsonrpc.HEADER_MISMATCH or error.status != 400:
            raise
        client.listed = False  # It did not run, and its definition may have changed.
        if (
            changed := await find_tool(client, link, name, caller.capabilities)
        ).mirrors == tool.mirrors:
            raise
        return await client.request("tools/call", params, caller, changed.mirrors)


@contextlib.contextmanager
def _following(client: Client, id: Any, caller: Caller) -> Iterator[Json]:
    """Give the params that name a task, and cancel that task if the block does not see it end."""
    task = {"taskId": id}
    try:
        yield task
    except BaseException as error:
        if link := client.live:
            link.spawn(client.request, "tasks/cancel", task, Caller(caller.capabilities))
        if isinstance(error, Stale):  # The call has begun, so it must not be made again.
            raise client.upstream.failure("has lost the task of this call") from None
        raise


def with_tasks(capabilities: Json) -> Json:
    return capabilities | {"extensions": member(capabilities, "extensions") | {TASKS: {}}}


async def follow(client: Client, state: Json, caller: Caller) -> Json:
    """The result of a task of the tasks extension, whose questions go to the caller."""
    answered: set[str] = set()
    caller.capabilities = with_tasks(caller.capabilities)
    with _following(client, state.get("taskId"), caller) as task:
        while True:
            state = await client.request("tasks/get", task, caller)
            if state.get("status") not in ("working", "input_required"):
                break
            named = member(state, "inputRequests")
            if (name := next((name for name in named if name not in answered), None)) is not None:
                question = member(named, name)
                asked = Request(name, str(question.get("method")), member(question, "params"))
                answers = {"inputResponses": {name: await caller.ask(asked)}}
                await client.request("tasks/update", task | answers, caller)
                answered.add(name)
            else:
                interval = state.get("pollIntervalMs")
                interval = interval / 1000 if isinstance(interval, int | float) else 1
                await trio.sleep(max(interval, _FASTEST_POLL))
    match state:
        case {"status": "completed", "result": dict(result)}:
            return result
        case {"status": "failed", "error": {"code": int(code), "message": str(message)} as error}:
            raise RpcError(code, message, error.get("data"))
    raise client.upstream.failure(f"ended this call's task as {state.get('status')}")
