"""The tools that read a page. They run none of the caller's code."""

from typing import Literal

import attrs

from ...declarations.schema import param
from ...handler import Call, ToolError
from ...jsonrpc import Json
from .. import reading, waiting
from ..page_text import quoted
from .common import Browser, TabArguments, as_json, milliseconds, required

MAX_RECORDS = 50  # In one result of `query_dom`.


@attrs.frozen(kw_only=True)
class ReadPageArguments(TabArguments):
    """The arguments of `read_page`."""

    mode: Literal["dom", "ax", "markdown"] = "dom"
    filter: Literal["all", "interactive"] = "all"
    depth: int | None = param(default=None, minimum=1, maximum=1000)
    ref_id: str | None = param("Only this element", default=None)
    selector: str | None = param("Only what this CSS matches", default=None)
    cursor: str | None = param("From the last line of a cut result", default=None)


async def read_page(browser: Browser, call: Call, args: ReadPageArguments) -> str:
    """Read a page, frames included. In dom and ax mode, [N] or [ref_N] is an element's ref."""
    tab = browser.tab(call, args)
    options = reading.ReadOptions(
        mode=args.mode,
        interactive=args.filter == "interactive",
        depth=args.depth,
        selector=args.selector,
    )
    async with tab.turn():
        if args.cursor:
            return tab.snapshot.part_at(args.cursor)
        return await reading.read_page(tab, options, args.ref_id)


@attrs.frozen(kw_only=True)
class FindArguments(TabArguments):
    """The arguments of `find`."""

    query: str = param('Such as "Save button", or CSS', minLength=1, maxLength=1000)
    waitForMs: float = milliseconds(3000)
    pollInterval: float = milliseconds(200)


async def find(browser: Browser, call: Call, args: FindArguments) -> str:
    """Find elements by their text or label and their kind. Gives refs, best first."""
    tab = browser.tab(call, args)

    async def probe() -> str | None:
        total, matches = await reading.search(tab, args.query)
        if not total:
            return None
        subset = f" (the best {len(matches)})" if total > len(matches) else ""
        lines = [await match.describe() for match in matches]
        return "\n".join([f"Found {total} elements matching {quoted(args.query)}{subset}:", *lines])

    async with tab.turn(args.waitForMs / 1000):
        if found := await waiting.poll(tab, probe, args.waitForMs, args.pollInterval):
            return found
    raise ToolError(f"No elements found matching {quoted(args.query)}. Try read_page.")


@attrs.frozen(kw_only=True)
class QueryDomArguments(TabArguments):
    """The arguments of `query_dom`."""

    method: Literal["css", "xpath"]
    selector: str | None = None
    xpath: str | None = None
    multiple: bool = False
    pierceShadow: bool = True
    limit: int = param(default=50, minimum=1)


async def query_dom(browser: Browser, call: Call, args: QueryDomArguments) -> str:
    """Get elements' attributes, text and boxes by CSS selector or XPath."""
    tab = browser.tab(call, args)
    if args.method == "css":
        key, expression = "element", required(args.selector, "selector")
    else:
        key, expression = "result", required(args.xpath, "xpath")
    limit = min(args.limit, MAX_RECORDS) if args.multiple else 1
    async with tab.turn():
        total, records = await waiting.retry_on_navigation(
            tab, lambda: reading.query(tab, args.method, expression, args.pierceShadow, limit)
        )
    result: Json = {"action": "query_dom", "method": args.method, "multiple": args.multiple}
    if args.multiple:
        return as_json(result | {f"{key}s": records, "count": len(records), "totalCount": total})
    return as_json(result | {key: records[0] if records else None})
