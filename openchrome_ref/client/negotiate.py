"""Finding out what an upstream speaks, and opening a link in that revision.

2026-07-28, Versioning, Backward Compatibility: probe with `server/discover`, fall back to
`initialize`, and on HTTP further to the HTTP+SSE transport.
"""

import itertools
from collections.abc import Callable

import trio

from .. import jsonrpc, mcp_headers, translate
from ..jsonrpc import UNSUPPORTED_VERSION, Json, RpcError, without_none
from ..revisions import CAPABILITIES_KEY, CLIENT_KEY, LATEST, REVISIONS, SERVER_KEY, VERSION_KEY
from .streamable_http import OldSse, Refusal, Streamable
from .target import Down, Upstream
from .transport import Child, Hear, Link

PROBE_TIME = 3  # Seconds of silence that mark a legacy server, which need not answer.
HANDSHAKE_TIME = 120  # A command may have to download its server first.
ids = itertools.count(1)  # Of every request to an upstream.
_OFFERED = [revision for revision in REVISIONS.values() if revision.legacy][-1]


class Handshake:
    def __init__(self, upstream: Upstream, nursery: trio.Nursery, capabilities: Json, info: Json):
        self._upstream, self._nursery = upstream, nursery
        self._capabilities, self._info = capabilities, info
        self._link: Link | None = None

    async def run(self, hear: Callable[[Link], Hear]) -> Link:
        """A link that is ready for requests. `hear` gives what takes its stray messages."""
        self._hear = hear
        try:
            with trio.move_on_after(HANDSHAKE_TIME):
                link = await self._find()
                self._link, self._upstream.legacy = None, link.revision.legacy
                return link
            raise self._upstream.failure(f"did not answer in {HANDSHAKE_TIME} s", Down)
        finally:
            if self._link:
                self._link.close()

    async def _open(self, kind: type[Link] | None = None) -> Link:
        if self._link and (kind or self._link.closed):
            self._link.close()
            self._link = None
        if not self._link:
            kind = kind or (Streamable if self._upstream.origin else Child)
            self._link = kind(self._upstream)
            self._link.hear = self._hear(self._link)
            if error := await self._nursery.start(self._link.run):
                raise error
        return self._link

    async def _find(self) -> Link:
        pinned, probed = self._upstream.pinned, False
        if pinned:
            return await (self._discover() if pinned.stateless else self._fall_back())
        if not self._upstream.legacy:
            link = await self._open()
            with trio.move_on_after(PROBE_TIME):
                try:
                    return await self._discover()
                except RpcError as error:
                    # Some legacy processes end at a first message that is not `initialize`.
                    down = isinstance(error, Down) and isinstance(link, Streamable)
                    if down or error.status == 401 or _only_modern(error):
                        raise
                    probed = True
        try:
            return await self._fall_back()
        except RpcError as error:
            if probed or isinstance(error, Down):
                raise
            try:  # It was only slow, or it has moved on since the last handshake.
                return await self._discover()
            except RpcError:
                raise error from None

    async def _discover(self, again: bool = True) -> Link:
        link, id, method = await self._open(), next(ids), "server/discover"
        link.revision = LATEST
        declared = translate.client_capabilities(self._capabilities, LATEST)
        meta = {VERSION_KEY: LATEST.name, CAPABILITIES_KEY: declared, CLIENT_KEY: self._info}
        fields = ((mcp_headers.VERSION, LATEST.name), *mcp_headers.build(method, {}, ()).items())
        data = jsonrpc.request(id, method, {"_meta": meta})
        try:
            found = await link.exchange(id, method, data, fields, link.hear)
        except RpcError as error:
            if again and LATEST.name in _supported(error):
                return await self._discover(again=False)
            raise
        match found:
            case {"supportedVersions": list(names), "capabilities": dict()} if LATEST.name in names:
                link.hello = found
                return link
        raise self._upstream.failure(f"does not speak {LATEST.name}")

    async def _fall_back(self) -> Link:
        try:
            return await self._initialize(await self._open())
        except Refusal as refusal:
            if refusal.status not in (400, 404, 405) or refusal.code == UNSUPPORTED_VERSION:
                raise
            try:
                link = await self._open(OldSse)
            except RpcError as error:
                raise (error if isinstance(error, Down) else refusal) from None
            return await self._initialize(link)

    async def _initialize(self, link: Link) -> Link:
        pinned, id = self._upstream.pinned, next(ids)
        link.revision = pinned or _OFFERED
        params = {
            "protocolVersion": link.revision.name,
            "capabilities": translate.client_capabilities(self._capabilities, link.revision),
            "clientInfo": self._info,
        }
        data = jsonrpc.request(id, "initialize", params)
        found = await link.exchange(id, "initialize", data, (), link.hear)
        name, offers = found.get("protocolVersion"), found.get("capabilities")
        revision = REVISIONS.get(str(name))
        if not revision or revision.stateless or (pinned and revision is not pinned):
            raise self._upstream.failure(f"speaks {str(name)[:40]}, not {link.revision.name}")
        link.revision = revision
        link.hello = translate.without(found, "protocolVersion", "serverInfo") | {
            "supportedVersions": [name],
            "capabilities": offers if type(offers) is dict else {},
            "_meta": without_none(**{SERVER_KEY: found.get("serverInfo")}),
        }
        await link.established()
        return link


def _supported(error: RpcError) -> list[str]:
    match error.code, error.data:
        case jsonrpc.UNSUPPORTED_VERSION, {"supported": list(names)}:
            return [str(name) for name in names]
    return []


def _only_modern(error: RpcError) -> bool:
    names = _supported(error)
    return bool(names) and not any(REVISIONS.get(name, LATEST).legacy for name in names)
