"""Tool calls over HTTP, with wrk as the load: requests a second, and their latency."""

import contextlib
import functools
import select
import signal
import time

import attrs

from . import install, messages, servers
from .bench import FAILURES, Bench, Failed
from .clients import HttpClient
from .messages import ERAS, KIB, MIB
from .processes import LOAD_CORE, PATIENCE, spawn
from .results import LOAD_CPU, OURS, Figures, Target
from .servers import Endpoint

PLOT = "requests/s"
TARGETS = [
    Target("*, 32 connections", "requests/s", 4),
    Target("*, 256 KiB", "requests/s", 1),  # at these sizes JSON itself is the cost
    Target("*, 4 MiB*", "requests/s", 1),
    Target("*", "requests/s", 2),
    Target("*, 256 KiB", "p99 ms", 1),
    Target("*, 4 MiB*", "p99 ms", 1),
    Target("*", "p99 ms", 2),
]


@attrs.frozen
class Load:
    connections: int = 32
    sizes: tuple[int, int] = (32, 32)  # of the text: the least and the most
    header: str = ""
    awaits: bool = False
    turns: float = 0.5
    headline: bool = False


LOADS = {
    "32 connections": Load(turns=1, headline=True),
    "unique header": Load(header="traceparent: 00-@TRACE@-01\r\n", turns=1, headline=True),
    "1 connection": Load(connections=1),
    "512 connections": Load(connections=512, turns=2),  # a slow server is long in answering all
    "4 KiB": Load(sizes=(4 * KIB, 4 * KIB)),
    "256 KiB": Load(sizes=(256 * KIB, 256 * KIB)),
    "4 MiB, 4 connections": Load(connections=4, sizes=(4 * MIB, 4 * MIB), turns=1),
    "32 B to 4 KiB": Load(sizes=(32, 4 * KIB)),
    "connection per request": Load(header="Connection: close\r\n"),
    "tool that awaits": Load(awaits=True),
}


def run(bench: Bench) -> None:
    with contextlib.ExitStack() as stack:
        endpoints = {
            name: stack.enter_context(servers.serve_http(bench, name))
            for name in bench.contenders(OURS, *servers.PEERS)
        }
        for era in ERAS:
            cases = {f"{era}, {label}": load for label, load in LOADS.items()}
            cases = {c: load for c, load in cases.items() if bench.wants(c, headline=load.headline)}
            for name, endpoint in endpoints.items() if cases else ():
                # Node's compiler takes seconds to reach its pace. A failure shows in the cases.
                turns = 6 if name == servers.TYPESCRIPT else 0.5
                with contextlib.suppress(*FAILURES):
                    measure(era, Load(), bench.seconds * turns, endpoint)
            for case, load in cases.items():
                turn = functools.partial(measure, era, load, bench.seconds * load.turns)
                bench.compare(case, endpoints, turn)


def measure(era: str, load: Load, seconds: float, endpoint: Endpoint) -> Figures:
    with endpoint.client(era) as client:
        arguments = _script_arguments(client, load)
        cpu_before = endpoint.cpu_seconds()
        figures, replies = _wrk(endpoint.url, load.connections, seconds, arguments)
        if cpu := endpoint.cpu_seconds() - cpu_before:
            figures["requests/CPU s"] = replies / cpu
        client.reconnect()
        client.end_session()
    return figures


def _script_arguments(client: HttpClient, load: Load) -> list[str]:
    if load.awaits:
        # `sleep` takes no text and each server words its result differently; the id is checked.
        message = client.request("tools/call", messages.tool("sleep", seconds=0))
        message["params"].setdefault("_meta", {})["org.example/note"] = "@TEXT@"
    else:
        message = client.request("tools/call", messages.tool("echo", text="@TEXT@"))
    head = client.head("POST", message).decode() + load.header
    body = messages.encode({**message, "id": "@ID@"}).decode()
    return [head, body, '"content"' if load.awaits else "", *map(str, load.sizes)]


def _wrk(url: str, connections: int, seconds: float, arguments: list[str]) -> tuple[Figures, int]:
    limit = f"{PATIENCE + seconds:.0f}s"
    options = ["-t1", f"-c{connections}", f"-d{limit}", "--timeout", f"{PATIENCE}s"]
    script = ["--script", str(install.HERE / "keepalive.lua")]
    with spawn([install.wrk(), *options, *script, url, "--", *arguments], cores=[LOAD_CORE]) as wrk:
        # wrk counts in whole seconds, so it is interrupted, counting from its first reply.
        assert wrk.popen.stdout
        select.select([wrk.popen.stdout], [], [], PATIENCE)
        cpu_before = wrk.usage.cpu_seconds()
        time.sleep(seconds)
        load_share = (wrk.usage.cpu_seconds() - cpu_before) / seconds
        wrk.popen.send_signal(signal.SIGINT)
        _, found, result = wrk.popen.communicate()[0].decode(errors="replace").partition("result\t")
        if not found:
            raise Failed(f"wrk gave no result: {wrk.log()}")
    *numbers, example = result.split("\t", 6)
    right, wrong, lost, microseconds, p50, p99 = map(int, numbers)
    if wrong or lost or not right:
        raise Failed(f"{right} right, {wrong} wrong and {lost} lost replies {example.strip()}")
    figures = {"requests/s": right / microseconds * 1e6, "p50 ms": p50 / 1e3, "p99 ms": p99 / 1e3}
    return {**figures, LOAD_CPU: load_share}, right
