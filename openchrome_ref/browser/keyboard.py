"""Key names and text to DevTools key events, on a US layout. No I/O."""

import re
import sys

from ..handler import ToolError
from ..jsonrpc import Json

MODIFIERS = {"Alt": 1, "Control": 2, "Meta": 4, "Shift": 8}
ADD_TO_SELECTION = MODIFIERS["Meta" if sys.platform == "darwin" else "Control"]
ALIASES = {
    "ctrl": "Control", "cmd": "Meta", "command": "Meta", "super": "Meta", "win": "Meta",
    "option": "Alt", "return": "Enter", "esc": "Escape", "del": "Delete", "space": " ",
    "plus": "+", "minus": "-",
    "left": "ArrowLeft", "up": "ArrowUp", "right": "ArrowRight", "down": "ArrowDown",
}  # fmt: skip
NAMED = {
    "Backspace": 8, "Tab": 9, "Enter": 13, "Shift": 16, "Control": 17, "Alt": 18, "Escape": 27,
    "PageUp": 33, "PageDown": 34, "End": 35, "Home": 36,
    "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40,
    "Insert": 45, "Delete": 46, "Meta": 91, "ContextMenu": 93,
    **{f"F{n}": 111 + n for n in range(1, 13)},
}  # fmt: skip
# Each key's two characters, its `code` and its `keyCode`.
PRINTING = [
    *((c + c.upper(), f"Key{c.upper()}", ord(c.upper())) for c in "abcdefghijklmnopqrstuvwxyz"),
    *((f"{n}{shifted}", f"Digit{n}", 48 + n) for n, shifted in enumerate(")!@#$%^&*(")),
    ("  ", "Space", 32), (";:", "Semicolon", 186), ("=+", "Equal", 187), (",<", "Comma", 188),
    ("-_", "Minus", 189), (".>", "Period", 190), ("/?", "Slash", 191), ("`~", "Backquote", 192),
    ("[{", "BracketLeft", 219), ("\\|", "Backslash", 220), ("]}", "BracketRight", 221),
    ("'\"", "Quote", 222),
]  # fmt: skip
# On macOS these shortcuts live in the menu bar, which key events do not pass through.
MAC_COMMANDS = {"a": "selectAll", "c": "copy", "v": "paste", "x": "cut", "z": "undo", "Z": "redo"}


def modifier_bits(names: list[str]) -> int:
    keys = {_key(name) for name in names}
    if others := keys - MODIFIERS.keys():
        raise ToolError(f"{min(others)!r} is not a modifier. Use Alt, Control, Meta or Shift.")
    return sum(MODIFIERS[key] for key in keys)


def chords(text: str) -> list[Json]:
    """The events of chords such as `ctrl+a Backspace`, one after another."""
    events = []
    for chord in re.sub(r"\s*\+\s*(?=\S)", "+", text).split() or [" "]:
        *held, last = (_key(name) for name in re.split(r"(?<=[^+])\+", chord))
        bits = [modifier_bits(held[:count]) for count in range(len(held) + 1)]
        if held and len(last) == 1:
            last = last.lower()  # people write Ctrl+A, and mean no Shift
        events += [_press(key, bits[n + 1])[0] for n, key in enumerate(held)]
        events += _press(last, bits[-1])
        events += reversed([_press(key, bits[n])[1] for n, key in enumerate(held)])
    return events


def typing(text: str) -> list[Json]:
    """The events that type `text`, in any script."""
    keys = ({"\n": "Enter", "\t": "Tab"}.get(c, c) for c in re.sub(r"\r\n?", "\n", text))
    return [event for key in keys for event in _press(key, 0)]


def _key(name: str) -> str:
    if len(name) == 1:
        return name
    plain = name.strip().lower().replace("_", "")
    if key := ALIASES.get(plain) or next((key for key in NAMED if key.lower() == plain), None):
        return key
    raise ToolError(f"Unknown key {name!r}. Use one character, Space, or {', '.join(NAMED)}.")


def _press(key: str, modifiers: int) -> tuple[Json, Json]:
    if key in NAMED:
        code, number = key + "Left" * (key in MODIFIERS), NAMED[key]
        text = "\r" * (key == "Enter")
    else:
        pair, code, number = next((row for row in PRINTING if key in row[0]), (key * 2, "", 0))
        key = text = pair[1] if modifiers & MODIFIERS["Shift"] else key
    up = {"type": "keyUp", "key": key, "code": code, "windowsVirtualKeyCode": number}
    up["modifiers"] = modifiers
    down = {**up, "type": "keyDown", "text": "" if modifiers & ~MODIFIERS["Shift"] else text}
    if sys.platform == "darwin" and modifiers & MODIFIERS["Meta"] and key in MAC_COMMANDS:
        down["commands"] = [MAC_COMMANDS[key]]
    return down, up
