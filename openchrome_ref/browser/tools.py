"""OpenChrome's tools: each finds the caller's tab, has it do one thing, and words the result."""

import base64
import json
import re
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import attrs
import trio

from ..declarations.content import image, text
from ..handler import Call, ToolError
from ..jsonrpc import Json, without_none
from ..settings import Settings
from ..toolset import Toolset
from . import arguments, keyboard, reading
from .frames import quoted
from .input import Action, Mouse, action
from .tab import Interrupted, Tab, checked_url
from .workspaces import Workspace, WorkspaceError, Workspaces

T = TypeVar("T")

TABS = "openchrome://tabs"
MAX_RECORDS = 50  # of query_dom
GESTURES = {
    "click": ("Clicked", Mouse()),
    "left_click": ("Clicked", Mouse()),
    "right_click": ("Right-clicked", Mouse(button="right")),
    "double_click": ("Double-clicked", Mouse(clicks=2)),
    "triple_click": ("Triple-clicked", Mouse(clicks=3)),
    "hover": ("Hovered", Mouse(clicks=0)),
}
DIRECTIONS = {"up": (0, -100), "down": (0, 100), "left": (-100, 0), "right": (100, 0)}
QUALITIES = {"high": 85, "normal": 60, "low": 40}
SUFFIXES = {".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
COOKIE_FIELDS = ("name", "value", "domain", "path", "expires", "httpOnly", "secure", "sameSite")


def toolset(settings: Settings) -> Toolset:
    tools = Toolset()
    spaces = Workspaces(settings, lambda tenant: tools.updated(TABS, tenant=tenant))
    b = Browser(spaces)
    for tool in (b.navigate, b.interact, b.form_input, b.computer, b.dialog):
        tools.tool()(tool)
    for reader in (b.read_page, b.find, b.query_dom, b.wait_for, b.page_screenshot):
        tools.tool(read_only=True)(reader)
    tools.tool()(b.tabs_create)
    tools.tool(read_only=True)(b.tabs_context)
    tools.tool()(b.tabs_close)
    tools.tool(read_only=True)(b.oc_connection_health)
    tools.tool()(b.oc_stop)
    tools.tool(tier=2)(b.javascript_tool)
    tools.tool(tier=2)(b.cookies)
    tools.tool(tier=2, scope="read")(b.oc_workspace)
    tools.resource(TABS, mime_type="application/json")(b.tabs)
    tools.background(spaces.run)
    tools.on_release(spaces.release)
    tools.gauge("tab_count", lambda: len(spaces.tabs))
    tools.gauge("session_count", lambda: len(spaces.all))
    tools.busy_while(lambda: bool(spaces.tabs))
    return tools


@attrs.frozen
class Browser:
    """A method's docstring is its tool's description."""

    spaces: Workspaces

    def _tab(self, call: Call, args: arguments.OnTab) -> Tab:
        return self.spaces.tab(call, args.tabId, args.workspace)

    # Going somewhere

    async def navigate(self, call: Call, args: arguments.Navigate) -> str:
        """Load a page and wait for it. Gives tabId, title and HTTP status."""
        word = args.url.strip().lower()
        moving = word in ("back", "forward")
        url = word if moving else checked_url(args.url)
        if moving or args.tabId:
            tab = self.spaces.tab(call, _needed(args.tabId, "tabId"), args.workspace)
            arrival = await _go(tab, url) | {"tabId": tab.id}
        else:
            arrival = await self._open(call, args.workspace, url) | {"created": True}
        return _json({"action": word if moving else "navigate"} | arrival)

    async def tabs_create(self, call: Call, args: arguments.TabsCreate) -> str:
        """Open a URL in a new tab."""
        arrival = await self._open(call, args.workspace, checked_url(args.url))
        return _json(arrival | {"context": arrival["workerId"]})

    async def _open(self, call: Call, handle: str | None, url: str) -> Json:
        workspace = self.spaces.get(call, handle)
        tab = await self.spaces.open_tab(workspace)
        try:
            return await _go(tab, url) | {"tabId": tab.id, "workerId": workspace.handle}
        except BaseException:
            tab.close()  # nobody has its id
            raise

    # Reading

    async def read_page(self, call: Call, args: arguments.ReadPage) -> str:
        """Read a page, frames included. In dom and ax mode, [N] or [ref_N] is an element's ref."""
        tab = self._tab(call, args)
        how = {"mode": args.mode, "depth": args.depth, "selector": args.selector}
        async with tab.turn():
            if args.cursor:
                return reading.read_on(tab, args.cursor)
            interactive = {"interactive": args.filter == "interactive"}
            return await reading.read_page(tab, how | interactive, args.ref_id)

    async def find(self, call: Call, args: arguments.Find) -> str:
        """Find elements by their text or label and their kind. Gives refs, best first."""
        tab = self._tab(call, args)

        async def probe() -> list[str]:
            count, matches = await reading.search(tab, args.query)
            more = f" (the best {len(matches)})" * (count > len(matches))
            head = f"Found {count} elements matching {quoted(args.query)}{more}:"
            return [head] * bool(count) + [await match.line() for match in matches]

        async with tab.turn(args.waitForMs / 1000):
            if lines := await tab.poll(probe, args.waitForMs, args.pollInterval):
                return "\n".join(lines)
        raise ToolError(f"No elements found matching {quoted(args.query)}. Try read_page.")

    async def query_dom(self, call: Call, args: arguments.QueryDom) -> str:
        """Get elements' attributes, text and boxes by CSS selector or XPath."""
        tab, css = self._tab(call, args), args.method == "css"
        wanted = _needed(args.selector, "selector") if css else _needed(args.xpath, "xpath")
        limit = min(args.limit, MAX_RECORDS) if args.multiple else 1
        async with tab.turn():
            total, items = await tab.steadily(
                lambda: reading.query(tab, args.method, wanted, args.pierceShadow, limit)
            )
        result: Json = {"action": "query_dom", "method": args.method, "multiple": args.multiple}
        key = "element" if css else "result"
        if args.multiple:
            return _json(result | {f"{key}s": items, "count": len(items), "totalCount": total})
        return _json(result | {key: items[0] if items else None})

    async def wait_for(self, call: Call, args: arguments.WaitFor) -> str:
        """Wait for a selector, a JavaScript condition, a navigation or a URL."""
        tab, kind = self._tab(call, args), args.type
        value = "" if kind == "navigation" else _needed(args.value, "value").strip()
        limit = args.timeout
        if kind == "timeout":
            if (
                not re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)
                or float(value) > arguments.MAX_WAIT_MS
            ):
                raise ToolError(f"value must be milliseconds, up to {arguments.MAX_WAIT_MS}.")
            limit = float(value)

        async def probe() -> bool:
            if kind == "function":
                return await reading.holds(tab, value, read_only=not call.principal.may("write"))
            if kind == "navigation":
                return tab.navigations != tab.navigations_seen
            if kind == "url_match":
                return bool(await tab.ask("urlMatches", value))
            hidden = kind == "selector_hidden"
            answers = await tab.documents.ask_all("present", value, args.visible or hidden)
            return any(there for _, there in answers) != hidden

        async with tab.turn(limit / 1000):
            start = trio.current_time()
            if kind == "timeout":
                await trio.sleep(limit / 1000)
            met = kind == "timeout" or await tab.poll(probe, limit, args.pollIntervalMs)
            if met and kind == "navigation":
                tab.navigations_seen = tab.navigations
            if met is None and kind == "function" and tab.stage != "started":
                await tab.revive()  # the condition may never return
        elapsed = round((trio.current_time() - start) * 1000)
        result = {"action": "wait_for", "type": kind}
        if kind == "function":
            return _json(result | {"matched": bool(met), "result": bool(met), "elapsedMs": elapsed})
        if not met:
            message = f"Not met within {limit:g} ms. The tab is at {tab.url}"
            raise ToolError(_json(result | {"error": "timeout", "message": message}))
        return _json(result | {"elapsed": elapsed, "message": f"Done. The tab is at {tab.url}"})

    async def page_screenshot(self, call: Call, args: arguments.Screenshot) -> str | list[Json]:
        """Take a picture of the viewport, the full page or a clip of it (png by default)."""
        tab = self._tab(call, args)
        path = self._output_path(call, args.path) if args.path else None
        format = args.format or SUFFIXES.get(path.suffix.lower() if path else "", "png")
        async with tab.turn():
            picture = await tab.steadily(
                lambda: reading.screenshot(
                    tab,
                    format=format,
                    quality=args.quality,
                    full_page=args.fullPage,
                    clip=attrs.asdict(args.clip) if args.clip else None,
                    transparent=args.omitBackground,
                )
            )
        if not path:
            return [
                image(picture.data, f"image/{format}"),
                *([text(picture.cut)] if picture.cut else []),
            ]
        data = base64.b64decode(picture.data)
        try:
            await trio.Path(path.parent).mkdir(parents=True, exist_ok=True)
            await trio.Path(path).write_bytes(data)
        except OSError as error:
            raise ToolError(f"Could not write {path}: {error.strerror}") from None
        return _json({
            "action": "page_screenshot", "path": str(path), "format": format,
            "sizeKB": round(len(data) / 1024), "dimensions": f"{picture.width}x{picture.height}",
            "message": picture.cut or "Saved.",
        })  # fmt: skip

    def _output_path(self, call: Call, name: str) -> Path:
        try:
            if call.transport == "stdio":
                return Path(name.strip()).expanduser().resolve()
            folder = Path(self.spaces.settings.output_dir, call.principal.tenant).resolve()
            path = (folder / name.strip()).resolve()
        except (ValueError, RuntimeError, OSError) as error:
            raise ToolError(f"{quoted(name)} is not a usable path: {error}") from None
        if folder not in path.parents:
            raise ToolError("Over HTTP, path must be relative and stay inside --output-dir.")
        return path

    async def javascript_tool(self, call: Call, args: arguments.JavaScript) -> str:
        """Run JavaScript in the page. Gives the last value, awaited."""
        tab, code = self._tab(call, args), _needed(args.code or args.text, "code")
        started = False
        try:
            async with tab.turn(args.timeout / 1000):
                await tab.parsed()
                started = True
                with trio.move_on_after(args.timeout / 1000):
                    return await reading.evaluate(tab, code)
                await tab.revive()
        except Interrupted as interruption:
            if started and tab.dialog:
                return str(interruption)
            raise
        raise ToolError(f"JavaScript error: timed out after {args.timeout:g} ms")

    # Acting

    async def interact(self, call: Call, args: arguments.Interact) -> str:
        """Click or hover by ref, query or coordinate, once it is ready. Says what changed."""
        verb, mouse = GESTURES[args.action]
        by_element = args.ref or args.query
        async with action(
            self._tab(call, args),
            ready_ms=args.waitForMs,
            poll_ms=args.pollInterval,
            settle_ms=args.waitAfter,
        ) as act:
            if args.mode == "coordinate" or (args.coordinate and not by_element):
                at = _needed(args.coordinate, "coordinate")
                mouse = Mouse(
                    button=at.button,
                    clicks=mouse.clicks and (at.clickCount or mouse.clicks),
                    modifiers=keyboard.modifier_bits(at.modifiers or []),
                )
                await act.point(at.x, at.y, mouse, f"{verb} at ({at.x:g}, {at.y:g})")
            elif args.ref:
                said = f"{verb} [ref_{args.ref.strip(' []').rpartition('_')[2]}] [via ref]"
                await act.point_at(
                    act.by_ref(args.ref), mouse, lambda name: f"{said} {name.rpartition(' ')[0]}"
                )
            else:
                locate = act.by_query(_needed(args.query, "query or ref"))
                await act.point_at(locate, mouse, lambda name: f"✓ {verb} {name}")
        return act.report(
            events=args.returnFormat != "dom_delta", changes=args.returnFormat != "state_summary"
        )

    async def form_input(self, call: Call, args: arguments.FormInput) -> str:
        """Set a text field, editor, select, checkbox or radio button, and read it back."""
        async with action(self._tab(call, args)) as act:
            await act.fill(args.ref, args.value)
        return act.report()

    async def computer(self, call: Call, args: arguments.Computer) -> str | list[Json]:
        """Use the mouse (at a coordinate or ref) or the keyboard, scroll, or take a screenshot."""
        tab = self._tab(call, args)
        if args.action == "wait":
            async with tab.turn(args.duration):
                await trio.sleep(args.duration)
            return f"Waited {args.duration:g} seconds"
        if args.action == "screenshot":
            format, quality = args.screenshotFormat, QUALITIES[args.screenshotQuality]
            async with tab.turn():
                picture = await tab.steadily(
                    lambda: reading.screenshot(tab, format=format, quality=quality)
                )
            return [image(picture.data, f"image/{format}")]
        async with action(tab) as act:
            if args.action in ("type", "key"):
                await _keyboard(act, args)
            else:
                await _pointer(act, args)
        return act.report()

    async def dialog(self, call: Call, args: arguments.Dialog) -> str:
        """Answer a tab's open alert, confirm, prompt or leave-page dialog."""
        tab = self._tab(call, args)
        if not tab.dialog:
            raise ToolError("No dialog is open in this tab.")
        async with action(tab, despite_dialog=True) as act:
            await act.answer(accept=args.action == "accept", text=args.text)
        return act.report()

    async def cookies(self, call: Call, args: arguments.Cookies) -> str:
        """Get, set, delete or clear the cookies of a tab's site, or of a domain."""
        tab = self._tab(call, args)
        result = {"action": args.action} | ({"dryRun": True} if args.dryRun else {})
        name = _needed(args.name, "name") if args.action in ("set", "delete") else args.name
        async with tab.turn():
            host = (args.domain or "").strip().lower() or urlsplit(tab.url).hostname
            host = _needed(host, "domain").lstrip(".")
            if args.action == "set" and not args.dryRun:
                where = {"domain": args.domain.strip()} if args.domain else {"url": tab.url}
                await tab.channel.send(
                    "Network.setCookie",
                    **where,
                    name=name,
                    value=_needed(args.value, "value"),
                    path=args.path or "/",
                    secure=args.secure,
                    httpOnly=args.httpOnly,
                    **without_none(sameSite=args.sameSite, expires=args.expires),
                )
            found = [
                cookie
                for cookie in (await tab.chrome.root.send("Storage.getCookies", **tab.context))[
                    "cookies"
                ]
                if f".{host}".endswith("." + cookie["domain"].lstrip("."))
                and name in (None, cookie["name"])
                and args.path in (None, cookie["path"])
            ]
            for cookie in found if args.action in ("delete", "clear") and not args.dryRun else []:
                key = {
                    k: cookie[k] for k in ("name", "domain", "path", "partitionKey") if k in cookie
                }
                await tab.channel.send("Network.deleteCookies", **key)
        found = [{key: cookie[key] for key in COOKIE_FIELDS if key in cookie} for cookie in found]
        if args.action == "clear":
            return _json(result | {"clearedCount": len(found)})
        if args.action == "delete":
            return _json(result | {"name": name, "deletedCount": len(found)})
        if args.action == "set" and not found and not args.dryRun:
            raise ToolError("Chrome did not keep the cookie. Check expires, secure and sameSite.")
        if name:
            return _json(result | {"cookie": found[-1] if found else None})
        if args.raw:
            return _json(result | {"cookies": reading.fitting(found), "count": len(found)})
        lines = [f"{c['domain']}: {quoted(c['name'] + '=' + c['value'], 200)}" for c in found]
        return "\n".join(sorted(lines)) or "No cookies found"

    # Tabs, workspaces and Chrome

    async def tabs(self, call: Call) -> str:
        """The open tabs of the caller's tenant, in all its workspaces."""
        workspaces = self.spaces.of_tenant(call.principal.tenant)
        return _json({"tabs": [tab for workspace in workspaces for tab in _tabs(workspace)]})

    async def tabs_context(self, call: Call, args: arguments.TabsContext) -> str:
        """List the open tabs."""
        default = self.spaces.default(call)
        workspaces = self.spaces.reachable(call, args.workspace)
        workers = [
            {
                "id": w.handle,
                "name": "default" if w is default else w.handle,
                "tabCount": len(w.tabs),
            }
            | ({} if args.summary else {"tabs": _tabs(w)})
            for w in workspaces
        ]
        return _json({
            "sessionId": self.spaces.runtime, "defaultWorkerId": default and default.handle,
            "workerCount": len(workers), "tabCount": sum(len(w.tabs) for w in workspaces),
            "workers": workers,
        })  # fmt: skip

    async def tabs_close(self, call: Call, args: arguments.TabsClose) -> str:
        """Close tabs, even ones that hang."""
        ids = [*filter(None, [args.tabId]), *(args.tabIds or [])]
        closed, failed, message = [], [], ""
        for tab_id in _needed(dict.fromkeys(ids) or None, "tabId or tabIds"):
            try:
                self.spaces.tab(call, tab_id, args.workspace).close()
                closed.append(tab_id)
            except ToolError as error:
                failed.append(tab_id[:100])
                message = f" {error}"
        result = _json({
            "success": not failed, "closedCount": len(closed), "closed": closed, "failed": failed,
            "message": f"Closed {len(closed)} tab(s).{message}",
        })  # fmt: skip
        if not closed:
            raise ToolError(result)
        return result

    async def oc_workspace(self, call: Call, args: arguments.WorkspaceAction) -> str:
        """Open, list or close workspaces: separate tabs and cookies, chosen by `workspace`."""
        spaces = self.spaces
        if args.action == "list":
            listed = spaces.of_tenant(call.principal.tenant)
            return _json(
                {"workspaces": [{"workspace": w.handle, "tabCount": len(w.tabs)} for w in listed]}
            )
        try:
            if args.action == "open":
                return _json({
                    "workspace": spaces.open(call.principal.tenant).handle,
                    "idleTtlMs": round(spaces.settings.workspace_idle * 1000),
                    "runtimeId": spaces.runtime,
                    "usage": "Pass this handle to browser tools as workspace.",
                })  # fmt: skip
            if not call.principal.may("write"):
                raise ToolError("Forbidden: tool 'oc_workspace' requires scope 'write'.")
            workspace = spaces.get(
                call, _needed((args.workspace or "").strip() or None, "workspace")
            )
        except WorkspaceError as error:
            problem = {"code": error.code, "message": error.message}
            raise ToolError(_json({"error": problem})) from None
        spaces.close(workspace)
        return _json({"closed": workspace.handle})

    async def oc_stop(self, call: Call, args: arguments.Stop) -> str:
        """Close your workspaces and, for an admin, Chrome. The next call starts it again."""
        workspaces = self.spaces.reachable(call, None)
        stops = self.spaces.chrome and call.principal.may("admin") and not args.keepChrome
        steps = (
            f"- Workspaces closed: {len(workspaces)}\n"
            f"- Tabs closed: {sum(len(workspace.tabs) for workspace in workspaces)}\n"
            f"- Chrome: {'ended if launched here, or else detached from' if stops else 'unchanged'}"
        )
        if args.dryRun:
            return f"Dry run. Stopping would give:\n{steps}"
        for workspace in workspaces:
            self.spaces.close(workspace)
        if stops:
            await self.spaces.stop_chrome()
        return f"OpenChrome stopped successfully.\n{steps}"

    async def oc_connection_health(self, call: Call, args: arguments.Health) -> str:
        """Ping Chrome, without starting it."""
        return _json(await self.spaces.health())


