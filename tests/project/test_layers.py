"""A start imports only what it uses."""

import subprocess
import sys

import wire


def test_a_stdio_start_imports_no_layer_that_it_does_not_use():
    command = [sys.executable, "-X", "importtime", *wire.COMMAND[1:]]
    done = subprocess.run(command, input="", capture_output=True, text=True, env=wire.environment())
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "openchrome_ref.dispatch" in imported
    assert not imported & {"h11", "wsproto", "asyncio", "openchrome_ref.client"}
