"""The measurements that a stdio server and a bridge share: start-up, memory, round trips."""

import contextlib
import functools
import itertools
import json
import time
from collections.abc import Iterator, Mapping

import attrs

from . import messages
from .bench import FAILURES, Bench, Failed
from .clients import PipeClient
from .processes import Command, spawn
from .results import LOAD_CPU, Figures

_numbers = itertools.count(10_000_000)


@attrs.frozen
class Program:
    command: Command
    env: Mapping[str, str] = {}

    @contextlib.contextmanager
    def client(self, era: str) -> Iterator[PipeClient]:
        """A client of a fresh process that has answered one call."""
        with spawn(self.command, self.env) as child:
            client = PipeClient(child, era)
            client.handshake()
            client.echo("hello")
            yield client


@attrs.frozen
class Traffic:
    size: int  # of the text
    depth: int  # requests in flight


def compare_starts(bench: Bench, case: str, programs: Mapping[str, Program], era: str) -> None:
    def start(program: Program) -> Figures:
        started = time.perf_counter()
        with program.client(era) as client:
            seconds = time.perf_counter() - started
            client.child.usage.settle()
            return {"s to the first result": seconds, "MiB, idle": client.child.usage.mebibytes()}

    if bench.wants(case):
        for program in programs.values():  # fill the caches of files and bytecode
            with contextlib.suppress(*FAILURES):
                start(program)
        bench.compare(case, programs, start)


def compare_round_trips(
    bench: Bench, cases: Mapping[str, Traffic], programs: Mapping[str, Program], era: str
) -> None:
    cases = {c: t for c, t in cases.items() if bench.wants(c, headline=t.size < messages.KIB)}
    if not cases:
        return
    with contextlib.ExitStack() as stack:
        clients = {name: stack.enter_context(p.client(era)) for name, p in programs.items()}
        for name, client in clients.items():
            on_node = programs[name].command[0] == "node"  # whose compiler needs a while
            round_trips(Traffic(32, 32), bench.seconds * (3 if on_node else 0.2), client)
        for case, traffic in cases.items():
            bench.compare(case, clients, functools.partial(round_trips, traffic, bench.seconds / 3))


def round_trips(traffic: Traffic, seconds: float, client: PipeClient) -> Figures:
    """Keep `depth` echoes in flight until time is up, then wait for the last of them."""
    request = client.request("tools/call", messages.tool("echo", text="%d%b"))
    template = messages.encode({**request, "id": "%d"}).replace(b'"%d"', b"%d") + b"\n"
    filler = messages.random_text(traffic.size - 8)
    encoded_filler = filler.encode()
    pending: set[int] = set()
    usage, done = client.child.usage, 0
    usage.settle()
    cpu_before, load_before, started = usage.cpu_seconds(), time.process_time(), time.perf_counter()
    while (more := time.perf_counter() - started < seconds or not (done or pending)) or pending:
        # The next request goes out before the reply is checked, so the server never waits for that.
        line = client.receive_line() if pending else b""
        while more and len(pending) - bool(line) < traffic.depth:
            pending.add(number := next(_numbers))
            client.send_line(template % (number, number, encoded_filler))
        if not line or "method" in (reply := json.loads(line)):
            continue
        if (number := reply.get("id", 0)) not in pending:
            raise Failed(f"a reply to no request: {str(reply)[:200]}")
        pending.remove(number)
        messages.check_text(messages.result_of(reply, number), f"{number}{filler}")
        done += 1
    elapsed = time.perf_counter() - started
    return {
        "round trips/s": done / elapsed,
        "round trips/CPU s": done / (usage.cpu_seconds() - cpu_before),
        LOAD_CPU: (time.process_time() - load_before) / elapsed,
    }
