"""The official Python client uses an ordinary asyncio server, in each way of serving it."""

import json
import sys

import hosting
import httpx2
import mcp
import pytest
import wire
from conftest import TOKEN
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from programs import SUPPORT

COMMAND = [sys.executable, str(SUPPORT / "tickets.py")]


def reach(place, servers, web, tracker):
    if place == "stdio":
        variables = {"TRACKER_URL": tracker}
        return mcp.StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=variables)
    if place == "HTTP":
        variables = {"TRACKER_URL": tracker, "OPENCHROME_AUTH_TOKEN": TOKEN}
        url = servers.spawn("--http", "0", command=COMMAND, **variables).url
    else:
        variables = {"TRACKER_URL": tracker, "HOSTED_TOKEN": TOKEN}
        host = hosting.host(servers, "uvicorn", "asgi_hosts:mounted", **variables)
        url = f"{host.origin}/tickets/mcp"
    return streamable_http_client(url, http_client=web)


@pytest.mark.parametrize("place", ["stdio", "HTTP", "FastAPI"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_ticket_server(servers, daemon, place, mode):
    reports, decisions = [], [True, False]

    async def on_progress(done, total, message):
        reports.append((done, total))

    async def on_elicitation(context, params):
        assert params.message == "Delete 1?"
        return ElicitResult(action="accept", content={"value": decisions.pop()})

    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx2.AsyncClient(headers=headers, timeout=wire.PATIENCE) as web:
        server = reach(place, servers, web, daemon.url.replace("/mcp", "/health"))
        async with mcp.Client(server, mode=mode, elicitation_callback=on_elicitation) as client:

            async def output(name, **arguments):
                result = await client.call_tool(name, arguments, progress_callback=on_progress)
                return result.structured_content or (result.is_error, result.content[0].text)

            assert (client.server_info.name, client.server_info.version) == ("tickets", "2.3.0")
            assert client.instructions == "Tracks tickets."
            assert len((await client.list_tools()).tools) == 5
            assert await output("estimate", hours=16, people=4) == {"result": 0.5}
            assert (await output("estimate", hours=0))[0]

            ticket = {"title": "Leak", "project": "OPS", "priority": "high", "tags": ["a"]}
            row = {"id": 1, "title": "Leak", "priority": "high"}
            assert await output("create", ticket=ticket | {"due": "2030-01-01T10:00:00Z"}) == row
            is_error, message = await output("create", ticket=ticket | {"project": "ops"})
            assert is_error and "project" in message
            assert await output("search", text="ea") == {"result": [row]}
            contents = (await client.read_resource("ticket://1")).contents
            assert json.loads(contents[0].text) == {"id": 1, "title": "Leak"}
            prompt = await client.get_prompt("triage", {"project": "OPS", "limit": "2"})
            assert prompt.messages[0].content.text == "Triage the 2 oldest tickets of OPS."

            assert await output("sync", pages=2) == (False, "2 pages")
            assert await output("delete", id=1) == (True, "Kept")
            assert await output("delete", id=1) == (False, "Deleted")
            assert await output("search") == {"result": []}
    assert sorted(reports) == [(1, 2), (2, 2)]
