"""The DevTools connection, against a scripted peer."""

import json

import pytest
import trio
import trio.testing

from openchrome_ref.browser.cdp import MAX_QUEUED, CdpError, Connection, PipeLink


@pytest.fixture
def ends(nursery):
    ours, theirs = trio.testing.lockstep_stream_pair()
    connection = Connection(PipeLink(ours))
    nursery.start_soon(connection.run)
    return connection, theirs


async def test_replies_find_their_callers_however_the_bytes_arrive(ends):
    connection, chrome = ends
    results, events = {}, []
    tab = connection.channel("s")
    tab.listener = lambda _, method, params: events.append((method, params))

    async def ask(channel, name):
        results[name] = await channel.send(name)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, connection.root, "é")
        nursery.start_soon(ask, tab, "語")
        link, commands = PipeLink(chrome), []
        while len(commands) < 2:
            commands += map(json.loads, await link.receive())
        messages = [{"sessionId": "s", "method": "E", "params": {}}] + [
            {"id": c["id"], "sessionId": c.get("sessionId"), "result": {"of": c["method"]}}
            for c in reversed(commands)
        ]
        for byte in "".join(json.dumps(m, ensure_ascii=False) + "\0" for m in messages).encode():
            await chrome.send_all(bytes([byte]))
    assert results == {"é": {"of": "é"}, "語": {"of": "語"}}
    assert events == [("E", {})]


async def test_a_cancelled_command_still_goes_out_whole(ends, autojump_clock):
    connection, chrome = ends
    with trio.move_on_after(1):
        await connection.root.send("Big", text="x" * 10_000)
    [message] = await PipeLink(chrome).receive()
    assert len(json.loads(message)["params"]["text"]) == 10_000
    assert not connection.root.replies


@pytest.mark.parametrize("end", ["detached", "closed", "deaf"])
async def test_an_end_fails_what_waits_and_what_follows(ends, nursery, end):
    connection, chrome = ends
    tab = connection.channel("s")
    if end == "detached":
        event = b'{"method":"Target.detachedFromTarget","params":{"sessionId":"s"}}\0'
        nursery.start_soon(chrome.send_all, event)
    elif end == "closed":
        nursery.start_soon(chrome.aclose)
    else:
        for _ in range(MAX_QUEUED):
            tab.post("Ignored")
    for _ in range(2):
        with pytest.raises(CdpError, match="gone"):
            await tab.send("Anything")
