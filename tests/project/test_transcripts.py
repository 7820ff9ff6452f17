import pytest
import replay
import wire
from programs import TESTS

COMMAND = [*wire.COMMAND, "--toolset", "fixtures", "--strict"]


@pytest.mark.parametrize(
    "path", sorted(TESTS.glob("transcripts/*.txt")), ids=lambda path: path.stem
)
def test_transcript(path):
    assert f"\n# MCP {path.stem[:10]}, " in path.read_text(), "cite the section"
    assert replay.replay(path, COMMAND) is None


@pytest.mark.parametrize("expected", ['< {"id": 2}', '< {"result": "-"}', '< {"id": true}', ""])
def test_a_wrong_or_extra_reply_fails(tmp_path, expected):
    (tmp_path / "t").write_text('> {"jsonrpc": "2.0", "id": 1, "method": "ping"}\n' + expected)
    assert '"result":{}' in replay.replay(tmp_path / "t", COMMAND)
