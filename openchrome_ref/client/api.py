"""`Client`: what a program uses to talk to an MCP server. `call` and the bridge use it too."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import trio

from .. import failures
from ..jsonrpc import Json, Request, without_none
from ..revisions import LISTS, SERVER_KEY
from ..translate import without
from .callbacks import (
    Answer,
    CallbackCaller,
    CallbackOwner,
    Callbacks,
    Notify,
    capabilities_for,
    require_plain,
)
from .connector import Connector
from .errors import ConnectionOutdated
from .listening import Changes, ChangeStreams, filter_of
from .oauth.options import OAuth
from .retries import retry
from .rounds import answer_rounds, needs_input
from .routing import CLIENT_INFO, Caller
from .subscriptions import Audience, UpstreamSubscriptions, granted_filter
from .target import REQUEST_TIME, Upstream, UpstreamOptions, checked_timeout
from .tasks import follow_task
from .validation import member

if TYPE_CHECKING:
    from ..toolset import Toolset

MAX_LIST_PAGES = 10_000


class Client:
    """A client of one server, in whichever revision it speaks. Use it with `async with`.

    Results are the JSON values that the server sent. A failure raises `RpcError`.
    """

    _changes_class = Changes

    def __init__(
        self,
        server: "str | Sequence[str | os.PathLike[str]] | Toolset | Upstream",
        *,
        headers: Mapping[str, str] | None = None,
        auth: OAuth | None = None,
        ca_file: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        protocol: str | None = None,
        timeout: float = REQUEST_TIME,
        on_elicit: Answer | None = None,
        on_sample: Answer | None = None,
        on_roots: Answer | None = None,
        on_notification: Callable[[str, Json], object] | None = None,
        log_level: str | None = None,
        info: Json = CLIENT_INFO,
        capabilities: Json | None = None,
    ) -> None:
        """`server` is a URL, a command as a list of words, or a toolset to run in this process."""
        if not isinstance(server, Upstream):
            options = UpstreamOptions(
                upstream_protocol=protocol, upstream_ca=ca_file, request_timeout=timeout
            )
            server = Upstream.of(server, options, headers or {}, env or {}, cwd)
        self.upstream = server.with_auth(auth) if auth else server
        require_plain("on_notification", on_notification)
        given = {
            "elicitation/create": on_elicit,
            "sampling/createMessage": on_sample,
            "roots/list": on_roots,
        }
        answers = without_none(**given)
        declared = capabilities_for(answers) | (capabilities or {})
        self._callbacks = Callbacks(
            info, answers, declared, on_notification, log_level, self._await_answer
        )
        self._streams = ChangeStreams()
        self._is_open = False
        self.description: Json = {}  # In the shape of `server/discover`'s result.
        self.revision = self.transport = ""  # Their names, as the specification has them.

    async def _await_answer(self, answer: Awaitable[Json]) -> Json:
        return await answer

    # Opening and closing

    async def __aenter__(self) -> Self:
        if self._is_open:
            raise RuntimeError("this Client is already open")
        self._nursery_manager = trio.open_nursery()
        nursery = await self._nursery_manager.__aenter__()
        self.start(nursery, CallbackOwner(self._callbacks), self._streams)
        try:
            connection = await self.connector.connect()
        except BaseException:
            await self._close_and_wait()
            raise
        self.description, self.revision = connection.description, connection.revision.name
        self.transport = connection.transport.name
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self._close_and_wait()

    async def _close_and_wait(self) -> None:
        if connection := self.connector.live:
            with trio.CancelScope(shield=True):
                await connection.finish()
        self.close()
        try:  # The nursery is not given the block's exception, which it would put in a group.
            await self._nursery_manager.__aexit__(None, None, None)
        except BaseExceptionGroup as group:
            raise failures.unwrap(group) from None
        finally:
            if self.upstream.origin:
                self.upstream.origin.close()

    def start(self, nursery: trio.Nursery, owner: Caller, audience: Audience) -> None:
        """Open the client without connecting, as the bridge does for each host.

        `owner` takes the messages that belong to no call, and `audience` the changes.
        """
        self.connector = Connector(self.upstream, nursery, owner, self._on_change, self._on_gap)
        self.subscriptions = UpstreamSubscriptions(self.connector, audience)
        self._is_open = True
        nursery.start_soon(self.subscriptions.run)

    def close(self) -> None:
        """End the connection. Calls in flight fail."""
        self._is_open = False
        self._streams.close()
        self.subscriptions.close()
        self.connector.close()

    def _on_change(self, notification: Request) -> None:
        self.subscriptions.publish(notification)

    def _on_gap(self) -> None:
        self.subscriptions.note_gap()

    def _require_open(self) -> None:
        if not self._is_open:
            raise RuntimeError("this Client is not open: use it inside `async with`")

    # What the server said of itself

    @property
    def server_info(self) -> Json:
        return member(member(self.description, "_meta"), SERVER_KEY)

    @property
    def server_capabilities(self) -> Json:
        return member(self.description, "capabilities")

    @property
    def instructions(self) -> str | None:
        return self.description.get("instructions")

    # Tools, resources and prompts

    async def list_tools(self) -> list[Json]:
        return await self._list("tools/list")

    async def list_resources(self) -> list[Json]:
        return await self._list("resources/list")

    async def list_resource_templates(self) -> list[Json]:
        return await self._list("resources/templates/list")

    async def list_prompts(self) -> list[Json]:
        return await self._list("prompts/list")

    async def _list(self, method: str) -> list[Json]:
        return list((await self.all_pages(method))[LISTS[method]])

    async def all_pages(self, method: str, params: Json | None = None) -> Json:
        """Return the first page of a list, with the items of all its pages."""
        params, field = params or {}, LISTS[method]
        first = page = await self.request(method, params)
        items, cursors = list(first[field]), set[str]()
        while (cursor := page.get("nextCursor")) is not None:
            if str(cursor) in cursors or len(cursors) >= MAX_LIST_PAGES:
                raise self.upstream.failure(f"answers {method} with pages that never end")
            cursors.add(str(cursor))
            page = await self.request(method, params | {"cursor": cursor})
            if cursor == "" and page[field] == first[field]:  # This server ends a list with "".
                break
            items += page[field]
        return without(first, "nextCursor") | {field: items}

    async def call_tool(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        on_progress: Notify | None = None,
        timeout: float | None = None,
    ) -> Json:
        """Return the tool's result. One with `isError` is returned too, and not raised."""
        params = {"name": name, "arguments": arguments or {}}
        return await self.request("tools/call", params, on_progress=on_progress, timeout=timeout)

    async def read_resource(self, uri: str) -> Json:
        return await self.request("resources/read", {"uri": uri})

    async def get_prompt(self, name: str, arguments: Json | None = None) -> Json:
        return await self.request("prompts/get", {"name": name, "arguments": arguments or {}})

    async def complete(self, ref: Json, name: str, value: str = "") -> Json:
        """Complete an argument of the prompt or the resource template that `ref` names."""
        argument = {"name": name, "value": value}
        return await self.request("completion/complete", {"ref": ref, "argument": argument})

    # Any request

    async def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        on_progress: Notify | None = None,
        timeout: float | None = None,
        follow_tasks: bool = True,
    ) -> Json:
        """Return a request's final result, after its input requests and its task."""
        caller, params = self._new_caller(on_progress, timeout), params or {}
        with caller:
            result = await self._send(method, caller, params)
            if needs_input(result):
                send = functools.partial(self._send, method, caller)
                result = await answer_rounds(self.upstream, send, params, result, caller)
            if follow_tasks and result.get("resultType") == "task":
                return await follow_task(self.connector, result["taskId"], caller)
            return result

    def _new_caller(self, on_progress: Notify | None, timeout: float | None) -> CallbackCaller:
        self._require_open()
        if on_progress:
            require_plain("on_progress", on_progress)
        seconds = None if timeout is None else checked_timeout(timeout)
        return CallbackCaller(self._callbacks, on_progress, seconds)

    async def _send(self, method: str, caller: Caller, params: Json) -> Json:
        try:
            return await self._send_once(method, caller, params)
        except ConnectionOutdated:  # The request did not run, so it can be tried once more.
            return await self._send_once(method, caller, params)

    async def _send_once(self, method: str, caller: Caller, params: Json) -> Json:
        connection = self.connector.live or await self.connector.connect()
        if connection.has_tasks:
            caller.declare_tasks()
        elif caller.log_level:
            await connection.set_log_level(caller.log_level)
        return await connection.request(method, params, caller)

    async def notify(self, method: str, params: Json | None = None) -> None:
        self._require_open()
        connection = await self.connector.connect()
        await connection.notify(method, params or {})

    # Tasks

    async def start_task(self, name: str, arguments: Json | None = None) -> Json:
        """Call a tool, and return its task. A tool that starts none gives its result."""
        params = {"name": name, "arguments": arguments or {}}
        return await self.request("tools/call", params, follow_tasks=False)

    async def get_task(self, task_id: str) -> Json:
        return await self.request("tasks/get", {"taskId": task_id}, follow_tasks=False)

    async def cancel_task(self, task_id: str) -> Json:
        return await self.request("tasks/cancel", {"taskId": task_id}, follow_tasks=False)

    async def wait_for_task(self, task_id: str) -> Json:
        """Answer the task's input requests, and return its result. Cancelling leaves it running."""
        with self._new_caller(None, None) as caller:
            return await follow_task(self.connector, task_id, caller, owns_task=False)

    # Subscriptions

    @contextlib.asynccontextmanager
    async def listen(
        self,
        *,
        tools: bool = False,
        prompts: bool = False,
        resources: bool = False,
        uris: Iterable[str] = (),
        tasks: Iterable[str] = (),
    ) -> AsyncIterator[Changes]:
        """Give the changes of these lists, resources and tasks, from the block's start on."""
        changes = self._changes_class(filter_of(tools, prompts, resources, uris, tasks))
        await self._subscribe(changes)
        try:
            yield changes
        finally:
            self._unsubscribe(changes)

    async def _subscribe(self, changes: Changes) -> None:
        self._require_open()
        self._streams.add(changes)
        try:
            granted = await retry(self.subscriptions.update, self.upstream.timeout)
            connection = await self.connector.connect()
        except BaseException:
            self._unsubscribe(changes)
            raise
        changes.note_granted(granted_filter(changes.wanted, connection, granted))

    def _unsubscribe(self, changes: Changes) -> None:
        self._streams.remove(changes)
        self.subscriptions.wake()
