"""`openchrome call`, which sends one request to an MCP server and prints the result."""

import argparse
import json
import os
import sys

import attrs
import trio

from .. import jsonrpc
from ..check.trace import TraceFile
from ..client.connector import Connector
from ..client.routing import Caller
from ..client.tasks import follow_task
from ..jsonrpc import Json, Request, RpcError
from ..logs import log
from ..settings import Settings, UsageError
from ..translate import without
from . import process
from .flags import add_flags, read_values
from .target_flags import add_target_flags, read_target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (URL [METHOD [JSON]] | [METHOD [JSON]] -- COMMAND...)"
    parser.description = (
        "Send one request to an MCP server, in whichever revision it speaks, and print the result."
    )
    parser.add_argument(
        "words",
        nargs="*",
        metavar="METHOD JSON",
        help="A method and its params, or a tool's name and its arguments; - reads the JSON from "
        "stdin. With no method, what the server says of itself",
    )
    add_target_flags(parser)
    add_flags(parser, [attrs.fields(Settings).trace])
    # This lets a flag stand between the URL and the method.
    parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]
    parser.set_defaults(run=_call)


class _TerminalCaller(Caller):
    """Shows every notification on stderr, and answers no input request."""

    log_level = "info"

    def on_notification(self, method: str, params: Json) -> None:
        shown = json.dumps(without(params, "progressToken"))
        log.info("%s %s", method.removeprefix("notifications/"), shown)

    def allows_guess(self, message: Request) -> bool:
        return True


def _call(flags: argparse.Namespace) -> None:
    words = list(flags.words)
    url = words.pop(0) if words and not (flags.command or flags.config) else None
    upstream = read_target(flags, url)
    method, params = _parse_request(words)
    if path := read_values(Settings, flags, os.environ).get("trace"):
        upstream = upstream.with_trace(TraceFile(path))
    succeeded = False

    async def work() -> None:
        nonlocal succeeded
        async with trio.open_nursery() as nursery:
            caller = _TerminalCaller()
            connector = Connector(upstream, nursery, caller)
            try:
                result = await _request(connector, caller, method, params)
            except RpcError as error:
                data = "" if error.data is None else f" {json.dumps(error.data)}"
                log.error("error %d: %s%s", error.code, error, data)
            else:
                _print(result)
                succeeded = _is_success(result)
            connector.close()

    process.run_process(work)
    sys.exit(0 if succeeded else 1)


def _parse_request(words: list[str]) -> tuple[str, Json]:
    if len(words) > 2:
        raise UsageError(f"{words[2]!r} is one word too many; put the JSON in quotes")
    method = words[0].strip() if words else "server/discover"
    text = words[1] if len(words) == 2 else "{}"
    try:
        params = jsonrpc.loads(sys.stdin.buffer.read() if text == "-" else os.fsencode(text))
    except RpcError as error:
        raise UsageError(f"the JSON is not valid: {error}") from None
    if type(params) is not dict:
        raise UsageError('the JSON must be an object, as in \'{"text": "hello"}\'')
    if "/" not in method and method != "ping":
        method, params = "tools/call", {"name": method, "arguments": params}
    if type(meta := params.get("_meta", {})) is not dict:
        raise UsageError("'_meta' must be an object")
    return method, params | {"_meta": meta | {"progressToken": 0}}


async def _request(connector: Connector, caller: Caller, method: str, params: Json) -> Json:
    connection = await connector.connect()
    revision, transport = connection.revision.name, connection.transport.name
    log.info("%s speaks %s over %s", connector.upstream.name, revision, transport)
    if method == "server/discover":
        return connection.description
    if connection.has_tasks:
        caller.declare_tasks()
    result = await connection.request(method, params, caller)
    if result.get("resultType") == "task":
        return await follow_task(connector, result["taskId"], caller)
    return result


def _is_success(result: Json) -> bool:
    if result.get("resultType") == "input_required":
        log.error("the call did not finish: the server needs input, which `call` cannot give")
        return False
    return not result.get("isError")


def _print(result: Json) -> None:
    text = json.dumps(result, indent=2, ensure_ascii=False) + "\n"
    try:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.flush()
    except BrokenPipeError:  # The reader wants no more, so the flush at exit must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
