"""One tab: what Chrome's events say of it, whose turn it is, and navigation."""

import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

import trio

from ..handler import ToolError
from ..jsonrpc import Json
from .cdp import CdpError, Channel
from .chrome import Chrome
from .frames import Document, Documents, defuse, one_line, quoted

T = TypeVar("T")

TURN_SECONDS = 30  # a call that takes longer has met a page that hangs
LOAD_SECONDS = 3  # for the images and frames of a parsed page; a slow one must not stop the work
FETCH_SECONDS = 1  # for the data that a loaded page asks for; it may be a long poll
PARSE_SECONDS = 10  # for a page that is still arriving, before we work with what is there
LAST_TRY_SECONDS = 3  # for a look that began in time
TITLE_SECONDS = 0.1  # between announcements of a title that keeps changing
HUNG_SECONDS = 2
MAX_HOPS = 5  # redirects by script that a navigation follows
MAX_URL = 2000  # characters shown
MAX_REQUESTS = 1000  # followed at once
VIEWPORT = {"width": 1280, "height": 720}


class Interrupted(ToolError):
    """The tab cannot go on: a dialog is open, or the tab is gone."""


def dialog_notice(dialog: Json) -> str:
    return (
        f"Dialog open ({dialog['type']}): {quoted(dialog['message'])}. "
        "Answer it with the dialog tool."
    )


# A scheme, or a path. Digits after the colon are a port, except where they can be a script.
_NOT_A_BARE_HOST = r"javascript:|[a-z][a-z0-9+.-]*:(?![0-9]+([/?#]|$))|[/\\]"


def checked_url(text: str, chrome_port: int | None = None) -> str:
    """The URL that `text` means, if it is one that may be opened."""
    url = re.sub(r"[\t\r\n]", "", text).strip()
    if url.lower() == "about:blank":
        return "about:blank"
    if not re.match(_NOT_A_BARE_HOST, url, re.IGNORECASE):
        local = re.match(r"(localhost|127\.[0-9.]+|\[::1\])([:/?#]|$)", url, re.IGNORECASE)
        url = ("http://" if local else "https://") + url
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError as error:
        raise ToolError(f"{quoted(text)} is not a valid URL: {error}") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ToolError(
            f"Cannot open {quoted(text)}: only http, https and about:blank are allowed."
        )
    if port is not None and port == chrome_port:
        raise ToolError(f"Cannot open {quoted(text)}: that port is Chrome's DevTools endpoint.")
    return url


