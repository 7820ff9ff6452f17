"""Five minutes of mixed load, after which the daemon must be as it was, having erred nowhere."""

import collections
import concurrent.futures
import itertools
import random
import re
import socket
import time
from collections.abc import Callable

from . import servers, soak_clients
from .bench import FAILURES, Bench, Failed
from .messages import ERAS, MIB, MODERN
from .processes import PATIENCE, spawn
from .results import OURS, Figures, Target
from .servers import Endpoint

PLOT = None
TARGETS: list[Target] = []
TURNS = 300  # of --seconds each
TENANTS = ["red", "green", "blue"]
STALL_SECONDS = 45  # longer than the server's deadlines, so that they come due
MOST_STALLED = 50  # for each client
SLACK_MIB = 8  # the allocator gives memory back in arenas, and not all of it
EXCEPTION = r"Traceback| at \S+\.py:\d+"  # as Python prints one, and as the server logs one
COUNTS = {"trio tasks": "trio_tasks", "descriptors": "open_fds", "sessions": "mcp_sessions"}


def run(bench: Bench) -> None:
    with servers.key_store() as store:
        keys = [servers.create_key(store, tenant) for tenant in TENANTS]
        admin_key = servers.create_key(store, "operations", "admin")
        # The one setting that is not as shipped, so that abandoned sessions end within the run.
        expiry = ["--session-idle", f"{max(5, TURNS * bench.seconds / 10):.0f}s"]
        with spawn([*servers.command(OURS), *servers.HTTP, *expiry], store) as child:
            admin, *tenants = (
                Endpoint(child.url(), servers.bearer(key), child.usage)
                for key in [admin_key, *keys]
            )
            try:
                _soak(bench, admin, tenants)
                if re.search(EXCEPTION, child.log()):
                    raise Failed("the log has an exception")
            except FAILURES as error:
                bench.fail("soak", OURS, Failed(f"{error}; log: {child.log()[:3000]!r}"))


def _soak(bench: Bench, admin: Endpoint, tenants: list[Endpoint]) -> None:
    """Memory is compared with what it was after a warm-up, in which the heap reaches its size."""
    seconds = TURNS * bench.seconds
    cold = _gauges(admin)
    bench.record("at the start", OURS, cold)
    _load(tenants, seconds / 5)
    warm = _at_rest(admin, cold)
    bench.record("at rest, after warming up", OURS, warm)
    bench.record(f"{seconds:g} s of load", OURS, _load(tenants, seconds))
    end = _at_rest(admin, cold)
    bench.record("at rest, at the end", OURS, end)
    # A short soak is all warm-up: the stalled clients have not yet reached their full number.
    if seconds / 5 > STALL_SECONDS and end["MiB"] > warm["MiB"] + SLACK_MIB:
        raise Failed(f"memory grew from {warm['MiB']:.1f} to {end['MiB']:.1f} MiB")


def _load(tenants: list[Endpoint], seconds: float) -> Figures:
    deadline = time.monotonic() + seconds
    callers = list(itertools.product(tenants, ERAS))
    with concurrent.futures.ThreadPoolExecutor(len(callers)) as pool:
        futures = [pool.submit(_visit, tenant, era, deadline) for tenant, era in callers]
    visits = sum((future.result() for future in futures), collections.Counter())
    return {f"visits: {name.replace('_', ' ')}": count for name, count in sorted(visits.items())}


def _visit(tenant: Endpoint, era: str, deadline: float) -> collections.Counter[str]:
    """One client's visits, each on a new connection: every kind in a new order, and again."""
    visits: collections.Counter[str] = collections.Counter()
    stalled: collections.deque[tuple[float, socket.socket]] = collections.deque()

    def stall(connection: socket.socket) -> None:
        while stalled and stalled[0][0] < time.monotonic():
            soak_clients.vanish(stalled.popleft()[1])
        if len(stalled) < MOST_STALLED:
            stalled.append((time.monotonic() + STALL_SECONDS, connection))
        else:
            soak_clients.vanish(connection)

    plan: list[tuple[Callable[..., None], tuple[soak_clients.Abandon, ...]]] = [
        *itertools.product(soak_clients.WHOLE_VISITS, [()]),
        *itertools.product(soak_clients.BROKEN_VISITS, [(stall,), (soak_clients.vanish,)]),
    ]
    try:
        while not visits or time.monotonic() < deadline:
            for visit, arguments in random.sample(plan, len(plan)):
                with tenant.client(era) as client:
                    visit(client, *arguments)
                    if visit in soak_clients.WHOLE_VISITS:
                        client.end_session()
                visits[visit.__name__] += 1
    finally:
        for _, connection in stalled:
            soak_clients.vanish(connection)
    return visits


def _at_rest(admin: Endpoint, cold: Figures) -> Figures:
    """The gauges, once the counts are back at what they were before any load."""
    deadline = time.monotonic() + PATIENCE + STALL_SECONDS  # Abandoned sessions must expire.
    while True:
        now = _gauges(admin)
        if all(now[name] <= cold[name] for name in COUNTS):
            time.sleep(3)  # An idle server gives its freed memory back.
            return _gauges(admin)
        if time.monotonic() > deadline:
            raise Failed(f"the server began with {cold} and stays at {now}")
        time.sleep(0.2)


def _gauges(admin: Endpoint) -> Figures:
    with admin.client(MODERN) as client:
        text = client.fetch("GET", "/metrics")[1].decode()
    values = dict(re.findall(r"^openchrome_(\w+) (\S+)$", text, re.MULTILINE))
    counts = {label: float(values[name]) for label, name in COUNTS.items()}
    return counts | {"MiB": float(values["ram_bytes"]) / MIB}
