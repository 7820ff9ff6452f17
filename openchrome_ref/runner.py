"""The nursery tree: the handler and the transports as siblings, and the ways in which they stop."""

import contextlib
import importlib
import os
import resource
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from . import lifecycle, logs, stdio
from .dispatch import Dispatcher
from .handler import Handler
from .logs import Trace, log
from .metrics import Metrics
from .server import Server
from .settings import Settings, UsageError
from .toolset import Toolset

if TYPE_CHECKING:
    from .daemon.routes import Daemon

MakeHandler = Callable[[Settings, Metrics, Trace | None], Handler]
_ORPHAN_TIME = 1  # Seconds that calls get when nobody is left to read their replies.


def load_toolset(name: str, settings: Settings) -> Toolset:
    """A toolset by its name on the command line. Each is imported only if it is named."""
    if name.lower() == "browser":
        from .browser import tools as browser

        return browser.toolset(settings)
    path = f"{__package__}.testing.fixtures:tools" if name.lower() == "fixtures" else name
    module, _, attribute = path.partition(":")
    if not (module and attribute):
        raise UsageError(f"unknown toolset {name!r}; use browser, fixtures or package.module:name")
    if "" not in sys.path:
        sys.path.append("")  # So that `openchrome` finds what `python -m` would.
    try:
        toolset = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UsageError(f"cannot load the toolset {name}: {logs.describe(error)}") from None
    if not isinstance(toolset, Toolset):
        raise UsageError(f"{name} is not a Toolset")
    return toolset


def server_of(toolsets: Sequence[Toolset]) -> MakeHandler:
    """What makes a server of these toolsets and those in the settings; with none, the browser's."""

    def make(settings: Settings, metrics: Metrics, trace: Trace | None) -> Handler:
        names = dict.fromkeys(settings.toolsets or (() if toolsets else ("browser",)))
        return Server([*toolsets, *(load_toolset(n, settings) for n in names)], settings, metrics)

    return make


async def serve(
    *toolsets: Toolset,
    settings: Settings | None = None,
    task_status: trio.TaskStatus[str | None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve, under trio, until cancelled or until stdin ends. Its start gives the URL, if any.

    Cancelling it shuts down as SIGTERM does: calls in flight get the drain time.
    """
    settings = settings or Settings()
    with stdio.borrow() if settings.uses("stdio") else contextlib.nullcontext() as fds:
        await host(server_of(toolsets), settings, fds, task_status=task_status)


async def host(
    make: MakeHandler,
    settings: Settings,
    fds: tuple[int, int] | None,
    *,
    task_status: trio.TaskStatus[str | None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve any handler. A lone error arrives as itself, not in a group."""
    logs.hide(settings.auth_token, settings.state_secret)
    trace = Trace(settings.trace) if settings.trace else None
    try:
        tree = _Tree(make, _within_descriptors(settings), fds, trace)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tree.run, task_status.started)
            try:
                await tree.stop.wait()
            finally:
                tree.stop.set()
    except* Exception as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        failure = error
    else:
        return
    finally:
        if trace:
            trace.close()
    raise failure


def _within_descriptors(settings: Settings) -> Settings:
    """One tenant's streams must leave descriptors for the others."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return attrs.evolve(settings, max_streams=min(settings.max_streams, descriptors * 7 // 8))


class _Tree:
    def __init__(
        self,
        make: MakeHandler,
        settings: Settings,
        fds: tuple[int, int] | None,
        trace: Trace | None,
    ) -> None:
        self.stop = trio.Event()
        self._settings, self._fds, self._parent = settings, fds, os.getppid()
        self._drain_timeout = settings.drain_timeout
        self._metrics = metrics = Metrics()
        self._dispatcher = dispatcher = Dispatcher(
            make(settings, metrics, trace), settings, metrics, trace
        )
        self._daemon: Daemon | None = None
        self._pipe: stdio.Pipe | None = None
        metrics.gauges["mcp_sessions"] = lambda: len(dispatcher.sessions.table)
        metrics.gauges["streams"] = dispatcher.streams.total

    async def run(self, started: Callable[[str | None], None]) -> None:
        settings, dispatcher, url = self._settings, self._dispatcher, None
        for warning in lifecycle.warnings(settings.transport):
            log.warning("%s", warning)
        # The shield lets a cancelled server drain. The drain time bounds it.
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(dispatcher.handler.fanout.run)
                nursery.start_soon(dispatcher.sessions.expire)
                await nursery.start(dispatcher.handler.run)
                if settings.uses("http"):
                    from .daemon.routes import Daemon

                    self._daemon = Daemon(dispatcher, settings, self._metrics)
                    url = await nursery.start(self._daemon.run)
                    log.info("listening on %s", url)
                if self._fds and settings.uses("stdio"):
                    await nursery.start(self._serve_stdio, self._fds)
                    if settings.parent_watch and (not url or stdio.is_pipe(self._fds[0])):
                        nursery.start_soon(self._watch_parent)
                if settings.idle_timeout:
                    nursery.start_soon(self._watch_idleness)
                started(url)
                await self.stop.wait()
                await self._drain()
                nursery.cancel_scope.cancel()

    async def _serve_stdio(
        self, fds: tuple[int, int], *, task_status: trio.TaskStatus[None]
    ) -> None:
        self._pipe = stdio.Pipe(self._dispatcher, fds, self._drain_timeout)
        await self._pipe.run(task_status=task_status)
        if not self._daemon:
            self.stop.set()

    async def _watch_parent(self) -> None:
        while os.getppid() == self._parent:
            await trio.sleep(min(max(self._settings.parent_interval, 0.5), 60))
        log.info("the parent process is gone: shutting down")
        if not self._daemon:
            self._drain_timeout = min(self._drain_timeout, _ORPHAN_TIME)
        self.stop.set()

    async def _watch_idleness(self) -> None:
        dispatcher, timeout = self._dispatcher, self._settings.idle_timeout
        seen, since = dispatcher.finished, trio.current_time()
        while trio.current_time() - since < timeout:
            await trio.sleep(min(timeout / 10, 1))
            if dispatcher.finished != seen or dispatcher.calls.total() or dispatcher.handler.busy():
                seen, since = dispatcher.finished, trio.current_time()
        log.info("idle for %g s: shutting down", timeout)
        self.stop.set()

    async def _drain(self) -> None:
        dispatcher, daemon, pipe = self._dispatcher, self._daemon, self._pipe
        dispatcher.draining = True
        dispatcher.end_subscriptions("stdio")
        if daemon:
            daemon.drain()
        with trio.move_on_after(self._drain_timeout):
            while (
                dispatcher.calls.total()
                or dispatcher.streams.total()
                or (daemon and daemon.http.connections)
                or (pipe and pipe.writer.queued)
            ):
                await trio.sleep(0.01)
        if unfinished := dispatcher.calls.total():
            log.warning("cutting off %d calls that did not finish in time", unfinished)
        dispatcher.out_of_time |= {"stdio", "http"}
