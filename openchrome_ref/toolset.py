"""Tools, resources and prompts, as their authors declare them. `server` serves them."""

import base64
import contextlib
import inspect
import itertools
import re
import typing
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

import attrs
import trio

from . import mcp_headers
from .declarations import schema
from .events import LIST_EVENTS, SUBJECTS, Event
from .handler import Call, Owner
from .jsonrpc import Json, dumps, without_none
from .logs import log
from .metrics import Metrics
from .translate import text as text

Function = Callable[..., Awaitable[Any]]
F = TypeVar("F", bound=Function)
Kind = Literal["tools", "prompts", "resources", "resourceTemplates"]
# An argument's values, or `async def complete(call, value)` that gives them.
Completions = Mapping[str, Sequence[str] | Callable[[Call, str], Awaitable[Sequence[str]]]]

_order = itertools.count(1)


def _base64(data: bytes | str) -> str:
    return data if isinstance(data, str) else base64.b64encode(data).decode()


def image(data: bytes | str, mime_type: str) -> Json:
    """An image content block, from bytes or from Base64 text."""
    return {"type": "image", "data": _base64(data), "mimeType": mime_type}


def audio(data: bytes | str, mime_type: str) -> Json:
    """An audio content block, from bytes or from Base64 text."""
    return {"type": "audio", "data": _base64(data), "mimeType": mime_type}


@attrs.frozen
class _NoArguments:
    pass


@attrs.frozen(kw_only=True)
class Item:
    """A declared function. `listing` is what its list method shows."""

    listing: Json
    function: Function
    order: int = attrs.Factory(_order.__next__)
    scope: str = "read"
    tier: int = 1
    arguments: Any = None  # The type of its second parameter, if it has one.
    returns: Any = None  # The attrs class that gave its output schema, if one did.
    mirrors: mcp_headers.Mirrors = ()
    completions: Completions = attrs.Factory(dict)
    pattern: re.Pattern[str] | None = None
    cache: Json = attrs.Factory(dict)

    def match(self, uri: str) -> dict[str, str] | None:
        """Return a template's variables, if the URI fits it."""
        found = self.pattern.fullmatch(uri) if self.pattern else None
        return (
            {name: unquote(value) for name, value in found.groupdict().items()} if found else None
        )

    async def complete(self, call: Call, argument: str, typed: str) -> list[str]:
        source = self.completions.get(argument, ())
        if callable(source):
            return list(await source(call, typed))
        return [value for value in source if value.casefold().startswith(typed.casefold())]

    def normalize_arguments(self, given: Json) -> Json:
        """Return the arguments as JSON, with the values that the function will get."""
        return given

    def read_arguments(self, given: Json) -> tuple[Any, ...]:
        """What follows `call` in a call of the function. ValueError says what is wrong."""
        value = schema.structure(given, self.arguments or _NoArguments)
        return (value,) if self.arguments else ()

    def tool_result(self, value: Any) -> Json:
        if type(value) is str and "outputSchema" not in self.listing:
            return {"content": [{"type": "text", "text": value}]}
        if attrs.has(type(value)):
            value = schema.unstructure(value)
            if self.returns:  # attrs checks no types, and the output must fit its schema.
                value = schema.unstructure(schema.structure(value, self.returns))
        elif self.returns:
            raise TypeError(
                f"the tool returned {type(value).__name__}, not {self.returns.__name__}"
            )
        elif "outputSchema" not in self.listing:
            if value is None or _is_list_of("type", value):
                return {"content": value or []}
            if isinstance(value, dict) and _is_list_of("type", value.get("content")):
                return value
        return {"content": [text(dumps(value).decode())], "structuredContent": value}

    def prompt_result(self, value: Any) -> Json:
        parts = [text(value)] if isinstance(value, str) else value
        messages = [p if "role" in p else {"role": "user", "content": p} for p in parts]
        return without_none(description=self.listing.get("description"), messages=messages)

    def resource_result(self, uri: str, value: Any) -> Json:
        if isinstance(value, str | bytes):
            body = {"text": value} if isinstance(value, str) else {"blob": _base64(value)}
            value = [without_none(uri=uri, mimeType=self.listing.get("mimeType")) | body]
        return {"contents": value}


def _is_list_of(field: str, value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and field in v for v in value)


