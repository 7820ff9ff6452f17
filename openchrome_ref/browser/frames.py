"""One frame's document: calling our script in it, and making what comes back safe to show.

The script marks its refs and stars with control characters, which it strips from the page's
text. So whatever looks like one of our marks before they are spelled out is the page's forgery.
"""

import itertools
import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import trio

from ..handler import ToolError
from ..jsonrpc import Json
from .cdp import CdpError, Channel

FRAME_SECONDS = 3  # a frame that hangs must not cost us the rest of its page
MAX_DOCUMENTS = 50  # of one tab
MAX_REFS = 200_000  # of one tab; the oldest go stale

# An index inside a word, as in `?ids[0]=1`, looks like none of our marks and stays as it is.
FORGERY = re.compile(
    r"\[(?:(?:ref_|node_|el_)\d+|page_stats|DOM Delta|via ref)\]|★"
    r"|\[(?<![\w\]]\[)\d+\]|\[\d+\](?=[<\s])"
    r"|cursor=(?<![\w?&]cursor=)|Page (?:URL|Title|Mode):|Captured At:"
)
REF_MARK = re.compile("\x01(ref_|)([0-9]+)\x02")
CALL = """async function (name, ...args) {
  try { return { value: await this.api[name](...args) }; }
  catch (error) {
    if (!(error instanceof this.Refusal)) throw error;
    return { [error instanceof this.Stale ? "stale" : "refusal"]: error.message };
  }
}"""


class StaleRef(ToolError):
    def __init__(self, why: str) -> None:
        super().__init__(f"STALE_REF: {why}. Call read_page or find for a fresh ref.")


def defuse(text: str) -> str:
    r"""Escape a page's imitations of our output: `[12]` becomes `[12\]`."""
    return FORGERY.sub(lambda m: "☆" if m[0] == "★" else f"{m[0][:-1]}\\{m[0][-1]}", text)


def one_line(text: str, limit: int) -> str:
    """A page's text as part of one of our lines."""
    return defuse(re.sub(r"[\s\0-\x1f]+", " ", text[:limit])) + "…" * (len(text) > limit)


def quoted(text: str, limit: int = 500) -> str:
    """A page's text as one quoted line."""
    line = re.sub("[\x85\u2028\u2029]", " ", text[:limit]) + "…" * (len(text) > limit)
    return defuse(json.dumps(line, ensure_ascii=False))


@cache
def _script() -> str:
    parts = (Path(__file__).with_name("js") / f"{name}.js" for name in ("dom", "read", "act"))
    source = "".join(part.read_text(encoding="utf-8") for part in parts)
    return f"(() => {{ 'use strict'; {source}; return {{ api, Refusal, Stale }}; }})()"


class Documents:
    """A tab's documents and refs. A ref's number is never used again in that tab."""

    def __init__(self, channel: Channel, main_frame: str) -> None:
        self.channels = {main_frame: channel}  # of the frames that have a process of their own
        self.main_frame = main_frame
        self.refs: dict[int, tuple[Document, int]] = {}
        self.numbers = itertools.count(1)
        self._open: dict[str, Document] = {}
        self._entering = trio.Lock()  # a call and the title's watcher may both come first

    def forget(self, frame: str) -> None:
        """The frame has navigated or gone, and so has every frame in it."""
        if frame == self.main_frame:
            self.refs.clear()
        if document := self._open.pop(frame, None):
            document.alive = False
            for child in list(document.children.values()):
                self.forget(child.frame)

    def current(self) -> "Document | None":
        return None if self._entering.locked() else self._open.get(self.main_frame)

    async def main(self) -> "Document":
        if document := self.current():
            return document
        async with self._entering:
            return self._open.get(self.main_frame) or await self._enter(self.main_frame, None, 0)

    async def child(self, parent: "Document", owner: int) -> "Document | None":
        """The document in a frame element, unless it does not answer."""
        if (known := parent.children.get(owner)) and known.alive:
            return known
        with trio.move_on_after(FRAME_SECONDS), suppress(CdpError, StaleRef):
            element = await parent.handle("frameElement", owner)
            node = (await parent.channel.send("DOM.describeNode", objectId=element))["node"]
            if "frameId" in node:
                self.forget(node["frameId"])
                if len(self._open) < MAX_DOCUMENTS:
                    return await self._enter(node["frameId"], parent, owner)
        return None

    async def ask_all(self, name: str, *args: object) -> "list[tuple[Document, Any]]":
        """Call the script in the main document, and in each visible frame that answers."""
        answers, documents = [], [await self.main()]
        for document in documents:
            owners = []
            with trio.move_on_after(FRAME_SECONDS if document.parent else float("inf")):
                try:
                    await document.open_closed_roots()
                    answers.append((document, await document.call(name, *args)))
                    owners = await document.call("frames")
                except CdpError:
                    if not document.parent:
                        raise
            documents += filter(None, [await self.child(document, owner) for owner in owners])
        return answers

    def resolve(self, ref: str) -> "tuple[Document, int]":
        match = re.fullmatch(r"\[?(?:ref_|node_|el_)?([0-9]{1,15})\]?", ref.strip().lower())
        if not match:
            raise ToolError(f"{quoted(ref)} is not a ref. Use one like ref_12 from read_page.")
        found = self.refs.get(int(match[1]))
        if not found or not found[0].alive:
            raise StaleRef(f"ref_{match[1]} is not from the page that this tab shows now")
        return found

    async def _enter(self, frame: str, parent: "Document | None", owner: int) -> "Document":
        channel = self.channels.get(frame) or (parent.channel if parent else None)
        assert channel
        document = self._open[frame] = Document(self, channel, frame, parent, owner)
        if parent:
            parent.children = {n: child for n, child in parent.children.items() if child.alive}
            parent.children[owner] = document
        try:
            await document.install()
        except BaseException:
            self.forget(frame)
            raise
        return document


