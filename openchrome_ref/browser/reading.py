"""Getting things out of a tab, each within a bound: text, elements, values and pictures."""

import itertools
import json
import re
import secrets
import textwrap
from contextlib import suppress
from datetime import UTC, datetime

import attrs
import trio

from ..handler import ToolError
from ..jsonrpc import Json
from .cdp import CdpError
from .frames import FRAME_SECONDS, Document, one_line, quoted
from .tab import VIEWPORT, Tab

MAX_TEXT = 50_000  # characters in one result
MAX_PAGE = 5_000_000  # characters of one page, kept for reading on
MAX_MATCHES = 20
MAX_SIDE = 8000  # pixels; model APIs refuse more

FRAME_MARK = re.compile("( *)\x04([0-9]+)\x04")
AS_TEXT = """async function (limit) {
  const value = await this;
  const plain = (key, v) =>
    typeof v === "bigint" || typeof v === "function" || v instanceof RegExp || v instanceof Error
      ? String(v)
      : v instanceof Node ? v.outerHTML ?? v.textContent
      : v instanceof Map ? Object.fromEntries(v)
      : v instanceof Set || v instanceof NodeList || v instanceof HTMLCollection ? [...v] : v;
  const top = plain("", value);
  const bare = typeof top !== "object" || top === null;
  return (bare ? String(top) : JSON.stringify(top, plain)).slice(0, limit);
}"""


async def read_page(tab: Tab, how: Json, ref: str | None) -> str:
    """The first part of the page. `how` goes to the script's `read`."""

    async def read() -> str:
        document, top = tab.documents.resolve(ref) if ref else (await tab.documents.main(), None)
        return await _text(document, how | {"top": top})

    body = await tab.steadily(read)
    if how["selector"] and not body:
        raise ToolError(f"Nothing that can be seen matches {quoted(how['selector'])}.")
    if len(body) > MAX_PAGE:
        body = f"{body[:MAX_PAGE]}\n(Cut at {MAX_PAGE:,} characters. Use selector for the rest.)"
    await tab.summary()
    head = (
        f"- Page URL: {tab.url}\n- Page Title: {tab.title}\n- Page Mode: {how['mode']}\n"
        f"- Captured At: {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}\n\n"
        f"[page_stats] url: {tab.url} | title: {tab.title}\n\n"
    )
    tab.reading = secrets.token_hex(2), head, body
    return read_on(tab, f"{tab.reading[0]}-0")


