"""The handler that serves toolsets: lists, calls, scopes and tiers. It knows no transport."""

import collections
import functools
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, cast
from urllib.parse import unquote

import attrs
import trio

from . import jsonrpc, logs, schema, translate
from .handler import Call, InputRequired, Session, ToolError
from .input_requests import StateSigner
from .jsonrpc import INVALID_PARAMS, Json, RpcError, expect, without_none
from .lifecycle import VERSION
from .mcp_headers import Mirrors
from .metrics import Metrics
from .revisions import TASKS
from .settings import Settings, UsageError
from .subscriptions import LIST_EVENTS, MAX_SUBJECT, Fanout, Listener
from .tasks import Tasks
from .toolset import Item, Kind, Toolset

TOP_TIER = 3
MAX_COMPLETIONS = 100
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "extensions": {TASKS: {}},
}


@attrs.frozen
class ExpandTools:
    tier: Literal["2", "3"] = schema.param("The tier to show")


class Server:
    def __init__(self, toolsets: Sequence[Toolset], settings: Settings, metrics: Metrics) -> None:
        self.info = {"name": settings.name, "version": VERSION}
        self.fanout = Fanout()
        self._settings, self._metrics = settings, metrics
        self._tasks = Tasks(settings, self.fanout)
        self._signer = StateSigner(settings.state_secret)
        self._active = 0
        self._tiers = Toolset()
        self._tiers.tool("expand_tools", read_only=True)(self._expand_tools)
        self._toolsets = [*toolsets, self._tiers]
        self._methods: dict[str, Callable[[Call], Awaitable[Json]]] = {
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
            "completion/complete": self._complete,
            "server/discover": self._discover,
            **dict.fromkeys(translate.LISTS, self._list),
            **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), self._task_method),
        }
        names = collections.Counter(name for t in self._toolsets for name in t.items["tools"])
        if twice := [name for name, count in names.items() if count > 1]:
            raise UsageError(f"two toolsets have a tool named {twice[0]}")
        metrics.gauges["tool_calls_active"] = lambda: self._active
        metrics.gauges["tasks_active"] = self._tasks.running
        for toolset in toolsets:
            metrics.gauges |= toolset.gauges

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        for toolset in self._toolsets:
            toolset.watchers.append(self.fanout.publish)
        try:
            async with trio.open_nursery() as nursery:
                for toolset in self._toolsets:
                    for service in toolset.services:
                        nursery.start_soon(service)
                await nursery.start(self._tasks.run)
                task_status.started()
        finally:
            for toolset in self._toolsets:
                toolset.watchers.remove(self.fanout.publish)

    def handle(self, call: Call) -> Awaitable[Json]:
        if not (method := self._methods.get(call.method)):
            raise jsonrpc.not_found(call.method)
        return method(call)

    async def notify(self, call: Call) -> None:
        pass

    async def subscribe(self, call: Call, listener: Listener, wanted: Json) -> Json:
        if "taskIds" in wanted:
            call.require_tasks()
            own = [id for id in wanted["taskIds"] if self._tasks.find(id, call.principal)]
            wanted = wanted | {"taskIds": own}
        self.fanout.subscribe(listener, wanted)
        return wanted

    async def mirrors(self, call: Call) -> Mirrors:
        tool = self._find("tools", expect(call.params, "name", str))
        return tool.mirrors if tool else ()

    def session_ended(self, session: Session) -> None:
        for toolset in self._toolsets:
            for hook in toolset.session_hooks:
                hook(session)

    def busy(self) -> bool:
        return bool(self._tasks.running()) or any(toolset.busy() for toolset in self._toolsets)

    def _find(self, kind: Kind, key: str) -> Item | None:
        for toolset in self._toolsets:
            if item := toolset.items[kind].get(key):
                return item
        return None

    def _visible(self, kind: Kind, call: Call) -> list[Item]:
        tier, scopes = call.session.tier if call.session else TOP_TIER, call.principal.scopes
        return [
            item
            for toolset in self._toolsets
            if toolset is not self._tiers or tier < TOP_TIER
            for item in toolset.items[kind].values()
            if item.tier <= tier and item.scope in scopes
        ]

    async def _discover(self, call: Call) -> Json:
        instructions = "\n\n".join(filter(None, (t.instructions for t in self._toolsets)))
        result = without_none(capabilities=CAPABILITIES, instructions=instructions or None)
        return result | {"cacheScope": "public"}

    async def _list(self, call: Call) -> Json:
        """A cursor names the last item given, so a page skips nothing when the list changes."""
        kind = cast(Kind, translate.LISTS[call.method])
        label, _, after = expect(call.params, "cursor", str, f"{kind}-0").partition("-")
        if label != kind or not (after.isascii() and after.isdigit() and len(after) < 20):
            raise RpcError(INVALID_PARAMS, "Invalid params: 'cursor' is not one of this list's")
        last, size = int(after), self._settings.page_size
        items = [item for item in self._visible(kind, call) if item.order > last]
        items.sort(key=lambda item: item.order)
        return {
            kind: [item.listing for item in items[:size]],
            **without_none(
                nextCursor=f"{kind}-{items[size - 1].order}" if len(items) > size else None
            ),
            "cacheScope": "private" if kind == "tools" else "public",  # Tools vary by scope.
        }

    async def _call_tool(self, call: Call) -> Json:
        name = expect(call.params, "name", str)
        if not (tool := self._find("tools", name)):
            raise RpcError(INVALID_PARAMS, f"Unknown tool: {name[:200]}")
        if call.capabilities and call.takes_tasks():
            return await self._tasks.call(call, functools.partial(self._run_tool, call, name, tool))
        return await self._run_tool(call, name, tool)

    async def _run_tool(self, call: Call, name: str, tool: Item) -> Json:
        outcome = "error"
        self._active += 1
        try:
            if tool.scope not in call.principal.scopes:
                return translate.tool_error(
                    f"Forbidden: tool '{name}' requires scope '{tool.scope}'."
                )
            try:
                arguments = tool.read_arguments(expect(call.params, "arguments", dict, {}))
            except ValueError as error:
                return translate.tool_error(f"Error: {error}")
            if tool.tier > 1:
                self._raise_tier(call, tool.tier)
            try:
                self._recall(call)
                result = tool.tool_result(await tool.function(call, *arguments))
            except BaseException as raised:
                result = self._interrupted(call, raised)
            outcome = "error" if result.get("isError") else result.get("resultType", "success")
            return result
        except trio.Cancelled:
            outcome = "cancelled"
            raise
        finally:
            self._active -= 1
            self._metrics.tool_calls.add(outcome, name)

    def _recall(self, call: Call) -> None:
        """Take the answers of earlier rounds out of `requestState`."""
        if "requestState" in call.params:
            state = expect(call.params, "requestState", str)
            call.answers = self._signer.verify(state, call.principal.id, call.method, call.params)

    def _interrupted(self, call: Call, raised: BaseException) -> Json:
        """The result of a function that raised. What has no result is raised again."""
        error = raised
        while isinstance(error, BaseExceptionGroup) and not error.subgroup(trio.Cancelled):
            error = error.exceptions[0]  # It came out of the function's own nursery.
        if isinstance(error, InputRequired):
            state = self._signer.sign(call.answers, call.principal.id, call.method, call.params)
            questions = {
                k: translate.question(q, call.revision) for k, q in error.questions.items()
            }
            return {
                "resultType": "input_required",
                "inputRequests": questions,
                "requestState": state,
            }
        if isinstance(error, RpcError) or not isinstance(error, Exception | SystemExit):
            raise error
        message = str(error)
        if not isinstance(error, ToolError):
            name = call.params.get("name") or call.params.get("uri")
            logs.log.error("%s of %s raised %s", call.method, name, logs.describe(error))
            message = logs.redact(f"Error: {type(error).__name__}: {error}")
        if call.method != "tools/call":
            raise RpcError(jsonrpc.INTERNAL_ERROR, message)
        return translate.tool_error(message)

    def _raise_tier(self, call: Call, tier: int) -> None:
        if call.session and call.session.tier < tier:
            call.session.tier = tier
            call.session.listener.offer([LIST_EVENTS["tools"]])

    async def _expand_tools(self, call: Call, args: ExpandTools) -> str:
        """Show more tools. Tier 2 adds the specialist ones, and tier 3 shows all."""
        before = {item.order for item in self._visible("tools", call)}
        self._raise_tier(call, int(args.tier))
        tools = self._visible("tools", call)
        added = [item.listing for item in tools if item.order not in before]
        tier = call.session.tier if call.session else TOP_TIER
        report = f"Tool tier expanded to {tier}. Now exposing {len(tools)} tools."
        return f"{report}\n\n{json.dumps(added)}" if added else report

    async def _get_prompt(self, call: Call) -> Json:
        name = expect(call.params, "name", str)
        if not (prompt := self._find("prompts", name)):
            raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name[:200]}")
        try:
            arguments = prompt.read_arguments(expect(call.params, "arguments", dict, {}))
        except ValueError as error:
            raise RpcError(INVALID_PARAMS, str(error)) from None
        try:
            self._recall(call)
            return prompt.prompt_result(await prompt.function(call, *arguments))
        except BaseException as raised:
            return self._interrupted(call, raised)

    def _locate(self, uri: str) -> tuple[Item | None, dict[str, str]]:
        if (resource := self._find("resources", uri)) or len(uri) > MAX_SUBJECT:
            return resource, {}
        for toolset in self._toolsets:
            for template in toolset.items["resourceTemplates"].values():
                if template.pattern and (found := template.pattern.fullmatch(uri)):
                    return template, {k: unquote(v) for k, v in found.groupdict().items()}
        return None, {}

    async def _read_resource(self, call: Call) -> Json:
        uri = expect(call.params, "uri", str)
        resource, variables = self._locate(uri)
        try:
            self._recall(call)
            if resource and (value := await resource.function(call, **variables)) is not None:
                # What depends on an answer must not be cached (2026-07-28, Caching, Cache Key).
                return resource.resource_result(uri, value) | (
                    {} if call.answers else resource.cache
                )
        except BaseException as raised:
            return self._interrupted(call, raised)
        missing = RpcError(INVALID_PARAMS, "Resource not found", {"uri": uri})
        raise translate.error(missing, call.method, call.revision)

    async def _complete(self, call: Call) -> Json:
        ref, argument = expect(call.params, "ref", dict), expect(call.params, "argument", dict)
        name, typed = expect(argument, "name", str), expect(argument, "value", str)
        if ref.get("type") == "ref/prompt":
            item = self._find("prompts", expect(ref, "name", str))
        else:
            uri = expect(ref, "uri", str)
            item = self._find("resourceTemplates", uri) or self._find("resources", uri)
        if not item:
            raise RpcError(INVALID_PARAMS, "Invalid params: 'ref' names no prompt or resource")
        source: Any = item.completions.get(name, ())
        if callable(source):
            values = list(await source(call, typed))
        else:
            values = [value for value in source if value.casefold().startswith(typed.casefold())]
        more = len(values) > MAX_COMPLETIONS
        return {
            "completion": {
                "values": values[:MAX_COMPLETIONS],
                "total": len(values),
                "hasMore": more,
            }
        }

    def _task_method(self, call: Call) -> Awaitable[Json]:
        if not call.revision.extensions:
            raise jsonrpc.not_found(call.method)
        return self._tasks.handle(call)
