"""Our bridge beside mcp-remote, each between a 2025-11-25 host on stdio and our HTTP daemon."""

import os

from ..harness import contenders, install, pipes
from ..harness.bench import Bench
from ..harness.contenders import HttpContender
from ..harness.messages import LEGACY, MIB
from ..harness.pipes import StdioContender, StdioLoad
from ..harness.processes import LOAD_CORE
from ..harness.results import OURS, Target

MCP_REMOTE = "mcp-remote"
PLOT = "round trips/s"
PAGE_ROWS = [("round trips/s", "32 B, one at a time"), ("round trips/s", "32 B, 32 deep")]
TARGETS = [
    Target("*", "s to the first result", 2),
    Target("*", "MiB, idle", 3),
    Target("32 B, *", "round trips/s", 4),
]
LOADS = {
    "32 B, one at a time": StdioLoad(32, in_flight=1),
    "32 B, 32 deep": StdioLoad(32, in_flight=32),
    "4 MiB, one at a time": StdioLoad(4 * MIB, in_flight=1),
    "4 MiB, 32 deep": StdioLoad(4 * MIB, in_flight=32),
}


def run(bench: Bench) -> None:
    with contenders.daemon() as (child, upstream):
        # The daemon moves to the load's core, so that the measured bridge has a core to itself.
        os.sched_setaffinity(child.popen.pid, [LOAD_CORE])
        names = bench.contenders(OURS, MCP_REMOTE)
        programs = {name: _bridge(bench, name, upstream) for name in names}
        pipes.compare_starts(bench, "start", programs, LEGACY)
        pipes.compare_round_trips(bench, LOADS, programs, LEGACY)


def _bridge(bench: Bench, name: str, upstream: HttpContender) -> StdioContender:
    if name != MCP_REMOTE:
        return contenders.bridge([*contenders.openchrome(bench, name), "bridge"], upstream)
    script = install.node_peers() / "node_modules" / ".bin" / "mcp-remote"
    # These are its fastest settings: it probes for neither OAuth nor HTTP+SSE, and logs nothing.
    options = ["--transport", "http-only", "--no-oauth", "--silent"]
    config = str(install.CACHE / "mcp-remote")
    return contenders.bridge(["node", script], upstream, *options, MCP_REMOTE_CONFIG_DIR=config)
