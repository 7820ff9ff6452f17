"""What a tab's pages wrote to the console, and the exceptions that they did not catch. No I/O."""

import re
from collections import deque
from collections.abc import Collection

import attrs

from ..jsonrpc import Json
from .page_text import shorten
from .urls import shown_url

DEFAULT_MESSAGES = 1000
MAX_MESSAGE = 2000  # Characters.
MAX_EXCEPTIONS = 5  # Of one action.
_PLACEHOLDER = re.compile("%[sdifoOc%]")


@attrs.frozen(kw_only=True)
class ConsoleMessage:
    """One line of the console."""

    type: str  # Such as "log", "warning" or "error".
    text: str  # The page chose it, so a result must quote or escape it.
    timestamp: int  # Unix milliseconds.
    source: str | None  # A URL, and a line if Chrome knows one.
    uncaught: bool = False


class ConsoleLog:
    """The latest messages of one tab. It records from the tab's start, unless it is stopped."""

    def __init__(self) -> None:
        self.messages: deque[ConsoleMessage] = deque(maxlen=DEFAULT_MESSAGES)
        self.dropped = 0  # Messages that made room for later ones.
        self.recording = True
        self.exceptions: list[ConsoleMessage] = []  # Since the last action began, even if stopped.
        self._types: Collection[str] = ()

    def begin_action(self) -> None:
        self.exceptions.clear()

    def start(self, types: Collection[str], most: int) -> None:
        """Keep the latest `most` messages of these types, or of all types if none is given."""
        self.recording, self._types = True, types
        wanted = [each for each in self.messages if not types or each.type in types]
        self.messages = deque(wanted, maxlen=most)
        self.dropped += len(wanted) - len(self.messages)

    def stop(self) -> None:
        self.recording = False

    def clear(self) -> None:
        self.messages.clear()
        self.dropped = 0

    def on_event(self, method: str, event: Json) -> None:
        match method:
            case "Runtime.consoleAPICalled":
                self._add(_from_console_call(event))
            case "Runtime.exceptionThrown":
                message = _from_exception(event)
                if len(self.exceptions) < MAX_EXCEPTIONS:
                    self.exceptions.append(message)
                self._add(message)
            case "Log.entryAdded":
                self._add(_from_chrome(event["entry"]))

    def _add(self, message: ConsoleMessage) -> None:
        if self.recording and (not self._types or message.type in self._types):
            self.dropped += len(self.messages) == self.messages.maxlen
            self.messages.append(message)


def _from_console_call(event: Json) -> ConsoleMessage:
    frames = event.get("stackTrace", {}).get("callFrames") or [{}]
    return ConsoleMessage(
        type="error" if event["type"] == "assert" else event["type"],
        text=shorten(_format(event["args"]), MAX_MESSAGE),
        timestamp=round(event["timestamp"]),
        source=_source(frames[0]),
    )


def _from_exception(event: Json) -> ConsoleMessage:
    details = event["exceptionDetails"]
    text = details["text"]  # "Uncaught" or "Uncaught (in promise)", if the exception is given.
    if "exception" in details:
        text = f"{text} {_describe(details['exception'])}"
    return ConsoleMessage(
        type="error",
        text=shorten(text, MAX_MESSAGE),
        timestamp=round(event["timestamp"]),
        source=_source(details),
        uncaught=True,
    )


def _from_chrome(entry: Json) -> ConsoleMessage:
    """Chrome writes some messages itself, such as why CORS blocked a request."""
    return ConsoleMessage(
        type="debug" if entry["level"] == "verbose" else entry["level"],
        text=shorten(entry["text"], MAX_MESSAGE),
        timestamp=round(entry["timestamp"]),
        source=_source(entry),
    )


def _source(place: Json) -> str | None:
    if not place.get("url"):
        return None
    line = f":{place['lineNumber'] + 1}" if "lineNumber" in place else ""
    return shown_url(place["url"]) + line


def _format(arguments: list[Json]) -> str:
    """Join a console call's arguments. The first may have placeholders, such as `%s`."""
    texts = deque(map(_describe, arguments))

    def substitute(placeholder: re.Match[str]) -> str:
        if placeholder[0] == "%%":
            return "%"
        if not texts:
            return placeholder[0]
        text = texts.popleft()
        return "" if placeholder[0] == "%c" else text  # The argument of `%c` is a style.

    if len(arguments) > 1 and arguments[0]["type"] == "string":
        first = _PLACEHOLDER.sub(substitute, texts.popleft())
        texts.appendleft(first)
    return " ".join(texts)


def _describe(value: Json) -> str:
    """Return a value as the console shows it before anybody expands it."""
    if value["type"] == "string":
        return str(value["value"])
    if "preview" in value and value.get("subtype") in (None, "array"):
        return _describe_preview(value["preview"])
    if "description" in value:
        return str(value["description"])
    if value["type"] == "boolean":
        return "true" if value["value"] else "false"
    return "undefined" if value["type"] == "undefined" else "null"


def _describe_preview(preview: Json) -> str:
    is_array = preview.get("subtype") == "array"
    parts = []
    for field in preview["properties"]:
        text = field.get("value") or field["type"]
        if field["type"] == "string":
            text = f'"{field["value"]}"'
        parts.append(text if is_array else f"{field['name']}: {text}")
    if preview["overflow"]:
        parts.append("…")
    joined = ", ".join(parts)
    return f"[{joined}]" if is_array else f"{{{joined}}}"
