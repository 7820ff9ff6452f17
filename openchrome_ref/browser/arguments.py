"""The browser tools' arguments, under OpenChrome's names. Each word here is in every prompt."""
# ruff: noqa: RUF009 (`param` makes a field, not a shared default)

from typing import ClassVar, Literal

from attrs import frozen

from ..declarations.schema import param

MAX_WAIT_MS = 600_000
MAX_TYPED = 5000  # each character is a round trip; form_input has no such limit


def milliseconds(default: int, description: str = "", *, minimum: int = 0) -> float:
    field: float = param(description, default=default, minimum=minimum, maximum=MAX_WAIT_MS)
    return field


@frozen(kw_only=True)
class Scoped:
    # OpenChrome's arguments that cannot change what a call does here. Others are refused.
    ignored: ClassVar[frozenset[str]] = frozenset(
        "allowHeadedFallback autoFallback capture_artifact compact compression diagnostics "  # noqa: SIM905
        "fallback includePagination include_metrics intent locatorFallback planningProfile "
        "recall returnAfterState stealthSettleMs verify vision_fallback".split()
    )
    workspace: str | None = None


@frozen(kw_only=True)
class OnTab(Scoped):
    tabId: str


@frozen(kw_only=True)
class Navigate(Scoped):
    url: str = param("http(s) URL, or back or forward")
    tabId: str | None = param("Omit to open a new tab", default=None)


@frozen(kw_only=True)
class ReadPage(OnTab):
    mode: Literal["dom", "ax", "markdown"] = "dom"
    filter: Literal["all", "interactive"] = "all"
    depth: int | None = param(default=None, minimum=1, maximum=1000)
    ref_id: str | None = param("Only this element", default=None)
    selector: str | None = param("Only what this CSS matches", default=None)
    cursor: str | None = param("From the last line of a cut result", default=None)


@frozen(kw_only=True)
class Find(OnTab):
    query: str = param('Such as "Save button", or CSS', minLength=1, maxLength=1000)
    waitForMs: float = milliseconds(3000)
    pollInterval: float = milliseconds(200)


@frozen(kw_only=True)
class Coordinate:
    x: float
    y: float
    button: Literal["left", "right", "middle"] = "left"
    clickCount: int | None = param(default=None, minimum=1, maximum=3)
    modifiers: list[str] | None = None


@frozen(kw_only=True)
class Interact(OnTab):
    ref: str | None = None
    query: str | None = param("As for find", default=None, maxLength=1000)
    action: Literal["click", "double_click", "hover"] = "click"
    mode: Literal["ref", "coordinate"] | None = None
    coordinate: Coordinate | None = None
    waitAfter: float = milliseconds(500, "Most ms to wait for effects")
    waitForMs: float = milliseconds(5000, "Most ms to wait for the element")
    pollInterval: float = milliseconds(200)
    returnFormat: Literal["both", "state_summary", "dom_delta"] = "both"


@frozen(kw_only=True)
class FormInput(OnTab):
    ref: str
    value: str = param("Text, an option's label or value, or true/false")


@frozen(kw_only=True)
class Computer(OnTab):
    action: Literal[
        "left_click", "right_click", "double_click", "triple_click", "hover",
        "type", "key", "scroll", "scroll_to", "wait", "screenshot",
    ]  # fmt: skip
    coordinate: list[float] | None = param("[x, y]", default=None, minItems=2, maxItems=2)
    ref: str | None = None
    text: str | None = param('To type, or keys: "ctrl+a Enter"', default=None, maxLength=MAX_TYPED)
    duration: float = param("Seconds", default=1, minimum=0, maximum=30)
    scroll_direction: Literal["up", "down", "left", "right"] = "down"
    scroll_amount: float = param("In 100 px", default=3, minimum=0, maximum=10_000)
    screenshotFormat: Literal["webp", "png", "jpeg"] = "webp"
    screenshotQuality: Literal["high", "normal", "low"] = "normal"


@frozen(kw_only=True)
class WaitFor(OnTab):
    type: Literal["selector", "selector_hidden", "function", "navigation", "url_match", "timeout"]
    value: str | None = param("CSS, JavaScript, part of a URL, or ms", default=None)
    timeout: float = milliseconds(30_000)
    visible: bool = False
    pollIntervalMs: float = milliseconds(200)


@frozen(kw_only=True)
class QueryDom(OnTab):
    method: Literal["css", "xpath"]
    selector: str | None = None
    xpath: str | None = None
    multiple: bool = False
    pierceShadow: bool = True
    limit: int = param(default=50, minimum=1)


@frozen(kw_only=True)
class Clip:
    x: float = param(minimum=0)
    y: float = param(minimum=0)
    width: float = param(minimum=1)
    height: float = param(minimum=1)


@frozen(kw_only=True)
class Screenshot(OnTab):
    path: str | None = param("Save to this file instead", default=None)
    fullPage: bool = False
    format: Literal["png", "webp", "jpeg"] | None = None
    quality: int = param(default=80, minimum=0, maximum=100)
    clip: Clip | None = None
    omitBackground: bool = False


@frozen(kw_only=True)
class TabsCreate(Scoped):
    url: str


@frozen(kw_only=True)
class TabsContext(Scoped):
    summary: bool = param("Counts only", default=False)


@frozen(kw_only=True)
class TabsClose(Scoped):
    tabId: str | None = None
    tabIds: list[str] | None = param(default=None, maxItems=1000)


@frozen(kw_only=True)
class Dialog(OnTab):
    action: Literal["accept", "dismiss"]
    text: str | None = param("A prompt's answer", default=None)


@frozen(kw_only=True)
class JavaScript(OnTab):
    code: str | None = None
    text: str | None = param("Alias of code", default=None)
    timeout: float = milliseconds(30_000, minimum=1)


@frozen(kw_only=True)
class Cookies(OnTab):
    action: Literal["get", "set", "delete", "clear"]
    name: str | None = None
    value: str | None = None
    domain: str | None = None
    path: str | None = None
    secure: bool = False
    httpOnly: bool = False
    sameSite: Literal["Strict", "Lax", "None"] | None = None
    expires: float | None = param("Unix seconds", default=None)
    raw: bool = False
    dryRun: bool = False


@frozen(kw_only=True)
class WorkspaceAction(Scoped):
    action: Literal["open", "list", "close"] = "open"


@frozen(kw_only=True)
class Stop:
    ignored: ClassVar[frozenset[str]] = frozenset({"workspace"})
    keepChrome: bool = False
    dryRun: bool = False


@frozen(kw_only=True)
class Health:
    ignored: ClassVar[frozenset[str]] = frozenset({"workspace"})
