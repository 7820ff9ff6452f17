"""Installing wrk and the peers, each on first need, under .cache/."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .processes import Command

HERE = Path(__file__).parent
CACHE = HERE.parent / ".cache" / "bench"


@functools.cache
def wrk() -> str:
    if not shutil.which("wrk"):
        sudo = ["sudo"] if os.geteuid() else []
        _run([*sudo, "apt-get", "update"], [*sudo, "apt-get", "install", "--yes", "wrk"])
    return "wrk"


@functools.cache
def node_peers() -> Path:
    """The directory that holds `node_modules`."""
    home = CACHE / "node"
    quietly = ["--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    _install(HERE / "package.json", home, ["npm", "install", "--prefix", home, *quietly])
    # Node looks for packages beside the script that imports them.
    shutil.copy(HERE / "peers" / "typescript_sdk.mjs", home)
    return home


@functools.cache
def python_peers() -> Path:
    """The interpreter of the peers' own environment."""
    home = CACHE / "python"
    python, requirements = home / "bin" / "python", HERE / "peers" / "requirements.txt"
    _install(
        requirements,
        home,
        [sys.executable, "-m", "venv", home],
        [python, "-m", "pip", "install", "--quiet", "--requirement", requirements],
    )
    return python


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
