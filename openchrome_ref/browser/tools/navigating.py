"""The tools that load a page."""

import attrs

from ...declarations.schema import param
from ...handler import Call
from ...jsonrpc import Json, without_none
from .. import navigation
from ..urls import checked_url
from .common import Browser, WorkspaceArguments, as_json, required


@attrs.frozen(kw_only=True)
class NavigateArguments(WorkspaceArguments):
    """The arguments of `navigate`."""

    url: str = param("http(s) URL, or back or forward")
    tabId: str | None = param("Omit to open a new tab", default=None)


async def navigate(browser: Browser, call: Call, args: NavigateArguments) -> str:
    """Load a page and wait for it. Gives tabId, title and HTTP status."""
    word = args.url.strip().lower()
    in_history = word in navigation.DIRECTIONS
    destination = word if in_history else checked_url(args.url)
    if not (in_history or args.tabId):
        page = await _open_in_new_tab(browser, call, args.workspace, destination)
        return as_json({"action": "navigate", **page, "created": True})
    tab = browser.workspaces.find_tab(call, required(args.tabId, "tabId"), args.workspace)
    page = await navigation.navigate(tab, destination)
    return as_json({"action": word if in_history else "navigate", **page, "tabId": tab.id})


@attrs.frozen(kw_only=True)
class TabsCreateArguments(WorkspaceArguments):
    """The arguments of `tabs_create`."""

    url: str


async def tabs_create(browser: Browser, call: Call, args: TabsCreateArguments) -> str:
    """Open a URL in a new tab."""
    page = await _open_in_new_tab(browser, call, args.workspace, checked_url(args.url))
    return as_json({**page, "context": page["workerId"]})


async def _open_in_new_tab(browser: Browser, call: Call, handle: str | None, url: str) -> Json:
    workspace = browser.workspaces.get(call, handle)
    tab = await workspace.open_tab(browser.chromes)
    try:
        page = await navigation.navigate(tab, url)
    except BaseException:
        tab.close()  # The caller will never learn its id.
        raise
    notice = workspace.take_notice()
    return page | without_none(tabId=tab.id, workerId=workspace.handle, notice=notice)