class Tab:
    """A page target. `on_change` hears when its URL or title changes, and when it is gone."""

    def __init__(
        self,
        chrome: Chrome,
        channel: Channel,
        target: str,
        context: Json,
        on_change: Callable[["Tab"], None],
    ) -> None:
        self.id = secrets.token_hex(4)  # the target's own id is a key to the DevTools endpoint
        self.chrome, self.channel, self.target = chrome, channel, target
        self.context = context  # how the browser's commands name its workspace
        self.documents = Documents(channel, target)
        self.url, self.title = "about:blank", ""
        self.stage: Literal["requested", "started", "parsed", "loaded"] = "loaded"
        self.navigations = 0
        self.navigations_seen = 0  # by a caller who navigated, or who waited for one
        self.status: int | None = None
        self.failure: str | None = None
        self.requests: dict[str, str] = {}  # still running; with the frame, if for a document
        self.answered = False  # one of them has ended since an action last looked
        self.dialog: Json | None = None
        self.gone: str | None = None
        self.notes: list[str] = []  # what has happened beside the page, for an action's result
        self.popups: list[Tab] = []
        self.popup_due = False  # asked for by the page, and not yet there
        self.opener: Tab | None = None
        self.reading: tuple[str, str, str] | None = None  # id, head and body of a cut read_page
        self._request = ""  # the main frame's latest
        self._on_change = on_change
        self._lock = trio.StrictFIFOLock()
        self._turn, self._last_turn = trio.CancelScope(), trio.current_time()
        self._staying: tuple[Document, trio.CancelScope] | None = None
        self._event = trio.Event()
        if chrome.headless:
            channel.post(
                "Emulation.setDeviceMetricsOverride", **VIEWPORT, deviceScaleFactor=1, mobile=False
            )
        channel.post("Emulation.setFocusEmulationEnabled", enabled=True)
        self._enable(channel)

    # Events

    def _enable(self, channel: Channel) -> None:
        channel.listener = self._hear
        channel.post("Page.enable")
        channel.post("Page.setInterceptFileChooserDialog", enabled=True)
        channel.post("Network.enable", maxTotalBufferSize=0, maxPostDataSize=0)
        channel.post(
            "Target.setAutoAttach",
            autoAttach=True,
            waitForDebuggerOnStart=True,
            flatten=True,
            filter=[{"type": "iframe"}],
        )
        channel.post("Runtime.runIfWaitingForDebugger")

    def _hear(self, channel: Channel, method: str, event: Json) -> None:
        main = event.get("frameId", event.get("frame", {}).get("id")) == self.target
        match method:
            case "Network.requestWillBeSent" if event.get("type") in ("Fetch", "XHR", "Document"):
                if len(self.requests) < MAX_REQUESTS:
                    frame_id = event.get("frameId", "") if event["type"] == "Document" else ""
                    self.requests[event["requestId"]] = frame_id
                if main and event["type"] == "Document":
                    self._request, self.stage = event["requestId"], "started"
            case "Network.responseReceived" if main and event["type"] == "Document":
                self.status, self.failure = event["response"]["status"], None
            case "Network.loadingFinished" | "Network.loadingFailed":
                self.answered |= self.requests.pop(event["requestId"], None) is not None
                if event["requestId"] == self._request and not event.get("canceled", True):
                    self.failure = event["errorText"]
            case "Page.frameRequestedNavigation" if main and event["disposition"] == "currentTab":
                self.stage = "requested"
            case "Page.frameRequestedNavigation" | "Page.windowOpen":
                self.popup_due |= event.get("disposition", "newTab") in ("newTab", "newWindow")
            case "Page.frameNavigated":
                self.documents.forget(event["frame"]["id"])
                if main:
                    self._committed(event)
            case "Page.navigatedWithinDocument" if main:
                self.navigations += 1
                self.update(url=event["url"])
            case "Page.domContentEventFired" if channel is self.channel and self.stage == "started":
                self.stage = "parsed"
            case "Page.frameStoppedLoading" if main:
                self.stage = "loaded"
            case "Page.frameDetached":
                self.documents.forget(event["frameId"])
            case "Page.javascriptDialogOpening":
                self.dialog = event
                self._turn.cancel()
            case "Page.javascriptDialogClosed":
                self.dialog = None
            case "Page.fileChooserOpened":
                self.note("The page asked for a file; uploads are not supported.")
            case "Page.downloadWillBegin":
                self.note(f"The page offered the download {quoted(event['suggestedFilename'])}.")
            case "Target.attachedToTarget":
                frame = channel.connection.channel(event["sessionId"])
                self.documents.channels[event["targetInfo"]["targetId"]] = frame
                self._enable(frame)
            case "Target.detachedFromTarget":
                self.documents.channels.pop(event["targetId"], None)
                self.documents.forget(event["targetId"])
            case "Inspector.targetCrashed" if channel is self.channel:
                self.close("its page crashed")
            case _:
                return
        self.wake()

    def _committed(self, event: Json) -> None:
        frame = event["frame"]
        self.navigations += 1
        self.requests.clear()
        self.stage = "started" if event["type"] == "Navigation" else "loaded"
        if "unreachableUrl" not in frame:
            self.failure = None
        if frame["url"] == "about:blank" or event["type"] != "Navigation":
            self.status = None
        self.update(url=frame.get("unreachableUrl") or frame["url"] + frame.get("urlFragment", ""))

    def update(self, *, url: str | None = None, title: str | None = None) -> None:
        before = self.url, self.title
        self.url = self.url if url is None else defuse(url[:MAX_URL])
        self.title = self.title if title is None else one_line(title, 300)
        if (self.url, self.title) != before:
            self._on_change(self)

    async def follow(self) -> None:
        """Until the tab is gone, learn what no event tells: a popup's first page, and titles."""
        with suppress(CdpError):
            frame = (await self.channel.send("Page.getFrameTree"))["frameTree"]["frame"]
            if not self.navigations and frame["url"].startswith(("http", "chrome-error")):
                self._committed({"frame": frame, "type": "Discovered"})
                self.wake()
        while not self.gone:
            await self.until(lambda: self.gone or (self.navigations and self.stage != "started"))
            before, title = self.navigations, None
            with suppress(CdpError):
                document = await self.documents.main()
                while True:
                    title = await document.call("title", title)
                    self.update(title=title)
                    await trio.sleep(TITLE_SECONDS)
            await self.until(lambda: self.gone or self.navigations != before)  # noqa: B023

    def note(self, text: str) -> None:
        self.notes[:] = [*self.notes[-4:], text]

    def opened(self, popup: "Tab | None") -> None:
        self.popup_due = False
        if popup:
            popup.opener = self
            self.popups[:] = [*self.popups[-4:], popup]
        else:
            self.note("A new tab was blocked: the limit of open tabs is reached.")
        self.wake()

    def wake(self) -> None:
        if self._staying and self._leaving(self._staying[0]):
            self._staying[1].cancel()
        if self.opener and not self.opener.gone:  # it may be waiting to say where this tab went
            self.opener.wake()
        self._event.set()
        self._event = trio.Event()

    def close(self, why: str = "it was closed") -> None:
        if not self.gone:
            self.gone, self.dialog = why, None
            self.chrome.root.post("Target.closeTarget", targetId=self.target)
            for channel in self.documents.channels.values():
                if channel is not self.channel and not channel.closed:
                    channel.close()
            self._turn.cancel()
            self.wake()
            self.opener = None
            self._on_change(self)

    # Turns and waiting

    @property
    def last_used(self) -> float:
        return trio.current_time() if self._lock.locked() else self._last_turn

    @asynccontextmanager
    async def turn(
        self, seconds: float = 0, *, despite_dialog: bool = False
    ) -> AsyncIterator[None]:
        """Have the tab alone, for `seconds` more than usual, or until a dialog or its end."""
        async with self._lock:
            if self.gone or not despite_dialog:
                self._check()
            with trio.move_on_after(TURN_SECONDS + seconds) as self._turn:
                try:
                    yield
                except CdpError:
                    self._check()
                    raise
                finally:
                    self._last_turn = trio.current_time()
                return
            self._check()
            await self.revive()
            raise ToolError(
                f"The page did not answer within {TURN_SECONDS + seconds:g} s, so its running "
                "script and its loading were stopped. Try again, or close the tab."
            )

    def _check(self) -> None:
        if self.gone:
            raise Interrupted(f"Tab {self.id} is gone: {self.gone}. Open another with navigate.")
        if self.dialog:
            raise Interrupted(dialog_notice(self.dialog))

    async def revive(self) -> None:
        """Stop whatever keeps the page from answering."""
        with trio.move_on_after(HUNG_SECONDS), suppress(CdpError):
            await self.channel.send("Runtime.evaluate", expression="0")
            return
        self.channel.post("Runtime.terminateExecution")
        self.channel.post("Page.stopLoading")

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for Chrome's events to make `condition` true."""
        while not condition():
            await self._event.wait()

    @contextmanager
    def unless_leaving(self, document: Document) -> Iterator[None]:
        """Leave the block if the document goes: Chrome holds questions until the next comes."""
        with trio.CancelScope() as scope, suppress(CdpError):
            self._staying = document, scope
            self.wake()
            try:
                yield
            finally:
                self._staying = None

    def _leaving(self, document: Document) -> bool:
        loading = map(self.documents.channels.get, self.requests.values())
        return (
            self.stage == "started"
            or (document.parent is not None and document.channel in loading)
            or any(popup.dialog for popup in self.popups)  # which stops a process that they share
        )

    async def parsed(self) -> None:
        with trio.move_on_after(PARSE_SECONDS):
            await self.until(lambda: self.stage != "started")
            return
        self.stage = "parsed"  # a page that streams for ever costs this wait once

    async def steadily(self, read: Callable[[], Awaitable[T]]) -> T:
        """Run `read` on a parsed page, and again if the page navigates meanwhile."""
        while True:
            await self.parsed()
            before = self.navigations
            try:
                return await read()
            except CdpError:
                with trio.move_on_after(1):  # the refusal can outrun the news of its cause
                    await self.until(lambda: self.navigations != before)  # noqa: B023
                if self.navigations == before:
                    raise

    async def poll(
        self, probe: Callable[[], Awaitable[T]], limit_ms: float, interval_ms: float
    ) -> T | None:
        """Try `probe` at each change and each interval, until it gives something or time is up."""
        deadline = trio.current_time() + limit_ms / 1000
        with trio.move_on_at(deadline + LAST_TRY_SECONDS):
            while not (found := await self.steadily(probe)) and trio.current_time() < deadline:
                with trio.move_on_at(deadline):
                    await self.change(interval_ms)
            return found
        return None

    async def change(self, interval_ms: float) -> None:
        with suppress(CdpError):  # navigating is a change too
            await (await self.documents.main()).call("change", interval_ms)

    async def ask(self, name: str, *args: object) -> Any:
        """Call the script in the main document."""

        async def call() -> Any:
            return await (await self.documents.main()).call(name, *args)

        return await self.steadily(call)

    async def summary(self) -> Json:
        summary: Json = await self.ask("summary")
        self.update(title=summary["title"])
        return summary

    # Navigation

    async def navigate(self, url: str) -> Json:
        """Go to a checked URL, or `back` or `forward`, and say where that led."""
        async with self.turn():
            if self.navigations:  # a page that hangs would not let go
                await self.revive()
            else:  # a renderer that is still starting would miss the events
                await self.channel.send("Page.enable")
            before = self.navigations
            if url in ("back", "forward"):
                await self._traverse(url)
            else:
                checked_url(url, self.chrome.port)
                self.failure = None
                reply = await self.channel.send("Page.navigate", url=url)
                if reply.get("isDownload"):
                    raise ToolError(f"{url} is a download, not a page. The tab has not moved.")
                if reply.get("errorText") == "net::ERR_ABORTED":
                    raise ToolError(f"{url} gave no page to show. The tab has not moved.")
                self.failure = reply.get("errorText", self.failure)
            await self.until(lambda: self.navigations != before)
            await self._arrive()
            self.navigations_seen = self.navigations
            # Chrome counts an error status with an empty body as a failure; it is an answer.
            if self.failure and self.failure != "net::ERR_HTTP_RESPONSE_CODE_FAILURE":
                raise ToolError(f"Could not load {self.url}: {self.failure}")
            summary = await self.summary()
        stable = self.stage == "loaded" and not self.requests
        return {
            "url": self.url,
            "title": self.title,
            "status": self.status,
            "elementCount": summary["elementCount"],
            "readiness": {
                "readyState": summary["readyState"],
                "domStable": stable,
                "framework": summary["framework"],
            },
        }

    async def _traverse(self, direction: str) -> None:
        history = await self.channel.send("Page.getNavigationHistory")
        index = history["currentIndex"] + (1 if direction == "forward" else -1)
        if not 0 <= index < len(history["entries"]):
            raise ToolError(f"There is no page to go {direction} to.")
        checked_url(history["entries"][index]["url"], self.chrome.port)
        await self.channel.send(
            "Page.navigateToHistoryEntry", entryId=history["entries"][index]["id"]
        )

    async def _arrive(self) -> None:
        """Wait for the page, its parts and its data, and follow it if it moves on at once."""
        for _ in range(MAX_HOPS):
            await self.parsed()
            with trio.move_on_after(LOAD_SECONDS):
                await self.until(lambda: self.stage in ("loaded", "started"))
            with trio.move_on_after(FETCH_SECONDS):
                await self.until(lambda: not self.requests and self.stage != "requested")
            if self.stage != "started":
                return
