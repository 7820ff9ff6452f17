"""Tool calls over keep-alive HTTP connections: their rate, latency and cost in CPU time."""

import contextlib
import functools

import attrs

from ..harness import contenders, issuer, official_client, wrk
from ..harness.bench import Bench
from ..harness.client_headers import PYTHON_CLIENT, TYPESCRIPT_CLIENT
from ..harness.contenders import BUN, PEERS, HttpContender
from ..harness.messages import KIB, LEGACY, MIB, REVISIONS, STATELESS
from ..harness.results import OURS, Target
from ..harness.wrk import CPU_PER_REQUEST, HttpLoad

PLOT = "requests/s"
PAGE_ROWS = [
    ("requests/s", "2026-07-28, realistic"),
    ("requests/s", "2026-07-28, identical heads"),
    ("requests/s", "2026-07-28, 4 MiB"),
    ("requests/s", "2025-11-25, realistic"),
    (CPU_PER_REQUEST, "2026-07-28, official Python client"),
]
TARGETS = [
    Target(f"{STATELESS}, realistic", "requests/s", 1.75, against=BUN),
    Target(f"{STATELESS}, realistic", CPU_PER_REQUEST, 1.75, against=BUN),
    Target(f"{LEGACY}, realistic", "requests/s", 1, against=BUN),
    Target(f"{LEGACY}, realistic", CPU_PER_REQUEST, 1, against=BUN),
    Target(f"{STATELESS}, realistic", "requests/s", 0.85, own_case=f"{STATELESS}, identical heads"),
    Target(f"{LEGACY}, realistic", "requests/s", 0.85, own_case=f"{LEGACY}, identical heads"),
    Target(f"{STATELESS}, JWT", "requests/s", 0.9, own_case=f"{STATELESS}, realistic"),
    Target(f"{STATELESS}, JWT", CPU_PER_REQUEST, 0.9, own_case=f"{STATELESS}, realistic"),
    Target(f"{LEGACY}, JWT", "requests/s", 0.9, own_case=f"{LEGACY}, realistic"),
    Target(f"{LEGACY}, JWT", CPU_PER_REQUEST, 0.9, own_case=f"{LEGACY}, realistic"),
    Target("*, 4 MiB", "requests/s", 1, against=BUN),
]


@attrs.frozen
class KeepaliveCase:
    """A load, how long it runs, and who takes part."""

    load: HttpLoad
    duration: float = 0.5  # As a multiple of --seconds.
    all_peers: bool = False  # If false, the peers but Bun run only if --server names them.
    headline: bool = False
    official_client: bool = False  # The official Python client sends the load, in place of wrk.
    jwt: bool = False  # Our server alone takes part, with a JWT in place of the API key.


# This is the mean length of the realistic load's texts, so only the heads set the two cases apart.
MEAN_SIZE = 840
IDENTICAL_HEADS = HttpLoad(sizes=(MEAN_SIZE, MEAN_SIZE), tools=["echo"], identical_heads=True)
CLOSING_CLIENT = {**TYPESCRIPT_CLIENT, "connection": "close"}
CASES = {
    "realistic": KeepaliveCase(HttpLoad(), duration=1, all_peers=True, headline=True),
    "JWT": KeepaliveCase(HttpLoad(), duration=1, jwt=True),
    "identical heads": KeepaliveCase(IDENTICAL_HEADS, duration=1, headline=True),
    "Python client's headers": KeepaliveCase(HttpLoad(headers=PYTHON_CLIENT)),
    "1 connection": KeepaliveCase(HttpLoad(connections=1)),
    "512 connections": KeepaliveCase(HttpLoad(connections=512), duration=1),
    "connection per request": KeepaliveCase(HttpLoad(headers=CLOSING_CLIENT)),
    "tool that awaits": KeepaliveCase(HttpLoad(tools=["echo_after_await"])),
    "256 KiB": KeepaliveCase(HttpLoad(4, sizes=(256 * KIB, 256 * KIB)), all_peers=True),
    "4 MiB": KeepaliveCase(HttpLoad(1, sizes=(4 * MIB, 4 * MIB)), all_peers=True),
    "official Python client": KeepaliveCase(HttpLoad(8), all_peers=True, official_client=True),
}


def run(bench: Bench) -> None:
    with contextlib.ExitStack() as stack:
        # A server starts when the first case needs it, and serves the later cases too.
        start = functools.cache(
            lambda name: stack.enter_context(contenders.serve_http(bench, name))
        )
        start_behind_jwt = functools.cache(
            lambda: stack.enter_context(issuer.serve_behind_jwt(bench))
        )
        for revision in REVISIONS:
            warm: set[str] = set()
            for label, case in _wanted_cases(bench, revision).items():
                if case.jwt:
                    servers = {OURS: start_behind_jwt()}
                    wrk.warm_up(bench, revision, case.load, servers[OURS])
                else:
                    servers = {name: start(name) for name in _contenders(bench, case)}
                for name in servers.keys() - warm:
                    wrk.warm_up(bench, revision, _fit(bench, HttpLoad()), servers[name])
                    warm.add(name)
                _compare(bench, label, servers, revision, case)


def _wanted_cases(bench: Bench, revision: str) -> dict[str, KeepaliveCase]:
    return {
        f"{revision}, {label}": case
        for label, case in CASES.items()
        if bench.wants(f"{revision}, {label}", headline=case.headline)
        and (revision == STATELESS or not case.official_client)
        and (OURS in bench.contenders(OURS) or not case.jwt)
    }


def _contenders(bench: Bench, case: KeepaliveCase) -> list[str]:
    if case.all_peers and not bench.quick:
        return bench.contenders(OURS, *PEERS)
    return bench.contenders(OURS, BUN, on_request=PEERS)


def _fit(bench: Bench, load: HttpLoad) -> HttpLoad:
    """A server at --url needs only one name for `echo`, so its opponents are called by that too."""
    if bench.external and "echo" in load.tools:
        return attrs.evolve(load, tools=["echo"])
    return load


def _compare(
    bench: Bench, label: str, servers: dict[str, HttpContender], revision: str, case: KeepaliveCase
) -> None:
    load, seconds = _fit(bench, case.load), bench.seconds * case.duration
    if case.official_client:
        turn = functools.partial(official_client.measure, load, seconds)
    else:
        turn = functools.partial(wrk.measure, revision, load, seconds)
    bench.compare(label, servers, turn)