async def _go(tab: Tab, url: str) -> Json:
    """A page that opens a dialog as it loads, or before it is left, has not failed."""
    blocked = tab.dialog
    try:
        return await tab.navigate(url)
    except Interrupted as interruption:
        if blocked or not tab.dialog:
            raise
        return {"url": tab.url, "title": tab.title, "dialog": str(interruption)}


async def _keyboard(act: Action, args: arguments.Computer) -> None:
    typed = _needed(args.text or None, "text")
    events = keyboard.typing(typed) if args.action == "type" else keyboard.chords(typed)
    if args.ref:
        await act.focus(act.by_ref(args.ref))
    secret = await act.focus_is_secret()
    shown = quoted(typed)[1:-1]
    if args.action == "type":
        act.said = f"Typed: {'********' if secret else shown}"
    else:
        act.said = f"Pressed: {shown}"
    await act.keys(events)


async def _pointer(act: Action, args: arguments.Computer) -> None:
    if args.action == "scroll_to":
        aimed = await act.reveal(act.by_ref(_needed(args.ref, "ref")))
        act.said = f"Scrolled to {aimed['name']}"
    elif args.action == "scroll":
        if args.ref:
            aimed = await act.reveal(act.by_ref(args.ref))
            x, y = aimed["x"], aimed["y"]
        else:
            view = await act.tab.ask("viewport")
            x, y = args.coordinate or (view["width"] / 2, view["height"] / 2)
        across, down = (args.scroll_amount * step for step in DIRECTIONS[args.scroll_direction])
        await act.scroll(
            x, y, across, down, f"Scrolled {args.scroll_direction} at ({x:.0f}, {y:.0f})"
        )
    else:
        verb, mouse = GESTURES[args.action]
        if args.ref:
            await act.point_at(act.by_ref(args.ref), mouse, lambda name: f"{verb} {name}")
        else:
            x, y = _needed(args.coordinate, "coordinate or ref")
            await act.point(x, y, mouse, f"{verb} at ({x:g}, {y:g})")


def _tabs(workspace: Workspace) -> list[Json]:
    return [
        {"tabId": tab.id, "workerId": workspace.handle, "url": tab.url, "title": tab.title}
        for tab in workspace.tabs.values()
    ]


def _needed(value: T | None, name: str) -> T:
    if value is None:
        raise ToolError(f"Error: Missing required argument(s): {name}")
    return value


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
