"""Giving a form field a value with real input, and reading the value back."""

import re
from contextlib import suppress

from ..handler import ToolError
from ..jsonrpc import Json
from . import keyboard, waiting
from .frames import Element, StaleRef
from .input import SETTLE_MS, Action, Gesture, by_number, by_ref
from .page_text import MASK, quoted

TOGGLE_WORDS = {
    **dict.fromkeys(("true", "on", "yes", "1", "checked"), True),
    **dict.fromkeys(("false", "off", "no", "0", "unchecked"), False),
}


async def fill(act: Action, ref: str, value: str) -> None:
    """Set a field of any kind. Raise ToolError if it does not have the value afterwards."""
    about = await act.reveal(by_ref(act.tab, ref), enabled=True, aim="aimAtField")
    field = Element(act.tab.frames.refs.resolve(ref).document, about["number"])
    if about["kind"] == "toggle":
        await _set_toggle(act, field, value)
    elif about["kind"] == "select":
        await _choose_option(act, field, value)
    else:
        await _set_text(act, field, value, about)


async def _set_text(act: Action, field: Element, value: str, about: Json) -> None:
    document, number = field
    shown = quoted(MASK if about["secret"] else value)
    if about["kind"] == "picker":
        await document.call("setPicker", number, value.strip())
    elif document.parent:  # In the main document, `aimAtField` has selected the text.
        await document.call("selectAll", number)
    act.summarize(f"Set value to {shown}")
    if about["kind"] == "text" and value:
        await act.send("Input.insertText", [{"text": re.sub(r"\r\n?", "\n", value)}])
    elif about["kind"] == "text":
        await act.press(keyboard.chords("Delete"))
    with waiting.unless_leaving(act.tab, document):
        actual = await document.call("commit", number)
        if actual.split() == value.split():
            return
        actual_shown = "something else" if about["secret"] else quoted(actual)
        if not _is_only_formatted(actual, value):
            raise ToolError(f"Typed {shown}, but the field now holds {actual_shown}.")
        act.summarize(f"Set value to {shown}, which the page shows as {actual_shown}")


def _is_only_formatted(actual: str, value: str) -> bool:
    """Whether the page has only changed case and added separators: `5551234` as `555-1234`."""
    remaining = iter(actual.casefold())
    typed = "".join(value.casefold().split())
    keeps_order = all(character in remaining for character in typed)
    return keeps_order and sum(map(str.isalnum, actual)) == sum(map(str.isalnum, value))


async def _set_toggle(act: Action, field: Element, value: str) -> None:
    document, number = field
    wanted = TOGGLE_WORDS.get(value.strip().lower())
    if wanted is None:
        raise ToolError(f"A checkbox or radio button takes true or false, not {quoted(value)}.")
    summary = f"Set to {str(wanted).lower()}"
    if await document.call("checked", number) != wanted:
        await act.point_at(by_number(act.tab, document, number), Gesture(), lambda _: summary)
        with waiting.unless_leaving(act.tab, document), suppress(StaleRef):
            if not await document.call("becomesChecked", number, wanted, SETTLE_MS):
                raise ToolError(f"Clicked it, but it is still {str(not wanted).lower()}.")
    act.summarize(summary)


async def _choose_option(act: Action, field: Element, value: str) -> None:
    document, number = field
    option = await document.call("prepareOption", number, value)
    label = quoted(option["label"])
    summary = f"Selected {label}"
    if option["selected"]:
        act.summarize(summary)
    elif option["inListBox"]:
        gesture = Gesture(modifiers=keyboard.ADD_TO_SELECTION if option["multiple"] else 0)
        locate = by_number(act.tab, document, option["number"])
        await act.point_at(locate, gesture, lambda _: summary)
    else:
        act.summarize(summary)
        await _choose_in_dropdown(act, option)
    with waiting.unless_leaving(act.tab, document):
        actual = await document.call("selectionUnlessChosen")
        if actual is not None:
            raise ToolError(
                f"Chose {label}, but it did not stay selected. The select shows {quoted(actual)}."
            )


async def _choose_in_dropdown(act: Action, option: Json) -> None:
    """In the open list, arrow keys move without choosing, so the page sees only one change."""
    arrow = "ArrowDown" if option["steps"] > 0 else "ArrowUp"
    keys = ["Home"] if option["fromTop"] else []
    keys += [arrow] * abs(option["steps"])
    await act.press(keyboard.chords("Space"))
    await act.send("Input.dispatchKeyEvent", keyboard.chords(" ".join([*keys, "Enter"])))