def _signature(function: Function) -> tuple[Any, Any]:
    """The types of a function's arguments and of its result."""
    parameters = list(inspect.signature(function).parameters)
    hints = typing.get_type_hints(function)
    arguments = hints.get(parameters[1]) if len(parameters) == 2 else None
    if len(parameters) != 1 and not (attrs.has(arguments or object) or arguments in (Json, dict)):
        raise TypeError(f"{function.__name__} must take (call) or (call, args: an attrs class)")
    return arguments, hints.get("return")


def _listing(function: Function, name: str | None, fields: Json) -> Json:
    if not inspect.iscoroutinefunction(function):
        raise TypeError(f"{function.__name__} must be an async function")
    description = inspect.getdoc(function)
    return without_none(**{"name": name or function.__name__, "description": description, **fields})


def _template(uri: str) -> re.Pattern[str]:
    """RFC 6570's `{name}`, which stays within a segment, and `{+name}`, which does not."""
    pattern = ""
    for literal, plus, name in re.findall(r"([^{]*)(?:\{(\+?)([^}]*)\})?", uri):
        if name and not name.isidentifier():
            raise ValueError(f"{uri}: a template takes only {{name}} and {{+name}}")
        pattern += re.escape(literal) + (name and f"(?P<{name}>{'.' if plus else '[^/?#]'}+)")
    return re.compile(pattern)


