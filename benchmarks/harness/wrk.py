"""Tool calls over HTTP with wrk as the load generator. `wrk.lua` writes and checks each call."""

import select
import signal
import time
from pathlib import Path

import attrs

from . import install, messages
from .clients import BlockingHttpClient
from .contenders import HttpContender
from .errors import ContenderError
from .processes import LOAD_CORE, TIMEOUT, spawn
from .results import LOAD_CPU, Figures

SCRIPT = Path(__file__).with_suffix(".lua")


@attrs.frozen
class HttpLoad:
    """The requests that wrk sends."""

    connections: int = 32
    sizes: tuple[int, int] = (32, 32)  # The shortest and the longest text.
    header: str = ""  # One more header line, with its CRLF.
    awaits: bool = False  # Call `sleep` for zero seconds in place of `echo`.


def measure(revision: str, load: HttpLoad, seconds: float, server: HttpContender) -> Figures:
    with server.client(revision) as client:
        arguments = _script_arguments(client, load)
        cpu_before = server.cpu_seconds()
        figures, replies = _run(server.url, load.connections, seconds, arguments)
        if cpu := server.cpu_seconds() - cpu_before:
            figures["requests/CPU s"] = replies / cpu
        client.reconnect()
        client.end_session()
    return figures


def _script_arguments(client: BlockingHttpClient, load: HttpLoad) -> list[str]:
    if load.awaits:
        # `sleep` takes no text, and each server words its result differently. The script
        # therefore checks only the id and that the result has content.
        message = client.request("tools/call", messages.tool("sleep", seconds=0))
        message["params"].setdefault("_meta", {})["org.example/note"] = "@TEXT@"
        expected = '"content"'
    else:
        message = client.request("tools/call", messages.tool("echo", text="@TEXT@"))
        expected = ""
    head = client.head("POST", message).decode() + load.header
    body = messages.encode({**message, "id": "@ID@"}).decode()
    return [head, body, expected, *map(str, load.sizes)]


def _run(url: str, connections: int, seconds: float, arguments: list[str]) -> tuple[Figures, int]:
    """Return wrk's figures and the number of correct replies."""
    duration = f"{TIMEOUT + seconds:.0f}s"
    options = ["-t1", f"-c{connections}", f"-d{duration}", "--timeout", f"{TIMEOUT}s"]
    command = [install.wrk(), *options, "--script", str(SCRIPT), url, "--", *arguments]
    with spawn(command, cores=[LOAD_CORE]) as wrk:
        # wrk takes its duration in whole seconds, so it is interrupted instead. The time counts
        # from the first reply, at which the script prints a line.
        assert wrk.popen.stdout
        select.select([wrk.popen.stdout], [], [], TIMEOUT)
        cpu_before = wrk.usage.cpu_seconds()
        time.sleep(seconds)
        load_share = (wrk.usage.cpu_seconds() - cpu_before) / seconds
        wrk.popen.send_signal(signal.SIGINT)
        output, _ = wrk.popen.communicate()
        _, found, result = output.decode(errors="replace").partition("result\t")
        if not found:
            raise ContenderError(f"wrk gave no result: {wrk.log()}")
    *numbers, example = result.split("\t", 6)
    right, wrong, lost, microseconds, p50, p99 = map(int, numbers)
    if wrong or lost or not right:
        counts = f"{right} right, {wrong} wrong and {lost} lost replies"
        raise ContenderError(f"{counts} {example.strip()}")
    figures = {"requests/s": right / microseconds * 1e6, "p50 ms": p50 / 1e3, "p99 ms": p99 / 1e3}
    return {**figures, LOAD_CPU: load_share}, right
