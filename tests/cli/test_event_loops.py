"""The command line starts an asyncio loop if a toolset needs one, and otherwise only trio."""

import signal
import sys

import pytest
import wire
from wire import MODERN

TOOLS = """
import os, sys, {library}
from {package} import Toolset, run

print("imported with", os.environ.get("OPENCHROME_AUTH_TOKEN"), flush=__name__ != "__main__")
tools = Toolset()

@tools.tool()
async def finish_when(call) -> str:
    await call.progress(1)
    while not os.path.exists("go"):
        await {library}.sleep(0.01)
    return str("asyncio" in sys.modules)

if __name__ == "__main__":
    run(tools)
"""
PACKAGES = {"trio": "openchrome_ref", "asyncio": "openchrome_ref.asyncio"}


@pytest.mark.parametrize("library", PACKAGES)
@pytest.mark.parametrize(
    ("command", "number"),
    [
        ([*wire.COMMAND, "--toolset", "mine:tools"], signal.SIGTERM),
        ([sys.executable, "mine.py"], signal.SIGINT),
    ],
    ids=["toolset", "run"],
)
def test_a_signal_drains_on_either_loop(servers, tmp_path, library, command, number):
    (tmp_path / "mine.py").write_text(TOOLS.format(library=library, package=PACKAGES[library]))
    process = servers.spawn(
        command=command, cwd=tmp_path, OPENCHROME_AUTH_TOKEN="a-secret", PYTHONUNBUFFERED=""
    )
    client = wire.Stdio(process, MODERN)
    client.send(client.message("tools/call", name="finish_when", _meta={"progressToken": 1}))
    assert next(client)["method"] == "notifications/progress"
    process.popen.send_signal(number)
    process.logged("shutting down")
    (tmp_path / "go").touch()
    assert wire.text_of(next(client)["result"]) == str(library == "asyncio")
    assert process.wait() == 0
    assert process.log[0] == f"imported with {None if '--toolset' in command else 'a-secret'}"
