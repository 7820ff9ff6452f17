"""The contenders, each with the tools `echo`, `sleep` and `broadcast`, and how to start them."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import attrs

from . import install
from .bench import Bench
from .clients import HttpClient
from .processes import Child, Command, Usage, spawn
from .results import OURS, YOURS

TYPESCRIPT, PYTHON, FASTMCP = PEERS = "typescript-sdk", "python-sdk", "fastmcp"
OPENCHROME = [sys.executable, "-m", "openchrome_ref"]
HTTP = ["--http", "0"]


@attrs.frozen
class Endpoint:
    url: str
    headers: dict[str, str]
    usage: Usage | None  # unknown for a server at --url, unless --pid names it

    @contextlib.contextmanager
    def client(self, era: str) -> Iterator[HttpClient]:
        """A connection on which the handshake, if the era has one, is done."""
        with contextlib.closing(HttpClient(self.url, self.headers, era)) as client:
            client.handshake()
            yield client

    def cpu_seconds(self) -> float:
        """The CPU time used once the work at hand is done; zero if that is unknown."""
        if not self.usage:
            return 0
        self.usage.settle()
        return self.usage.cpu_seconds()


def command(name: str) -> Command:
    """Serves stdio as it stands, and HTTP with `HTTP` appended."""
    if name == OURS:
        return [*OPENCHROME, "serve", "--toolset", "fixtures"]
    if name == TYPESCRIPT:
        return ["node", install.node_peers() / "typescript_sdk.mjs"]
    script = {PYTHON: "python_sdk.py", FASTMCP: "fastmcp_server.py"}[name]
    return [install.python_peers(), install.HERE / "peers" / script]


def embedded(loop: str, toolset: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.embedded", loop, toolset]


def bearer(credential: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {credential}"}


@contextlib.contextmanager
def key_store() -> Iterator[dict[str, str]]:
    """The environment that names an empty store of API keys."""
    with tempfile.TemporaryDirectory() as directory:
        yield {"OPENCHROME_API_KEYS_PATH": f"{directory}/keys"}


def create_key(store: dict[str, str], tenant: str, scope: str = "write") -> str:
    create = [*OPENCHROME, "admin", "keys", "create", "--tenant", tenant, "--scope", scope]
    with spawn(create, store) as child:
        key, _ = child.popen.communicate()
        if child.popen.returncode:
            raise subprocess.SubprocessError(child.log())
    return key.decode().strip()


@contextlib.contextmanager
def daemon(command: Command) -> Iterator[tuple[Child, Endpoint]]:
    """One of our HTTP servers, behind an API key."""
    with key_store() as store:
        key = create_key(store, "bench")
        with spawn(command, store) as child:
            yield child, Endpoint(child.url(), bearer(key), child.usage)


@contextlib.contextmanager
def serve_http(bench: Bench, name: str) -> Iterator[Endpoint]:
    if name == YOURS and (foreign := bench.foreign):
        yield Endpoint(foreign.url, foreign.headers, Usage(foreign.pid) if foreign.pid else None)
    elif name == OURS:
        with daemon([*command(name), *HTTP]) as (_, endpoint):
            yield endpoint
    else:
        with spawn([*command(name), *HTTP]) as child:
            yield Endpoint(child.url(), {}, child.usage)
