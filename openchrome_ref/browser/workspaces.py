"""Who owns which tab, and keeping a Chrome running for them.

A workspace is a tenant's set of tabs and cookies: a browser context. Its handle outlives Chrome.
"""

import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

import attrs
import trio

from ..handler import OPERATOR, Call, Owner, Principal, ToolError
from ..jsonrpc import Json
from ..logs import log
from ..settings import Settings
from .cdp import Channel
from .chrome import Chrome, open_chrome
from .frames import quoted
from .tab import Tab

MAX_WORKSPACES = 100  # of one tenant
CHROME_SECONDS = 30  # for the browser process to answer
PING_SECONDS = 5
GOODBYE_SECONDS = 1


class WorkspaceError(ToolError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code, self.message = code, message


@attrs.define(eq=False, kw_only=True)
class Workspace:
    handle: str
    tenant: str
    default_of: Owner | None  # A legacy session, or a credential.
    used: float = attrs.field(factory=trio.current_time)
    context: Json | None = None  # how DevTools commands name it; empty for the real profile
    tabs: dict[str, Tab] = attrs.field(factory=dict)
    opening: int = 0  # tabs on their way

    def open_to(self, call: Call) -> bool:
        """Whether a call reaches it without its handle: another session's default it does not."""
        private = (
            not isinstance(self.default_of, Principal | None) and self.default_of is not call.owner
        )
        return self.tenant == call.principal.tenant and not private


class Workspaces:
    """`on_change` hears the tenant whose tabs have changed."""

    def __init__(self, settings: Settings, on_change: Callable[[str], None]) -> None:
        self.settings = settings
        self.runtime = secrets.token_hex(4)
        self.all: dict[str, Workspace] = {}
        self.tabs: dict[str, tuple[Workspace, Tab]] = {}  # by target
        self.chrome: Chrome | None = None
        self.starts = 0
        self._pings = 0
        self._expired: deque[tuple[str, str]] = deque(maxlen=1000)  # tenant and handle
        self._on_change = on_change
        self._claims: dict[str, Workspace] = {}  # targets of the real profile that we are opening
        self._changing = trio.Lock()  # Chrome is starting or stopping, or a context is being made
        self._stop, self._stopped = trio.CancelScope(), trio.Event()
        self._nursery: trio.Nursery | None = None

    async def run(self) -> None:
        """Hold Chrome's task, and close workspaces as they go idle."""
        idle = self.settings.workspace_idle or float("inf")
        async with trio.open_nursery() as self._nursery:
            while True:
                now = trio.current_time()
                for workspace in list(self.all.values()):
                    times = [workspace.used, *(tab.last_used for tab in workspace.tabs.values())]
                    workspace.used = now if workspace.opening else max(times)
                    if workspace.used + idle <= now:
                        self.close(workspace)
                        self._expired.append((workspace.tenant, workspace.handle))
                await trio.sleep_until(min((w.used for w in self.all.values()), default=now) + idle)

    # Workspaces

    def of_tenant(self, tenant: str) -> list[Workspace]:
        return [workspace for workspace in self.all.values() if workspace.tenant == tenant]

    def open(self, tenant: str, default_of: Owner | None = None) -> Workspace:
        if len(self.of_tenant(tenant)) >= MAX_WORKSPACES:
            raise WorkspaceError("WORKSPACE_LIMIT", f"{MAX_WORKSPACES} are open. Close one first.")
        handle = f"ocw_{self.runtime}_{secrets.token_hex(8)}"
        self.all[handle] = Workspace(handle=handle, tenant=tenant, default_of=default_of)
        return self.all[handle]

    def default(self, call: Call) -> Workspace | None:
        key = call.owner
        return next((w for w in self.of_tenant(call.principal.tenant) if w.default_of == key), None)

    def get(self, call: Call, handle: str | None) -> Workspace:
        """The workspace with that handle, or the caller's default one."""
        if handle := (handle or "").strip():
            workspace = self.all.get(handle)
            # Another tenant's handle is as unknown as one that never was.
            if not workspace or workspace.tenant != call.principal.tenant:
                earlier = handle.startswith("ocw_") and not handle.startswith(f"ocw_{self.runtime}")
                expired = (call.principal.tenant, handle) in self._expired
                code = "WORKSPACE_EXPIRED" if expired else "WORKSPACE_UNKNOWN"
                raise WorkspaceError(
                    "STALE_RUNTIME" if earlier else code,
                    "That workspace was closed, went idle, or is from before a restart. "
                    "Open another with oc_workspace.",
                )
        else:
            workspace = self.default(call) or self.open(call.principal.tenant, call.owner)
        workspace.used = trio.current_time()
        return workspace

    def reachable(self, call: Call, handle: str | None) -> list[Workspace]:
        if handle and handle.strip():
            return [self.get(call, handle)]
        return [workspace for workspace in self.all.values() if workspace.open_to(call)]

    def close(self, workspace: Workspace) -> None:
        del self.all[workspace.handle]
        for tab in list(workspace.tabs.values()):
            tab.close("its workspace was closed")
        if self.chrome and workspace.context:
            self.chrome.root.post("Target.disposeBrowserContext", **workspace.context)

    def release(self, owner: Owner) -> None:
        if isinstance(owner, Principal):
            return
        for workspace in [w for w in self.all.values() if w.default_of is owner]:
            self.close(workspace)

    async def _enter(self, workspace: Workspace) -> tuple[Chrome, Json]:
        """A running Chrome, and the workspace's context in it."""
        assert self._nursery
        async with self._changing:
            chrome: Chrome = self.chrome or await self._nursery.start(self._keep_chrome)
            if chrome.real_profile and workspace.tenant == OPERATOR.tenant and workspace.default_of:
                workspace.context = {}
            if workspace.context is None:
                made = await _ask(chrome, "Target.createBrowserContext", disposeOnDetach=True)
                chrome.root.post("Browser.setDownloadBehavior", behavior="deny", **made)
                workspace.context = made
            if workspace.handle not in self.all:
                if workspace.context:
                    chrome.root.post("Target.disposeBrowserContext", **workspace.context)
                raise WorkspaceError("WORKSPACE_UNKNOWN", "That workspace has just been closed.")
            return chrome, workspace.context

    # Tabs

    def tab(self, call: Call, tab_id: str, handle: str | None) -> Tab:
        for workspace in self.reachable(call, handle):
            if tab := workspace.tabs.get(tab_id.strip().lower()):
                workspace.used = trio.current_time()
                return tab
        raise ToolError(
            f"No tab {quoted(tab_id, 100)} here: it was closed, it crashed, or Chrome has stopped "
            "since. tabs_context lists the open tabs; navigate without tabId opens one."
        )

    async def open_tab(self, workspace: Workspace) -> Tab:
        workspace.opening += 1
        try:
            return await self._open_tab(workspace)
        finally:
            workspace.opening -= 1

    async def _open_tab(self, workspace: Workspace) -> Tab:
        chrome, context = await self._enter(workspace)
        if not self._full(workspace):
            made = await _ask(chrome, "Target.createTarget", url="about:blank", **context)
            target = made["targetId"]
            if not context:  # nothing told it from the user's tabs when it appeared
                self._claims[target] = workspace
                await _ask(chrome, "Target.attachToTarget", targetId=target, flatten=True)
            if target in self.tabs:
                return self.tabs[target][1]
        raise ToolError(
            f"The limit of {self.settings.max_tabs} open tabs is reached (--max-tabs). "
            "Pass a tabId to reuse one, or close some with tabs_close."
        )

    def _full(self, workspace: Workspace) -> bool:
        count = sum(len(each.tabs) for each in self.of_tenant(workspace.tenant))
        return count >= self.settings.max_tabs

    def _adopt(self, chrome: Chrome, session: str, target: Json) -> None:
        """A page has appeared, and waits for us: ours, a popup of ours, or the user's own."""
        target_id, context = target["targetId"], {"browserContextId": target["browserContextId"]}
        workspace, opener = self.tabs.get(target.get("openerId", ""), (None, None))
        workspace = workspace or self._claims.pop(target_id, None)
        workspace = workspace or next((w for w in self.all.values() if w.context == context), None)
        channel = chrome.root.connection.channel(session)
        if not workspace:
            channel.post("Runtime.runIfWaitingForDebugger")
            chrome.root.post("Target.detachFromTarget", sessionId=session)
            return
        # A link opened with Ctrl or the middle button names no opener.
        opener = opener or next((tab for tab in workspace.tabs.values() if tab.popup_due), None)
        if self._full(workspace) or workspace.handle not in self.all:
            channel.post("Runtime.runIfWaitingForDebugger")
            chrome.root.post("Target.closeTarget", targetId=target_id)
            tab = None
        else:
            tab = Tab(chrome, channel, target_id, workspace.context or {}, self._tab_changed)
            assert self._nursery
            self._nursery.start_soon(tab.follow)
            workspace.tabs[tab.id] = tab
            self.tabs[target_id] = workspace, tab
            self._on_change(workspace.tenant)
        if opener:
            opener.opened(tab)

    def _tab_changed(self, tab: Tab) -> None:
        if tab.target in self.tabs:
            workspace, _ = self.tabs[tab.target]
            if tab.gone:
                del self.tabs[tab.target], workspace.tabs[tab.id]
            self._on_change(workspace.tenant)

    # Chrome

    async def health(self) -> Json:
        """Ping Chrome. Nothing else does: a pipe or socket that breaks tells us by itself."""
        chrome, start, latency = self.chrome, trio.current_time(), None
        with trio.move_on_after(PING_SECONDS), suppress(ToolError):
            if chrome:
                await chrome.root.send("Browser.getVersion")
                latency = round((trio.current_time() - start) * 1000, 1)
        answered = latency is not None
        self._pings = self._pings + 1 if answered else 0
        state = "connected" if answered else "unresponsive" if chrome else "disconnected"
        restarting = bool(self.starts and not chrome and self._changing.locked())
        return {
            "connectionState": state,
            "heartbeatMode": "on-demand",
            "reconnectCount": max(self.starts - 1, 0),
            "avgPingLatencyMs": latency,
            "msSinceLastVerified": 0 if answered else None,
            "consecutiveSuccesses": self._pings,
            "lastVerifiedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}" if answered else None,
            "reconnecting": restarting,
            "reconnectAttempt": int(restarting),
            "reconnectNextRetryInMs": None,  # only a call starts Chrome again
        }

    async def stop_chrome(self) -> None:
        async with self._changing:
            if self.chrome:
                self._stop.cancel()
                await self._stopped.wait()

    async def _keep_chrome(self, task_status: trio.TaskStatus[Chrome]) -> None:
        """A failure to start goes to the call that waits; a later one costs only this Chrome."""
        self._stop, self._stopped = trio.CancelScope(), trio.Event()
        stopped, starts = self._stopped, self.starts
        try:
            async with open_chrome(self.settings) as chrome:
                self._take_over(chrome)
                try:
                    task_status.started(chrome)
                    with self._stop:
                        await chrome.gone.wait()
                        log.error("Chrome has gone away; the next call that needs it starts anew")
                finally:
                    await self._let_go(chrome)
        except* Exception as failure:
            error: BaseException = failure
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            log.error("Chrome failed: %s", error, exc_info=not isinstance(error, ToolError))
            if self.starts == starts:
                raise ToolError(str(error)) from None
        finally:
            stopped.set()

    def _take_over(self, chrome: Chrome) -> None:
        def hear(root: Channel, method: str, event: Json) -> None:
            target = event.get("targetInfo", event)
            _, tab = self.tabs.get(target.get("targetId", ""), (None, None))
            if method == "Target.attachedToTarget" and not tab:
                self._adopt(chrome, event["sessionId"], target)
            elif method == "Target.detachedFromTarget" and tab:
                if event["sessionId"] == tab.channel.session:
                    tab.close()
            elif method == "Fetch.requestPaused":
                if urlsplit(event["request"]["url"]).netloc.endswith(f":{chrome.port}"):
                    why = "BlockedByClient"
                    root.post("Fetch.failRequest", requestId=event["requestId"], errorReason=why)
                else:
                    root.post("Fetch.continueRequest", requestId=event["requestId"])

        self.chrome, self.starts = chrome, self.starts + 1
        root = chrome.root
        root.listener = hear
        if chrome.port:  # at this level it covers redirects, frames and workers alike
            root.post("Fetch.enable", patterns=[{"urlPattern": f"*:{chrome.port}/*"}])
        root.post(
            "Target.setAutoAttach",
            autoAttach=True,
            waitForDebuggerOnStart=True,
            flatten=True,
            filter=[{"type": "page"}],
        )

    async def _let_go(self, chrome: Chrome) -> None:
        self.chrome = None
        self._claims.clear()
        for workspace in self.all.values():
            workspace.context = None
        for _, tab in list(self.tabs.values()):
            tab.close("Chrome has stopped")
        if chrome.real_profile and not chrome.root.closed:
            with trio.move_on_after(GOODBYE_SECONDS, shield=True), suppress(ToolError):
                await chrome.root.send("Browser.getVersion")  # so the closings have gone out


async def _ask(chrome: Chrome, method: str, **params: object) -> Json:
    """A command that makes something. It is not cancelled, or what it made would have no owner."""
    with trio.move_on_after(CHROME_SECONDS, shield=True):
        return await chrome.root.send(method, **params)
    raise ToolError(f"Chrome did not answer within {CHROME_SECONDS} s. oc_stop ends it.")
