"""Installs wrk and the peers when they are first needed, and prepares the baseline."""

import compileall
import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from .processes import Command

ROOT = Path(__file__).parents[2]
SERVERS = ROOT / "benchmarks" / "servers"
CACHE = ROOT / ".cache" / "bench"


@functools.cache
def wrk() -> str:
    if not shutil.which("wrk"):
        sudo = ["sudo"] if os.geteuid() else []
        _run([*sudo, "apt-get", "update"], [*sudo, "apt-get", "install", "--yes", "wrk"])
    return "wrk"


@functools.cache
def node_peers() -> Path:
    """Return the directory that holds the peers' `node_modules`."""
    home = CACHE / "node"
    options = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    _install(SERVERS / "package.json", home, ["npm", "install", "--prefix", home, *options])
    # Node and Bun look for packages beside the script that imports them.
    shutil.copy(SERVERS / "typescript_sdk.mjs", home)
    return home


def node_program(name: str) -> Path:
    return node_peers() / "node_modules" / ".bin" / name


def bun() -> Path:
    """Bun's executable. npm installs it in a package that is named after the platform."""
    return min(node_peers().glob("node_modules/@oven/bun-linux-*/bin/bun"))


@functools.cache
def python_peers() -> Path:
    """Return the interpreter of the peers' own virtual environment."""
    # The peers must run on the same build of Python as our server, so each build has its own.
    home = CACHE / f"python-{zlib.crc32(sys.version.encode()):08x}"
    python = home / "bin" / "python"
    requirements = SERVERS / "requirements.txt"
    _install(
        requirements,
        home,
        [sys.executable, "-m", "venv", home],
        [python, "-m", "pip", "install", "--quiet", "--requirement", requirements],
    )
    return python


@contextlib.contextmanager
def baseline(checkout: Path) -> Iterator[Path]:
    """Yield a temporary directory that holds a compiled copy of the checkout's package.

    The checkout itself is not written to. If it were read-only and run in place, Python would
    compile it again at every start.
    """
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(checkout / "openchrome_ref", Path(directory, "openchrome_ref"))
        compileall.compile_dir(directory, quiet=1)
        yield Path(directory)


def _install(manifest: Path, home: Path, *commands: Command) -> None:
    """Run the commands unless they have already succeeded for this manifest."""
    stamp = home / "installed"
    if stamp.exists() and stamp.read_bytes() == manifest.read_bytes():
        return
    home.mkdir(parents=True, exist_ok=True)
    shutil.copy(manifest, home)
    _run(*commands)
    shutil.copy(manifest, stamp)


def _run(*commands: Command) -> None:
    for command in commands:
        print("installing:", *command, file=sys.stderr)
        subprocess.run(command, stdout=sys.stderr, check=True)
