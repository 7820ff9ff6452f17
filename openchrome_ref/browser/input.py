"""Acting on a tab with real input: wait until it can work, do it, and say what changed."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import attrs
import trio

from ..handler import ToolError
from ..jsonrpc import Json
from . import keyboard, reading
from .cdp import CdpError
from .frames import FRAME_SECONDS, Document, StaleRef, quoted
from .tab import Interrupted, Tab, dialog_notice

READY_MS = 5000  # how long an element gets to become ready
POLL_MS = 200
SETTLE_MS = 500
TOGGLE_WORDS = {
    **dict.fromkeys(("true", "on", "yes", "1", "checked"), True),
    **dict.fromkeys(("false", "off", "no", "0", "unchecked"), False),
}

T = TypeVar("T")
Element = tuple[Document, int]
Locate = Callable[[], Awaitable[Element]]


class NotReady(ToolError):
    """A state that waiting may end."""


@attrs.frozen(kw_only=True)
class Mouse:
    """A gesture. With no clicks it is a hover."""

    button: str = "left"
    clicks: int = 1
    modifiers: int = 0


@asynccontextmanager
async def action(
    tab: Tab,
    *,
    ready_ms: float = READY_MS,
    poll_ms: float = POLL_MS,
    settle_ms: float = SETTLE_MS,
    despite_dialog: bool = False,
) -> AsyncIterator["Action"]:
    """A turn of the tab. A dialog or a closing that the input itself caused is not a failure."""
    act = None
    try:
        async with tab.turn((ready_ms + settle_ms) / 1000, despite_dialog=despite_dialog):
            act = Action(tab, ready_ms, poll_ms)
            try:
                yield act
                await act.settle(settle_ms)
            finally:
                for document in act.watched:
                    document.post("finish", bool(tab.dialog))
    except Interrupted as interruption:
        if not (act and act.said):
            raise
        act.events.append(str(interruption))


class Action:
    """`said` is set as the input goes out; `settle` adds the `events` and `changes` it caused."""

    def __init__(self, tab: Tab, ready_ms: float, poll_ms: float) -> None:
        self.tab, self.ready_ms, self.poll_ms = tab, ready_ms, poll_ms
        self.said = ""
        self.events: list[str] = []
        self.changes: list[str] = []
        self.watched: list[Document] = []
        self._url, self._navigations = tab.url, tab.navigations
        tab.navigations_seen = tab.navigations
        tab.popups.clear()
        tab.notes.clear()
        tab.requests.clear()
        tab.answered = False

    def report(self, *, events: bool = True, changes: bool = True) -> str:
        lines = [self.said, *(self.events if events or self.tab.dialog else [])]
        if changes and self.changes:
            lines += "[DOM Delta]", *self.changes
        return "\n".join(lines)

    # Choosing the element

    def by_ref(self, ref: str) -> Locate:
        async def locate() -> Element:
            return self.tab.documents.resolve(ref)

        return locate

    def by_number(self, document: Document, number: int) -> Locate:
        return self.by_ref(str(document.ref(number)))

    def by_query(self, query: str) -> Locate:
        async def locate() -> Element:
            _, matches = await reading.search(self.tab, query)
            if not matches:
                raise NotReady(f"no element matches {quoted(query)}")
            best = [match for match in matches if match.found["rank"] == matches[0].found["rank"]]
            # Links to one place are as good as each other.
            if len({match.found["href"] or id(match) for match in best}) > 1:
                lines = "\n".join([await match.line() for match in best])
                raise ToolError(f"Several elements match {quoted(query)}. Pass one's ref:\n{lines}")
            return best[0].document, best[0].found["number"]

        return locate

    async def _when_ready(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = trio.current_time() + self.ready_ms / 1000
        while True:
            try:
                return await self.tab.steadily(attempt)
            except NotReady as why:
                left_ms = (deadline - trio.current_time()) * 1000
                if left_ms <= 0:
                    raise ToolError(f"Did nothing: after {self.ready_ms:g} ms, {why}.") from None
                await self.tab.change(min(self.poll_ms, left_ms))

    async def _aim(self, element: Element, *, enabled: bool = True, aim: str = "aim") -> Json:
        """The `name` of a visible, still element, and an `x` and `y` where it takes the pointer."""
        for scroll in (False, True):  # a frame cannot tell that its parent has scrolled it away
            document, number = element
            aimed: Json = await document.call(aim, number, {"enabled": enabled, "scroll": scroll})
            aimed["name"] = document.show(aimed["name"])
            while document.parent and "why" not in aimed:
                document, owner = document.parent, document.owner
                aimed |= await document.call("aimThrough", owner, aimed["x"], aimed["y"])
            if "why" not in aimed:
                return aimed
            if document is element[0]:
                break
        raise NotReady(f"{aimed['name']} is not ready: {document.show(aimed['why'])}")

    # The pointer

    async def point_at(self, locate: Locate, mouse: Mouse, say: Callable[[str], str]) -> None:
        """Click or hover over an element. `say` words the result, given the element's name."""

        async def attempt() -> None:
            document, number = element = await locate()
            aimed = await self._aim(element, enabled=mouse.clicks > 0)
            guarded = self._watch(document)
            for each in guarded:
                await each.call("guard", number if each is document else None)
            self.said = say(aimed["name"])
            await self._mouse(aimed["x"], aimed["y"], mouse)
            for each in guarded:
                with self.tab.unless_leaving(each):
                    if why := await each.call("missed"):
                        self.said = ""
                        raise NotReady(f"{aimed['name']} is not ready: {each.show(why)}")

        await self._when_ready(attempt)

    async def point(self, x: float, y: float, mouse: Mouse, said: str) -> None:
        await self._check_point(x, y)
        self.said = said
        await self._mouse(x, y, mouse)

    async def _check_point(self, x: float, y: float) -> None:
        view = await self.tab.ask("viewport")
        if not (0 <= x < view["width"] and 0 <= y < view["height"]):
            size = f"{view['width']}x{view['height']}"
            raise ToolError(f"({x:g}, {y:g}) is outside the {size} viewport. Scroll, or use a ref.")
        self.watched = [document for document, _ in await self.tab.documents.ask_all("watch")]

    async def _mouse(self, x: float, y: float, mouse: Mouse) -> None:
        events: list[Json] = [{"type": "mouseMoved"}]
        for count in range(1, mouse.clicks + 1):
            for kind in ("mousePressed", "mouseReleased"):
                events.append({"type": kind, "button": mouse.button, "clickCount": count})
        at = {"x": x, "y": y, "modifiers": mouse.modifiers}
        await self._input("Input.dispatchMouseEvent", [event | at for event in events])

    async def _input(self, method: str, events: list[Json]) -> None:
        # Chrome holds a lone move until the next frame, but not one with a press behind it.
        for event in events[:-1]:
            self.tab.channel.post(method, **event)
        try:
            await self.tab.channel.send(method, **events[-1])
        except CdpError:
            if not self.tab.channel.closed:
                raise
            await trio.sleep_forever()  # the page closed itself; the turn is about to end

    async def reveal(self, locate: Locate, *, enabled: bool = False, aim: str = "aim") -> Json:
        """Wait for an element, and bring it into view. Gives what `_aim` does."""

        async def attempt() -> Json:
            element = await locate()
            self._watch(element[0])
            return await self._aim(element, enabled=enabled, aim=aim)

        return await self._when_ready(attempt)

    async def scroll(self, x: float, y: float, across: float, down: float, said: str) -> None:
        await self._check_point(x, y)
        self.said = said
        wheel = {"type": "mouseWheel", "x": x, "y": y, "deltaX": across, "deltaY": down}
        await self._input("Input.dispatchMouseEvent", [wheel])
        with self.tab.unless_leaving(self.watched[0]):
            await self.watched[0].call("frame")  # the page hears of a scroll a frame late

    # The keyboard

    async def focus(self, locate: Locate) -> None:
        await self.reveal(locate)
        document, number = await locate()
        await document.call("focus", number)

    async def focus_is_secret(self) -> bool:
        """Whether typing would go into a password field."""
        document: Document | None = await self.tab.steadily(self.tab.documents.main)
        while document:
            self._watch(document)
            focus = await document.call("focused")
            if "frame" not in focus:
                return bool(focus["secret"])
            document = await self.tab.documents.child(document, focus["frame"])
        return True

    async def keys(self, events: list[Json]) -> None:
        for start in range(0, len(events), 2):  # a key may move the focus for the next
            await self._input("Input.dispatchKeyEvent", events[start : start + 2])

    async def answer(self, *, accept: bool, text: str | None) -> None:
        dialog = self.tab.dialog
        if not dialog:
            raise ToolError("The dialog has been answered already.")
        self.said = f"{'Accepted' if accept else 'Dismissed'} the {dialog['type']} dialog"
        if main := self.tab.documents.current():  # the action that opened it is still watching
            self.watched.append(main)
        text = dialog.get("defaultPrompt", "") if text is None else text
        await self.tab.channel.send("Page.handleJavaScriptDialog", accept=accept, promptText=text)
        await self.tab.until(lambda: self.tab.dialog is not dialog)

    # Fields

    async def fill(self, ref: str, value: str) -> None:
        """Give a field of any kind a value, and check that it has it."""
        field = await self.reveal(self.by_ref(ref), enabled=True, aim="aimAtField")
        document, number = self.tab.documents.resolve(ref)[0], field["number"]
        if field["kind"] == "toggle":
            return await self._toggle(document, number, value)
        if field["kind"] == "select":
            return await self._select(document, number, value)
        shown = "********" if field["secret"] else value
        if field["kind"] == "picker":
            await document.call("pick", number, value.strip())
        elif document.parent:
            await document.call("selectAll", number)
        self.said = f"Set value to {quoted(shown)}"
        if field["kind"] == "text" and value:
            await self._input("Input.insertText", [{"text": re.sub(r"\r\n?", "\n", value)}])
        elif field["kind"] == "text":
            await self.keys(keyboard.chords("Delete"))
        with self.tab.unless_leaving(document):
            held = await document.call("commit", number)
            if held.split() != value.split():
                holds = "something else" if field["secret"] else quoted(held)
                typed = f"Typed {quoted(shown)}, but the field now holds {holds}."
                if not _formats(held, value):
                    raise ToolError(typed)
                self.said = f"{self.said}, which the page shows as {holds}"

    async def _toggle(self, document: Document, number: int, value: str) -> None:
        wanted = TOGGLE_WORDS.get(value.strip().lower())
        if wanted is None:
            raise ToolError(f"A checkbox or radio button takes true or false, not {quoted(value)}.")
        said = f"Set to {str(wanted).lower()}"
        if await document.call("checked", number) != wanted:
            await self.point_at(self.by_number(document, number), Mouse(), lambda _: said)
            with self.tab.unless_leaving(document), suppress(StaleRef):
                if not await document.call("becomes", number, wanted, SETTLE_MS):
                    raise ToolError(f"Clicked it, but it is still {str(not wanted).lower()}.")
        self.said = said

    async def _select(self, document: Document, number: int, value: str) -> None:
        option = await document.call("option", number, value)
        said = f"Selected {quoted(option['label'])}"
        if option["selected"]:
            self.said = said
        elif option["list"]:
            mouse = Mouse(modifiers=keyboard.ADD_TO_SELECTION if option["multiple"] else 0)
            await self.point_at(self.by_number(document, option["number"]), mouse, lambda _: said)
        else:
            # In the open list, arrows move without choosing: the page sees one change.
            self.said = said
            arrows = ["ArrowDown" if option["steps"] > 0 else "ArrowUp"] * abs(option["steps"])
            await self.keys(keyboard.chords("Space"))
            chosen = " ".join(["Home"] * option["fromTop"] + arrows + ["Enter"])
            await self._input("Input.dispatchKeyEvent", keyboard.chords(chosen))
        with self.tab.unless_leaving(document):
            if not await document.call("selected", option["number"]):
                raise ToolError(f"Chose {quoted(option['label'])}, but it did not stay selected.")

    # What changed

    def _watch(self, document: Document) -> list[Document]:
        """Start noting changes in a document and those around it, which are returned.

        Input overtakes commands, so await a call of the document before sending any.
        """
        chain = [document]
        while chain[-1].parent:
            chain.append(chain[-1].parent)
        for each in reversed(chain):
            if each not in self.watched:
                self.watched.append(each)
                each.post("watch")
        return chain

    async def settle(self, ms: float) -> None:
        """Wait for the navigation, requests and changes that the input set off, up to `ms`."""
        tab = self.tab

        def idle() -> bool:
            moving = tab.stage in ("requested", "started")
            return not (moving or tab.requests or tab.popup_due) and all(
                popup.gone or popup.dialog or (popup.navigations and popup.stage != "started")
                for popup in tab.popups
            )

        with trio.move_on_after(ms / 1000) as waiting:
            while True:
                await tab.until(idle)
                answered, tab.answered = tab.answered, False
                await self._note_changes("quiet", ms, answered)
                if idle() and not tab.answered:
                    break
        if waiting.cancelled_caught:
            with trio.move_on_after(FRAME_SECONDS):
                await self._note_changes("changes")
        tab.popup_due = False
        if tab.stage == "requested":  # and never begun, like a mailto: link
            tab.stage = "loaded"
        if any(not each.alive and each.parent and each.parent.alive for each in self.watched):
            self.events.append("A frame navigated or closed.")
        if tab.stage == "started":
            self.events.append("A page is still loading.")
        if tab.navigations != self._navigations and (tab.url != self._url or not self.changes):
            answer = tab.failure or (f"HTTP {tab.status}" if tab.status else "")
            fresh = answer and not all(document.alive for document in self.watched[:1])
            self.events.insert(0, f"Navigated to {tab.url}" + (f" ({answer})" if fresh else ""))
        for popup in tab.popups:
            if not popup.gone:
                notice = f" {dialog_notice(popup.dialog)}" if popup.dialog else ""
                self.events.append(f"New tab {popup.id}: {popup.url}{notice}")
        self.events += tab.notes
        if tab.requests and tab.stage != "started":
            self.events.append(f"Requests still running: {len(tab.requests)}.")

    async def _note_changes(self, name: str, *args: object) -> None:
        self.changes = []
        for document in self.watched:
            with self.tab.unless_leaving(document):
                self.changes += map(document.show, await document.call(name, *args))


def _formats(held: str, value: str) -> bool:
    """Whether the page has only changed case and added separators: `5551234` as `555-1234`."""
    rest = iter(held.casefold())
    kept = all(character in rest for character in "".join(value.casefold().split()))
    return kept and sum(map(str.isalnum, held)) == sum(map(str.isalnum, value))