class Document:
    """Our script in one document. The script numbers elements; the tab turns those into refs."""

    def __init__(
        self, tab: Documents, channel: Channel, frame: str, parent: "Document | None", owner: int
    ) -> None:
        self.tab, self.channel, self.frame = tab, channel, frame
        self.parent, self.owner = parent, owner  # `owner` is the parent's number for the frame
        self.children: dict[int, Document] = {}
        self.alive = True
        self._refs: dict[int, int] = {}
        self._context = 0
        self._script = self._node = ""

    async def install(self) -> None:
        send = self.channel.send
        world = await send("Page.createIsolatedWorld", frameId=self.frame, worldName="openchrome")
        self._context = world["executionContextId"]
        script = await send("Runtime.evaluate", expression=_script(), contextId=self._context)
        node = await send("Runtime.evaluate", expression="document", contextId=self._context)
        if not self.alive:  # the context's number may now be that of a page's own world
            raise CdpError("The page navigated.")
        self._script, self._node = _object(script), _object(node)

    async def call(self, name: str, *args: object) -> Any:
        """Call a function of the script's `api`. Arguments travel as data."""
        reply = await self.channel.send("Runtime.callFunctionOn", **self._invocation(name, args))
        result = _checked(reply)["value"]
        if "stale" in result:
            raise StaleRef(result["stale"])
        if "refusal" in result:
            raise ToolError(self.show(result["refusal"]))
        return result.get("value")

    def post(self, name: str, *args: object) -> None:
        self.channel.post("Runtime.callFunctionOn", **self._invocation(name, args))

    async def handle(self, name: str, *args: object) -> str:
        """Like `call`, for a function that returns a node."""
        invocation = self._invocation(name, args) | {
            "functionDeclaration": "function (name, ...args) { return this.api[name](...args) }",
            "returnByValue": False,
        }
        return _object(await self.channel.send("Runtime.callFunctionOn", **invocation))

    def _invocation(self, name: str, args: tuple[object, ...]) -> Json:
        return {
            "objectId": self._script,
            "functionDeclaration": CALL,
            "arguments": [{"value": value} for value in (name, *args)],
            "returnByValue": True,
            "awaitPromise": True,
        }

    async def open_closed_roots(self) -> None:
        """Hand the script the closed shadow roots, which only DevTools can see.

        The node tree is slow to fetch, and the markup quick, so the markup says when to bother.
        """
        send = self.channel.send
        markup = await send("DOM.getOuterHTML", objectId=self._node, includeShadowDOM=True)
        count = markup["outerHTML"].count('<template shadowrootmode="closed"')
        if count and count != await self.call("closedRoots"):
            with suppress(CdpError):  # Chrome refuses to describe a very deep tree
                await self._adopt_closed_roots()

    async def _adopt_closed_roots(self) -> None:
        send = self.channel.send
        nodes = [
            (await send("DOM.describeNode", objectId=self._node, depth=-1, pierce=True))["node"]
        ]
        for node in nodes:
            nodes += node.get("children", []) + node.get("shadowRoots", [])
            if node.get("shadowRootType") == "closed":
                root = await send(
                    "DOM.resolveNode",
                    backendNodeId=node["backendNodeId"],
                    executionContextId=self._context,
                )
                invocation = self._invocation("adopt", ())
                invocation["arguments"].append({"objectId": root["object"]["objectId"]})
                self.channel.post("Runtime.callFunctionOn", **invocation)

    def ref(self, number: int) -> int:
        refs = self.tab.refs
        if number not in self._refs:
            self._refs[number] = next(self.tab.numbers)
            refs[self._refs[number]] = (self, number)
            if len(refs) > MAX_REFS:
                for oldest in list(itertools.islice(refs, MAX_REFS // 10)):
                    document, its_number = refs.pop(oldest)
                    del document._refs[its_number]
        return self._refs[number]

    def show(self, text: str) -> str:
        """The script's text, with the page's forgeries escaped and our marks spelled out."""
        text = REF_MARK.sub(lambda mark: f"[{mark[1]}{self.ref(int(mark[2]))}]", defuse(text))
        return text.replace("\x03", "★")

    async def outward(self, x: float, y: float) -> tuple[float, float]:
        """A point of this document in the tab's coordinates."""
        if not self.parent:
            return x, y
        point = await self.parent.call("outward", self.owner, x, y)
        return await self.parent.outward(point["x"], point["y"])


def _checked(reply: Json) -> Json:
    result: Json = reply["result"]
    if "exceptionDetails" in reply:
        raise CdpError(f"The page could not be read: {quoted(result.get('description', ''))}")
    return result


def _object(reply: Json) -> str:
    return str(_checked(reply)["objectId"])
