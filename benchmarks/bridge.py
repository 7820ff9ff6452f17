"""A stdio-to-HTTP bridge beside mcp-remote, each between a 2025-11-25 host and our daemon."""

import os

from . import install, pipes, servers
from .bench import Bench
from .messages import LEGACY, MIB
from .pipes import Program, Traffic
from .processes import LOAD_CORE
from .results import OURS, Target
from .servers import Endpoint

MCP_REMOTE = "mcp-remote"
PLOT = "round trips/s"
TARGETS = [
    Target("*", "s to the first result", 2),
    Target("*", "MiB, idle", 3),
    Target("32 B, *", "round trips/s", 4),
]
TRAFFIC = {
    "32 B, one at a time": Traffic(32, 1),
    "32 B, 32 deep": Traffic(32, 32),
    "4 MiB, one at a time": Traffic(4 * MIB, 1),
    "4 MiB, 32 deep": Traffic(4 * MIB, 32),
}


def run(bench: Bench) -> None:
    with servers.daemon([*servers.command(OURS), *servers.HTTP]) as (child, upstream):
        # The bridge is what is measured, so it has the server's core to itself.
        os.sched_setaffinity(child.popen.pid, [LOAD_CORE])
        programs = {name: program(name, upstream) for name in bench.contenders(OURS, MCP_REMOTE)}
        pipes.compare_starts(bench, "start", programs, LEGACY)
        pipes.compare_round_trips(bench, TRAFFIC, programs, LEGACY)


def program(name: str, upstream: Endpoint) -> Program:
    arguments = [upstream.url, "--header", "Authorization: ${UPSTREAM_AUTHORIZATION}"]
    env = {"UPSTREAM_AUTHORIZATION": upstream.headers["Authorization"]}
    if name == OURS:
        return Program([*servers.OPENCHROME, "bridge", *arguments], env)
    script = install.node_peers() / "node_modules" / ".bin" / "mcp-remote"
    # Its best settings: no probing for OAuth or the older transport, and no log.
    options = ["--transport", "http-only", "--no-oauth", "--silent"]
    env["MCP_REMOTE_CONFIG_DIR"] = str(install.CACHE / "mcp-remote")
    return Program(["node", script, *arguments, *options], env)