def read_on(tab: Tab, cursor: str) -> str:
    """A part of the latest reading. Parts come from one snapshot, so none overlaps or skips."""
    match = re.fullmatch(r"(?:cursor=)?(\w+)-([0-9]{1,9})", cursor.strip())
    if not match or not tab.reading or match[1] != tab.reading[0]:
        raise ToolError("That cursor is not from this tab's latest read_page. Read without one.")
    name, head, body = tab.reading
    start, room = int(match[2]), MAX_TEXT - len(head) - 100  # less the last line
    if len(body) - start <= room:
        return head + body[start:]
    breaks = (body.rfind(gap, start + room // 2, start + room) + 1 for gap in "\n ")
    end = next(filter(None, breaks), start + room)
    part = body[start:end].removesuffix("\n")
    return f"{head}{part}\n(Cut: {len(body) - end} characters follow.) cursor={name}-{end}"


async def _text(document: Document, how: Json) -> str:
    await document.open_closed_roots()
    first, *rest = FRAME_MARK.split(document.show(await document.call("read", how)))
    parts = [first]
    for indent, owner, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        text = "(This frame could not be read.)"
        if child := await document.tab.child(document, int(owner)):
            with trio.move_on_after(FRAME_SECONDS), suppress(CdpError):
                text = await _text(child, how | {"top": None, "selector": None})
        parts += textwrap.indent(text, indent), after
    return "".join(parts)


@attrs.frozen
class Match:
    document: Document
    found: Json  # as the script's `find` gives it

    async def line(self) -> str:
        x, y = await self.document.outward(self.found["x"], self.found["y"])
        stars = "★" * self.found["stars"]
        return f"{self.document.show(self.found['line'])} at ({x:.0f}, {y:.0f}) {stars}"


async def search(tab: Tab, query: str) -> tuple[int, list[Match]]:
    """How many elements fit a description, and the best of them."""
    answers = await tab.documents.ask_all("find", query.strip(), MAX_MATCHES)
    matches = [Match(doc, found) for doc, answer in answers for found in answer["matches"]]
    matches.sort(key=lambda match: -match.found["rank"])
    return sum(answer["count"] for _, answer in answers), matches[:MAX_MATCHES]


async def query(
    tab: Tab, method: str, text: str, pierce: bool, limit: int
) -> tuple[int, list[Json]]:
    """How many nodes a selector or XPath gives, and records of as many as fit."""
    answers = await tab.documents.ask_all("query", method, text, pierce, limit)
    items: list[Json] = []
    for document, item in [(doc, item) for doc, a in answers for item in a["items"]][:limit]:
        ref, box = document.ref(item["backendNodeId"]), item["boundingBox"]
        box["x"], box["y"] = map(round, await document.outward(box["x"], box["y"]))
        items.append({"ref": f"el_{ref}", **item, "backendNodeId": ref})
    return sum(answer["count"] for _, answer in answers), fitting(items)


def fitting(items: list[Json]) -> list[Json]:
    """As many of the items as one result has room for, beside its other fields."""
    sizes = itertools.accumulate(len(json.dumps(item, ensure_ascii=False)) for item in items)
    return [item for item, size in zip(items, sizes, strict=True) if size < MAX_TEXT - 200]


async def evaluate(tab: Tab, code: str) -> str:
    """Run code in the page's own world as a console would, and give its last value as text."""
    send, group = tab.channel.send, "openchrome"
    try:
        reply = await send("Runtime.evaluate", expression=code, replMode=True, objectGroup=group)
        if reply["result"].get("description") == "SyntaxError: Illegal return statement":
            body = f"(async () => {{\n{code}\n}})()"
            reply = await send("Runtime.evaluate", expression=body, objectGroup=group)
        result = _unless_thrown(reply)
        if result["type"] in ("object", "function") and "objectId" in result:
            reply = await send(
                "Runtime.callFunctionOn",
                objectId=result["objectId"],
                functionDeclaration=AS_TEXT,
                arguments=[{"value": MAX_TEXT + 1}],
                awaitPromise=True,
            )
            result = _unless_thrown(reply)
    finally:
        tab.channel.post("Runtime.releaseObjectGroup", objectGroup=group)
    if result["type"] != "string":
        return result.get("description") or (
            json.dumps(result["value"]) if "value" in result else "undefined"
        )
    text: str = result["value"]
    note = f"\n(Cut at {MAX_TEXT:,} characters.)"
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - len(note)] + note


async def holds(tab: Tab, code: str, *, read_only: bool) -> bool:
    """Whether an expression is true, or gives a function or a promise that is."""
    send, group = tab.channel.send, "openchrome"
    how = {"objectGroup": group, "awaitPromise": True, "throwOnSideEffect": read_only}
    try:
        result = _unless_thrown(await send("Runtime.evaluate", expression=code, **how))
        if result["type"] == "function":
            call = {
                "objectId": result["objectId"],
                "functionDeclaration": "function(){return this()}",
            }
            result = _unless_thrown(await send("Runtime.callFunctionOn", **call, **how))
    except ToolError as error:
        # What an expression reads may just not be there yet.
        if re.match("JavaScript error: (Type|Reference)Error", str(error)):
            return False
        raise
    finally:
        tab.channel.post("Runtime.releaseObjectGroup", objectGroup=group)
    return "objectId" in result or bool(result.get("value"))


def _unless_thrown(reply: Json) -> Json:
    if details := reply.get("exceptionDetails"):
        thrown = details.get("exception", {})
        text = thrown.get("description") or str(thrown.get("value", details["text"]))
        raise ToolError("JavaScript error: " + one_line(text.partition("\n    at ")[0], 2000))
    result: Json = reply["result"]
    return result


@attrs.frozen
class Picture:
    data: str  # base64
    width: int
    height: int
    cut: str | None


async def screenshot(
    tab: Tab,
    *,
    format: str,
    quality: int,
    full_page: bool = False,
    clip: Json | None = None,
    transparent: bool = False,
) -> Picture:
    """One pixel for each CSS pixel, so that a point in the picture is a point to click."""
    view: Json = {"x": 0, "y": 0, "devicePixelRatio": 1, **VIEWPORT}
    if full_page or not tab.chrome.headless:  # asking can make the picture miss a frame
        view = await tab.ask("viewport")
    area = {key: view[key] for key in ("x", "y", "width", "height")}
    if full_page:
        area = {"x": 0, "y": 0, "width": view["scrollWidth"], "height": view["scrollHeight"]}
    area = clip or area
    width, height = (min(round(area[side]), MAX_SIDE) for side in ("width", "height"))
    cut = None
    if max(area["width"], area["height"]) > MAX_SIDE:
        cut = (
            f"Cut to {width}x{height} of {area['width']:.0f}x{area['height']:.0f} pixels. "
            "Use clip for the rest."
        )
    params: Json = {"format": format, "optimizeForSpeed": True}
    if format != "png":
        params["quality"] = quality
    if full_page or clip or view["devicePixelRatio"] != 1:
        params["clip"] = area | {"width": width, "height": height}
        params["clip"]["scale"] = 1 / view["devicePixelRatio"]
        params["captureBeyondViewport"] = bool(full_page or clip)
    background = "Emulation.setDefaultBackgroundColorOverride"
    if transparent:
        tab.channel.post(background, color={"r": 0, "g": 0, "b": 0, "a": 0})
    try:
        reply = await tab.channel.send("Page.captureScreenshot", **params)
    finally:
        if transparent:
            tab.channel.post(background)
    return Picture(reply["data"], width, height, cut)
