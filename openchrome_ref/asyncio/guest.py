"""Serving inside a running asyncio loop. trio runs as its guest, so there is no second server."""

import asyncio
import contextvars
import signal
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

from ..runner import serve
from ..settings import Settings
from ..toolset import Toolset

T = TypeVar("T")

_loop: contextvars.ContextVar[asyncio.AbstractEventLoop] = contextvars.ContextVar("loop")


async def serve_asyncio(
    *toolsets: Toolset,
    settings: Settings | None = None,
    ready: Callable[[str | None], object] | None = None,
) -> None:
    """`serve`, under asyncio. `ready` is called with the URL, if any, once it is serving.

    Cancelling the task drains the server, and then raises CancelledError.
    """
    if trio.lowlevel.in_trio_run():
        raise RuntimeError(
            "trio is already running in this thread, and it has room for one run: give all the "
            "toolsets to one serve_asyncio, or use another thread (or, under trio, serve)"
        )
    loop = asyncio.get_running_loop()
    scope, done = trio.CancelScope(), loop.create_future()

    class Started:
        def started(self, url: str | None = None) -> None:
            if ready:
                loop.call_soon(ready, url, context=host_context)

    async def main() -> None:
        _loop.set(loop)
        with scope:
            await serve(*toolsets, settings=settings, task_status=Started())

    host_context, on_interrupt = contextvars.copy_context(), signal.getsignal(signal.SIGINT)
    trio.lowlevel.start_guest_run(
        main,
        run_sync_soon_threadsafe=loop.call_soon_threadsafe,
        run_sync_soon_not_threadsafe=loop.call_soon,
        done_callback=done.set_result,
        host_uses_signal_set_wakeup_fd=True,
    )
    if (
        on_interrupt is signal.default_int_handler
        and threading.current_thread() is threading.main_thread()
    ):
        signal.signal(signal.SIGINT, on_interrupt)  # trio has just replaced it.
    cancelled = None
    while not done.done():
        try:
            await asyncio.shield(done)
        except asyncio.CancelledError as error:
            cancelled = error
            scope.cancel()
    done.result().unwrap()
    if cancelled:
        raise cancelled


async def in_asyncio(function: Callable[..., Awaitable[T]], *args: Any) -> T:
    """From a tool under `serve_asyncio`, await asyncio code. Cancelling the call cancels it."""
    if not (loop := _loop.get(None)):
        raise RuntimeError("in_asyncio works only in a server that serve_asyncio started")

    async def work() -> T:
        return await function(*args)

    task, finished = loop.create_task(work()), trio.Event()
    task.add_done_callback(lambda _: finished.set())
    try:
        await finished.wait()
    finally:
        task.cancel()
    if task.cancelled():
        raise RuntimeError("the asyncio task was cancelled")
    return task.result()
