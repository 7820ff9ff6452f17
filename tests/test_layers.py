"""The package is layered as docs/architecture.md says."""

import ast
import re
import subprocess
import sys

import pytest
import wire
from programs import ROOT

from openchrome_ref import fixtures, revisions

ORDER = re.findall(r"^\|[^|]*\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
TREES = {path.stem: ast.parse(path.read_text()) for path in ROOT.glob("openchrome_ref/*.py")}
LIBRARIES = {"attrs", "cattrs", "h11", "trio", "wsproto", *sys.stdlib_module_names}


def imports(name):
    """The layers and the libraries that a file imports, wherever in it."""
    layers, libraries = set(), set()
    for node in ast.walk(TREES[name]):
        if isinstance(node, ast.Import):
            libraries |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level:
            layers |= {node.module} if node.module else {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            libraries.add(node.module.partition(".")[0])
    return layers, libraries


def test_the_table_has_every_file():
    assert sorted(ORDER) == sorted(TREES)


@pytest.mark.parametrize("name", ORDER)
def test_a_file_imports_only_from_those_before_it(name):
    layers, libraries = imports(name)
    assert layers <= set(ORDER[: ORDER.index(name)])
    assert libraries <= LIBRARIES | ({"pytest"} if name == "pytest_plugin" else set())
    assert "trio" not in libraries or ORDER.index(name) > ORDER.index("config")


def test_only_its_own_file_names_a_revision_or_a_fixture():
    special = {name for name in fixtures.tools.items["tools"] if "_" in name} | {
        "echo",
        "broadcast",
    }
    for owner, names in {"revisions": set(revisions.NAMES), "fixtures": special}.items():
        naming = {
            name
            for name, tree in TREES.items()
            for node in ast.walk(tree)
            if isinstance(node, ast.Constant) and node.value in names
        }
        assert naming == {owner}


def test_a_stdio_start_imports_no_layer_that_it_does_not_use():
    command = [sys.executable, "-X", "importtime", *wire.COMMAND[1:]]
    done = subprocess.run(command, input="", capture_output=True, text=True, env=wire.environment())
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "openchrome_ref.eras" in imported
    assert not imported & {"h11", "wsproto", "asyncio", "openchrome_ref.client"}
