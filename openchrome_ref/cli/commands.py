"""The commands `bridge` and `call`: their flags, and what they run."""

import argparse
import json
import os
import sys

import attrs
import trio

from .. import jsonrpc
from ..bridge.handler import Bridge, Limits
from ..check.trace import TraceFile
from ..client import tools as calling
from ..client.connection import Caller, Client, offers
from ..client.target import Options, Upstream
from ..handler import Trace
from ..jsonrpc import Json, RpcError
from ..logs import log
from ..metrics import Metrics
from ..revisions import TASKS
from ..settings import Settings, UsageError
from . import process
from .flags import add_flags, load_settings, read_values

_TOKEN_NOTE = "OPENCHROME_UPSTREAM_TOKEN, if it is set, goes to the URL as a bearer token."
# The settings that concern only tools of our own. The browser's all follow `chrome_binary`.
_NOT_FOR_BRIDGES = ("toolsets", "tool_tier", "task_ttl", "page_size")


def _upstream(url: str | None, flags: argparse.Namespace) -> Upstream:
    return Upstream(url, flags.command, Options(**read_values(Options, flags, os.environ)))


def add_bridge(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (URL | -- COMMAND...)"
    parser.description = "Serve another MCP server. Each face speaks its own revision."
    parser.epilog = _TOKEN_NOTE
    parser.add_argument("url", nargs="?", metavar="URL", help="The upstream's MCP endpoint")
    add_flags(parser, [*attrs.fields(Options), *attrs.fields(Limits)])
    fields = attrs.fields(Settings)
    serving = fields[: fields.index(fields.chrome_binary)]
    add_flags(parser, [field for field in serving if field.name not in _NOT_FOR_BRIDGES])
    parser.set_defaults(run=_bridge, minimal=False, all_tools=False, server_mode=False)


def _bridge(flags: argparse.Namespace) -> None:
    upstream, own = _upstream(flags.url, flags), Limits(**read_values(Limits, flags, os.environ))

    def make(settings: Settings, metrics: Metrics, trace: Trace | None) -> Bridge:
        upstream.trace = trace
        return Bridge(upstream, own, settings, metrics)

    process.run_handler(make, load_settings(flags, os.environ))


def add_call(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (URL [METHOD [JSON]] | [METHOD [JSON]] -- COMMAND...)"
    parser.description = (
        "Send one request to an MCP server, in whichever revision it speaks, and print the result."
    )
    parser.epilog = _TOKEN_NOTE
    parser.add_argument(
        "words",
        nargs="*",
        metavar="METHOD JSON",
        help="A method and its params, or a tool's name and its arguments; - reads the JSON from "
        "stdin. With no method, what the server says of itself",
    )
    add_flags(parser, [*attrs.fields(Options), attrs.fields(Settings).trace])
    # So that a flag may stand between the URL and the method.
    parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]
    parser.set_defaults(run=_call)


class _Terminal(Caller):
    log_level = "info"

    def hear(self, method: str, params: Json) -> None:
        shown = {k: v for k, v in params.items() if k != "progressToken"}
        log.info("%s %s", method.removeprefix("notifications/"), json.dumps(shown))


def _request(words: list[str]) -> tuple[str, Json]:
    if len(words) > 2:
        raise UsageError(f"{words[2]!r} is one word too many; put the JSON in quotes")
    method, text = (*words, *("server/discover", "{}")[len(words) :])
    try:
        params = jsonrpc.loads(sys.stdin.buffer.read() if text == "-" else os.fsencode(text))
    except RpcError as error:
        raise UsageError(f"the JSON is not valid: {error}") from None
    if type(params) is not dict:
        raise UsageError('the JSON must be an object, as in \'{"text": "hello"}\'')
    if "/" not in (method := method.strip()) and method != "ping":
        method, params = "tools/call", {"name": method, "arguments": params}
    if type(meta := params.get("_meta", {})) is not dict:
        raise UsageError("'_meta' must be an object")
    return method, params | {"_meta": meta | {"progressToken": 0}}


async def _ask(client: Client, method: str, params: Json) -> Json:
    caller, link = client.owner, await client.connect()
    log.info("%s speaks %s over %s", client.upstream.name, link.revision.name, link.name)
    if method == "server/discover":
        return link.hello
    if link.revision.stateless and offers(link, "extensions", TASKS) is not None:
        caller.capabilities = calling.with_tasks({})
    client.callers[caller.token] = caller
    result = await calling.request(client, link, method, params, caller)
    is_task = result.get("resultType") == "task"
    return await calling.follow(client, result, caller) if is_task else result


def _call(flags: argparse.Namespace) -> None:
    words = flags.words
    upstream = _upstream(words.pop(0) if words and not flags.command else None, flags)
    method, params = _request(words)
    if path := read_values(Settings, flags, os.environ).get("trace"):
        upstream.trace = TraceFile(path)
    results: list[Json] = []

    async def work() -> None:
        async with trio.open_nursery() as nursery:
            client = Client(upstream, nursery, _Terminal(), private=True)
            try:
                results.append(result := await _ask(client, method, params))
                text = json.dumps(result, indent=2, ensure_ascii=False) + "\n"
                sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
                sys.stdout.flush()
            except RpcError as error:
                data = "" if error.data is None else f" {json.dumps(error.data)}"
                log.error("error %d: %s%s", error.code, error, data)
            except BrokenPipeError:  # `head` has seen enough.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            client.close()

    process.run_process(work)
    sys.exit(0 if results and not results[0].get("isError") else 1)