class Toolset:
    """Declare with the decorators, before serving or while serving: changes are announced.

    Keywords that a decorator does not know (`title`, `icons`, `_meta`) go into the listing.
    """

    needs_asyncio = False  # Whether it must be served with an asyncio loop.

    def __init__(self, instructions: str | None = None) -> None:
        self.instructions = instructions
        self.items: dict[Kind, dict[str, Item]] = {kind: {} for kind in typing.get_args(Kind)}
        self._services: list[Callable[[], Awaitable[None]]] = []
        self._publishers: list[Callable[[Event], None]] = []  # One for each running server.
        self._gauges: dict[str, Callable[[], float]] = {}
        self._owner_hooks: list[Callable[[Owner], None]] = []
        self._tenant_hooks: list[Callable[[str], None]] = []
        self._busy_checks: list[Callable[[], bool]] = []

    def tool(
        self,
        name: str | None = None,
        *,
        read_only: bool = False,
        scope: str | None = None,
        tier: int = 1,
        input_schema: Json | None = None,
        output_schema: Json | None = None,
        annotations: Json | None = None,
        **fields: Any,
    ) -> Callable[[F], F]:
        """Declare `async def tool(call, args: AnAttrsClass)`. Its docstring describes it.

        It returns text, a list of content blocks, a whole result, or any other value as structured
        output; an attrs class as its return type gives the output schema.
        """
        if callable(name):
            raise TypeError("write @tools.tool(), with the parentheses")

        def declare(function: F) -> F:
            arguments, returns = _signature(function)
            inputs = input_schema or schema.describe(arguments or _NoArguments)
            returns = returns if attrs.has(returns or object) else None
            listing = _listing(function, name, fields) | without_none(
                inputSchema=inputs,
                outputSchema=output_schema or (returns and schema.describe(returns)),
                annotations={"readOnlyHint": read_only} | (annotations or {}),
            )
            if not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", listing["name"]):
                raise ValueError(f"{listing['name']!r}: use letters, digits, '_', '-' and '.'")
            item = Item(
                listing=listing,
                function=self._on_trio(function),
                scope=scope or ("read" if read_only else "write"),
                tier=tier,
                arguments=arguments,
                returns=returns,
                mirrors=mcp_headers.mirrors(inputs),
            )
            self._add("tools", listing["name"], item)
            return function

        return declare

    def prompt(
        self, name: str | None = None, *, complete: Completions | None = None, **fields: Any
    ) -> Callable[[F], F]:
        """Declare `async def prompt(call, args)`. It returns text, content blocks or messages."""

        def declare(function: F) -> F:
            arguments, _ = _signature(function)
            form = schema.describe(arguments or _NoArguments)
            listing = _listing(function, name, fields)
            listing["arguments"] = [
                without_none(
                    name=key, description=field.get("description"), title=field.get("title")
                )
                | {"required": key in form.get("required", ())}
                for key, field in form.get("properties", {}).items()
            ]
            item = Item(
                listing=listing,
                function=self._on_trio(function),
                arguments=arguments,
                completions=complete or {},
            )
            self._add("prompts", listing["name"], item)
            return function

        return declare

    def resource(
        self,
        uri: str,
        name: str | None = None,
        *,
        mime_type: str | None = None,
        ttl_ms: int = 0,
        public: bool = False,
        complete: Completions | None = None,
        **fields: Any,
    ) -> Callable[[F], F]:
        """Declare `async def resource(call)`, which returns text, bytes or a list of contents.

        A template's variables come as keywords, and None says that there is no such resource.
        `public` lets caches share the contents between callers.
        """

        def declare(function: F) -> F:
            pattern = _template(uri) if "{" in uri else None
            where = {"uriTemplate" if pattern else "uri": uri, "mimeType": mime_type}
            item = Item(
                listing=_listing(function, name, where | fields),
                function=self._on_trio(function),
                pattern=pattern,
                completions=complete or {},
                cache={"ttlMs": ttl_ms, "cacheScope": "public" if public else "private"},
            )
            self._add("resourceTemplates" if pattern else "resources", uri, item)
            return function

        return declare

    def _add(self, kind: Kind, key: str, item: Item) -> None:
        self.items[kind].pop(key, None)
        self.items[kind][key] = item
        self.changed(kind)

    def remove(self, key: str, kind: Kind = "tools") -> None:
        """Withdraw a tool or a prompt by its name, or a resource or a template by its URI."""
        del self.items[kind][key]
        self.changed(kind)

    def changed(self, kind: Kind = "tools") -> None:
        """Announce that a list changed."""
        self._announce(LIST_EVENTS[kind.replace("Templates", "s")])

    def updated(self, uri: str, *, tenant: str | None = None) -> None:
        """Announce that a resource changed, to one tenant's subscribers or to all."""
        self._announce(Event.of(SUBJECTS["resourceSubscriptions"], {"uri": uri}, uri, tenant))

    def _announce(self, event: Event) -> None:
        for publish in list(self._publishers):
            publish(event)

    def background(self, function: F) -> F:
        """Run `async def service()` for as long as the server does."""
        self._services.append(self._on_trio(function))
        return function

    def on_release(self, hook: Callable[[Owner], None]) -> Callable[[Owner], None]:
        """Call `hook(owner)` when a `call.owner` ends: a session closes, or a key is revoked."""
        self._owner_hooks.append(hook)
        return hook

    def on_tenant_release(self, hook: Callable[[str], None]) -> Callable[[str], None]:
        """Call `hook(tenant)` when a tenant's last key is revoked or expires."""
        self._tenant_hooks.append(hook)
        return hook

    def busy_while(self, check: Callable[[], bool]) -> Callable[[], bool]:
        """Keep `--idle-timeout` from stopping the server while `check()` is true."""
        self._busy_checks.append(check)
        return check

    def gauge(self, name: str, read: Callable[[], float]) -> None:
        """Show `read()` in `/metrics` as `openchrome_<name>`. Declare it before serving."""
        self._gauges[name] = read

    # What the toolset for asyncio overrides

    def _on_trio(self, function: Function) -> Function:
        """Return an author's coroutine function in a form that a trio task can await."""
        return function

    def _enter_lifespan(self, function: Any) -> contextlib.AbstractAsyncContextManager[Any]:
        return contextlib.asynccontextmanager(function)()

    # What the server calls

    async def run(
        self,
        publish: Callable[[Event], None],
        metrics: Metrics,
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        """Run the background functions, and give `publish` every change, until cancelled."""
        for name, read in self._gauges.items():
            metrics.add_gauge(name, read)
        self._publishers.append(publish)
        try:
            async with trio.open_nursery() as nursery:
                for service in self._services:
                    nursery.start_soon(service)
                task_status.started()
                await trio.sleep_forever()
        finally:
            self._publishers.remove(publish)

    def release(self, owner: Owner) -> None:
        _call_each(self._owner_hooks, owner)

    def release_tenant(self, tenant: str) -> None:
        _call_each(self._tenant_hooks, tenant)

    def busy(self) -> bool:
        return any(check() for check in self._busy_checks)


def _call_each(hooks: Sequence[Callable[[Any], None]], argument: object) -> None:
    for hook in hooks:
        try:
            hook(argument)
        except Exception:
            log.exception("a release hook raised an exception")
