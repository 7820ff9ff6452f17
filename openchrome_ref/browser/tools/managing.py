"""The tools that list and close tabs and workspaces, and that check and stop Chrome."""

from datetime import UTC, datetime
from typing import ClassVar, Literal

import attrs

from ...declarations.schema import param
from ...handler import Call, ToolError
from ...jsonrpc import Json
from ..workspaces import Workspace, WorkspaceError
from .common import Browser, WorkspaceArguments, as_json, require_write_scope, required


async def tabs(browser: Browser, call: Call) -> str:
    """The open tabs of the caller's tenant, in all its workspaces."""
    workspaces = browser.workspaces.of_tenant(call.principal.tenant)
    return as_json({"tabs": [tab for workspace in workspaces for tab in _list_tabs(workspace)]})


def _list_tabs(workspace: Workspace) -> list[Json]:
    handle = workspace.handle
    return [
        {"tabId": tab.id, "workerId": handle, "url": tab.page.url, "title": tab.page.title}
        for tab in workspace.tabs.values()
    ]


@attrs.frozen(kw_only=True)
class TabsContextArguments(WorkspaceArguments):
    """The arguments of `tabs_context`."""

    summary: bool = param("Counts only", default=False)


async def tabs_context(browser: Browser, call: Call, args: TabsContextArguments) -> str:
    """List the open tabs."""
    default = browser.workspaces.default(call)
    workers: list[Json] = []  # This is OpenChrome's word for workspaces.
    for workspace in browser.workspaces.reachable(call, args.workspace):
        name = "default" if workspace is default else workspace.handle
        worker: Json = {"id": workspace.handle, "name": name, "tabCount": len(workspace.tabs)}
        if not args.summary:
            worker["tabs"] = _list_tabs(workspace)
        workers.append(worker)
    result = {
        "sessionId": browser.workspaces.runtime_id,
        "defaultWorkerId": default.handle if default else None,
        "workerCount": len(workers),
        "tabCount": sum(worker["tabCount"] for worker in workers),
        "workers": workers,
    }
    return as_json(result)


@attrs.frozen(kw_only=True)
class TabsCloseArguments(WorkspaceArguments):
    """The arguments of `tabs_close`."""

    tabId: str | None = None
    tabIds: list[str] | None = param(default=None, maxItems=1000)  # noqa: RUF009


async def tabs_close(browser: Browser, call: Call, args: TabsCloseArguments) -> str:
    """Close tabs, even ones that hang."""
    tab_ids = [args.tabId] if args.tabId else []
    tab_ids += args.tabIds or []
    required(tab_ids or None, "tabId or tabIds")
    closed, failed, last_error = [], [], ""
    for tab_id in dict.fromkeys(tab_ids):
        try:
            browser.workspaces.find_tab(call, tab_id, args.workspace).close()
            closed.append(tab_id)
        except ToolError as error:
            failed.append(tab_id[:100])
            last_error = f" {error}"
    result = {
        "success": not failed,
        "closedCount": len(closed),
        "closed": closed,
        "failed": failed,
        "message": f"Closed {len(closed)} tab(s).{last_error}",
    }
    if not closed:
        raise ToolError(as_json(result))
    return as_json(result)


@attrs.frozen(kw_only=True)
class OcWorkspaceArguments(WorkspaceArguments):
    """The arguments of `oc_workspace`."""

    action: Literal["open", "list", "close"] = "open"


async def oc_workspace(browser: Browser, call: Call, args: OcWorkspaceArguments) -> str:
    """Open, list or close workspaces: separate tabs and cookies, chosen by `workspace`."""
    try:
        return as_json(_act_on_workspaces(browser, call, args))
    except WorkspaceError as error:
        problem = {"code": error.code, "message": error.message}
        raise ToolError(as_json({"error": problem})) from None


def _act_on_workspaces(browser: Browser, call: Call, args: OcWorkspaceArguments) -> Json:
    workspaces, tenant = browser.workspaces, call.principal.tenant
    if args.action == "open":
        return {
            "workspace": workspaces.open(tenant).handle,
            "idleTtlMs": round(browser.settings.workspace_idle * 1000),
            "runtimeId": workspaces.runtime_id,
            "usage": "Pass this handle to browser tools as workspace.",
        }
    if args.action == "list":
        own = workspaces.of_tenant(tenant)
        listed = [{"workspace": each.handle, "tabCount": len(each.tabs)} for each in own]
        return {"workspaces": listed}
    require_write_scope(call, "tool 'oc_workspace'")
    handle = (args.workspace or "").strip()
    workspace = workspaces.get(call, required(handle or None, "workspace"))
    workspaces.close(workspace)
    return {"closed": workspace.handle}


@attrs.frozen(kw_only=True)
class ChromeArguments:
    """The arguments of every tool that concerns Chrome as a whole."""

    ignored: ClassVar[frozenset[str]] = frozenset({"workspace"})


@attrs.frozen(kw_only=True)
class OcStopArguments(ChromeArguments):
    """The arguments of `oc_stop`."""

    keepChrome: bool = False
    dryRun: bool = False


async def oc_stop(browser: Browser, call: Call, args: OcStopArguments) -> str:
    """Close your workspaces and, for an admin, Chrome. The next call starts it again."""
    tenant = call.principal.tenant
    workspaces = browser.workspaces.reachable(call, None)
    may_stop_chrome = call.principal.may("admin") and not args.keepChrome
    stops_chrome = may_stop_chrome and browser.chromes.is_running(tenant)
    outcome = "ended if launched here, or else detached from" if stops_chrome else "unchanged"
    steps = (
        f"- Workspaces closed: {len(workspaces)}\n"
        f"- Tabs closed: {sum(len(workspace.tabs) for workspace in workspaces)}\n"
        f"- Chrome: {outcome}"
    )
    if args.dryRun:
        return f"Dry run. Stopping would give:\n{steps}"
    for workspace in workspaces:
        browser.workspaces.close(workspace)
    if stops_chrome:
        await browser.chromes.stop(tenant)
    return f"OpenChrome stopped successfully.\n{steps}"


async def oc_connection_health(browser: Browser, call: Call, args: ChromeArguments) -> str:
    """Ping Chrome, without starting it."""
    health = await browser.chromes.health(call.principal.tenant)
    restarting = health.starting and health.restarts > 0
    result: Json = {
        "connectionState": "unresponsive" if health.running else "disconnected",
        "heartbeatMode": "on-demand",
        "reconnectCount": health.restarts,
        "avgPingLatencyMs": None,
        "msSinceLastVerified": None,
        "consecutiveSuccesses": health.pings_answered,
        "lastVerifiedAt": None,
        "reconnecting": restarting,
        "reconnectAttempt": int(restarting),
        "reconnectNextRetryInMs": None,  # Only a call starts Chrome again.
    }
    if health.latency is not None:
        result |= {
            "connectionState": "connected",
            "avgPingLatencyMs": round(health.latency * 1000, 1),
            "msSinceLastVerified": 0,
            "lastVerifiedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        }
    return as_json(result)
