"""The `Toolset` whose coroutine functions run as asyncio tasks."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from ..toolset import Toolset
from .guest import in_asyncio
from .serving import server_task


class AsyncioToolset(Toolset):
    """Declare tools, resources and prompts that await asyncio. Each call is an asyncio task."""

    needs_asyncio = True

    def _on_trio(self, function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        async def run_as_task(*arguments: Any, **keywords: Any) -> Any:
            return await in_asyncio(functools.partial(function, *arguments, **keywords))

        return run_as_task

    @contextlib.asynccontextmanager
    async def _enter_lifespan(self, generator_function: Any) -> AsyncIterator[Any]:
        """Both halves run in one asyncio task, as task groups and timeouts require."""
        lifespan = super()._enter_lifespan(generator_function)
        yielded: list[Any] = []
        scope, started, server_stopped = trio.CancelScope(), trio.Event(), asyncio.Event()

        async def live() -> None:
            async with lifespan as value:
                scope.shield = True  # A lifespan that has started is ended, and never cancelled.
                yielded.append(value)
                started.set()
                await _wait_for_server(server_stopped)

        async def await_task() -> None:
            with scope:
                await in_asyncio(live)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(await_task)
            try:
                await started.wait()
                yield yielded[0]
            finally:
                server_stopped.set()


async def _wait_for_server(stopped: asyncio.Event) -> None:
    """`asyncio.run` ends by cancelling all tasks at once, but a lifespan must outlast the calls."""
    while not stopped.is_set():
        try:
            await stopped.wait()
        except asyncio.CancelledError:
            server, this_task = server_task.get(), asyncio.current_task()
            if not (server and server.cancelling() and this_task):
                raise
            this_task.uncancel()
