"""Ours alone: every feature, small and large, through every interface."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator

import attrs

from openchrome_ref.daemon import api_keys

from . import bridge, operations, servers
from .bench import Bench
from .clients import Client, HttpClient, PipeClient
from .messages import ERAS, LEGACY, MIB, MODERN
from .operations import World
from .processes import spawn
from .results import OURS, Figures, Target
from .servers import Endpoint

PLOT = "ms"
TARGETS: list[Target] = []
TOOLSET = "benchmarks.catalog:tools"
INTERFACES = ["stdio", "HTTP", "both: stdio", "both: HTTP", "bridge", "embedded"]
SMALL, LARGE = World(items=10, size=32, rounds=1), World(items=10_000, size=MIB, rounds=20)

Operation = Callable[[Client, World], None]

# The large lists are also timed in the older era, where each item is converted on its way out.
OPERATIONS: dict[str, tuple[Operation, tuple[str, ...]]] = {
    "list {items:,} tools": (operations.list_tools, ERAS),
    "list {items:,} resources": (operations.list_resources, ERAS),
    "call one of {items:,} tools": (operations.call_any_tool, ERAS),
    "read one of {items:,} resources": (operations.read_any_resource, (MODERN,)),
    "read one of {items:,} templates": (operations.read_any_template, (MODERN,)),
    "read a blob of {size:,} B": (operations.read_blob, (MODERN,)),
    "multi-round request, {rounds} asked": (operations.answer_questions, (MODERN,)),
    "task with {size:,} B": (operations.run_task, (MODERN,)),
    "call with one of {items:,} keys": (operations.call_with_any_key, (MODERN,)),
}


def run(bench: Bench) -> None:
    for world in [SMALL] if bench.smoke else [SMALL, LARGE]:
        cases = {
            f"{label.format(**attrs.asdict(world))}, {era}": (operation, era)
            for label, (operation, eras) in OPERATIONS.items()
            for era in eras
        }
        if not (cases := {case: what for case, what in cases.items() if bench.wants(case)}):
            continue
        with servers.key_store() as env, contextlib.ExitStack() as stack:
            env["BENCHMARK_ITEMS"] = str(world.items)
            world = attrs.evolve(world, keys=_fill(env["OPENCHROME_API_KEYS_PATH"], world.items))
            clients = {
                name: stack.enter_context(_open(name, env, world))
                for name in bench.contenders(*INTERFACES)
            }
            for case, (operation, era) in cases.items():
                able = {name: by_era[era] for name, by_era in clients.items()}
                if operation is operations.call_with_any_key:
                    able = {name: c for name, c in able.items() if isinstance(c, HttpClient)}
                turn = functools.partial(_measure, operation, world, bench.seconds / 20)
                bench.compare(case, able, turn)


def _fill(path: str, count: int) -> list[str]:
    """Through the store itself: `admin keys create` would start a process for each key."""
    minted = [api_keys.mint(f"tenant{n % 100}", ["write"], "", None) for n in range(count)]
    with api_keys.Store(path).edit() as stored:
        stored.extend(record for _, record in minted)
    return [key for key, _ in minted]


@contextlib.contextmanager
def _open(interface: str, env: dict[str, str], world: World) -> Iterator[dict[str, Client]]:
    """A client in each era. On a pipe, the two take turns."""
    command = [*servers.OPENCHROME, "serve", "--toolset", TOOLSET]
    if interface == "embedded":
        command = servers.embedded("asyncio", TOOLSET)
    elif interface != "stdio":
        command += [*servers.HTTP, "--transport", "both" if "both" in interface else "http"]
    with contextlib.ExitStack() as stack:
        child = stack.enter_context(spawn(command, env))
        if "stdio" not in interface:
            endpoint = Endpoint(child.url(), servers.bearer(world.keys[0]), child.usage)
            if interface != "bridge":
                yield {era: stack.enter_context(endpoint.client(era)) for era in ERAS}
                return
            program = bridge.program(OURS, endpoint)
            child = stack.enter_context(spawn(program.command, program.env))
        clients: dict[str, Client] = {era: PipeClient(child, era) for era in ERAS}
        clients[LEGACY].handshake()
        yield clients


def _measure(operation: Operation, world: World, seconds: float, client: Client) -> Figures:
    client.capabilities = {}
    operation(client, world)  # a bridge, for one, reads the list of tools at its first call
    times: list[float] = []
    while not times or sum(times) < seconds:
        started = time.perf_counter()
        operation(client, world)
        times.append(time.perf_counter() - started)
    return {"ms": statistics.median(times) * 1e3}
