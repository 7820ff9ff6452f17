"""The browser tools, under OpenChrome's names and parameters.

A tool finds the caller's tab, has it do one thing, and words the result. A tool's docstring and
the descriptions of its parameters are in every prompt of a host, so they are short.

Most tools are plain functions. A tool that has a boolean argument or hands its arguments to
helpers keeps them in a class, whose schema also leaves out each `"default": false`.
"""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from ...handler import ToolError
from ...settings import Settings
from ...toolset import Toolset
from ..page_text import sanitize
from ..pool import ChromePool
from ..workspaces import Workspaces
from . import acting, cookies, managing, navigating, pictures, reading, scripting
from .common import Browser

TABS_URI = "openchrome://tabs"
# OpenChrome's arguments that could not change what a call does here. Any others are refused.
IGNORED_ARGUMENTS = frozenset({
    "allowHeadedFallback", "autoFallback", "capture_artifact", "compact", "compression",
    "diagnostics", "fallback", "includePagination", "include_metrics", "intent", "locatorFallback",
    "planningProfile", "recall", "returnAfterState", "stealthSettleMs", "verify", "vision_fallback",
})  # fmt: skip

ToolFunction = Callable[..., Awaitable[Any]]


def toolset(settings: Settings) -> Toolset:
    tools = Toolset()
    workspaces = Workspaces(settings, lambda tenant: tools.updated(TABS_URI, tenant=tenant))
    chromes = ChromePool(settings)

    @tools.lifespan
    async def share_state() -> AsyncIterator[Browser]:
        yield Browser(settings, workspaces, chromes)

    def declare(function: ToolFunction, **options: Any) -> None:
        options.setdefault("ignored", IGNORED_ARGUMENTS)
        tools.tool(**options)(_sanitized(function))

    declare(navigating.navigate)
    declare(acting.interact)
    declare(acting.form_input)
    declare(acting.computer)
    declare(acting.dialog)
    declare(reading.read_page, read_only=True)
    declare(reading.find, read_only=True)
    declare(reading.query_dom, read_only=True)
    # These two are open to a `read` key, except for the arguments that run a script or write a
    # file. Those arguments are why they have no `readOnlyHint`.
    declare(scripting.wait_for, scope="read")
    declare(pictures.page_screenshot, scope="read")
    declare(navigating.tabs_create)
    declare(managing.tabs_context, read_only=True)
    declare(managing.tabs_close)
    declare(managing.oc_connection_health, read_only=True, ignored={"workspace"})
    declare(managing.oc_stop, ignored={"workspace"})
    declare(scripting.javascript_tool, tier=2)
    declare(cookies.cookies, tier=2, group="storage")
    declare(managing.oc_workspace, tier=2, scope="read")
    tools.resource(TABS_URI, mime_type="application/json")(_sanitized(managing.tabs))

    tools.background(chromes.run)
    tools.background(workspaces.close_idle_workspaces)
    tools.on_release(workspaces.release)
    tools.on_tenant_release(workspaces.release_tenant)
    tools.on_tenant_release(chromes.release_tenant)
    tools.gauge("tab_count", workspaces.count_tabs)
    tools.gauge("session_count", workspaces.count)
    tools.busy_while(lambda: workspaces.count_tabs() > 0)
    return tools


def _sanitized(function: ToolFunction) -> ToolFunction:
    """Pass every text result and every error through `sanitize`, so that no tool can forget to."""

    @functools.wraps(function)
    async def wrapper(*args: Any, **keywords: Any) -> Any:
        try:
            result = await function(*args, **keywords)
        except ToolError as error:
            raise ToolError(sanitize(str(error))) from None
        return sanitize(result) if isinstance(result, str) else result

    return wrapper
