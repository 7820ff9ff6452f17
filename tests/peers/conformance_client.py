"""What the conformance suite runs for its client scenarios: the `client` package."""

import json
import os
import sys

import trio

from openchrome_ref.client.connector import Connector
from openchrome_ref.client.routing import Caller
from openchrome_ref.client.target import Upstream, UpstreamOptions

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


class User(Caller):
    """Accepts each form as its defaults fill it in, which is a host's part."""

    may_be_asked = True

    async def answer(self, request):
        fields = request.params["requestedSchema"]["properties"]
        content = {name: field["default"] for name, field in fields.items()}
        return {"action": "accept", "content": content}


async def exercise(connection):

    async def request(method, /, **params):
        return await connection.request(method, params, connection.owner)

    tools = (await request("tools/list"))["tools"]
    calls = [{"name": tool["name"], "arguments": {"a": 2, "b": 3}} for tool in tools]
    if SCENARIO == "json-schema-ref-no-deref":
        calls = []
    elif SCENARIO == "json-schema-2020-12-preservation":
        (schema,) = (t["inputSchema"] for t in tools if t["name"] == "json_schema_2020_12_tool")
        calls = [{"name": "json_schema_echo", "arguments": {"schema": schema}}]
    for call in CONTEXT.get("toolCalls", calls):
        result = await request("tools/call", **call)
        if result.get("resultType") == "input_required":
            accepted = {"action": "accept", "content": {"confirmed": True}}
            state = {name: result[name] for name in ["requestState"] if name in result}
            answers = dict.fromkeys(result["inputRequests"], accepted)
            await request("tools/call", **call, **state, inputResponses=answers)
    if SCENARIO == "http-standard-headers":
        for resource in (await request("resources/list"))["resources"]:
            await request("resources/read", uri=resource["uri"])
        for prompt in (await request("prompts/list"))["prompts"]:
            await request("prompts/get", name=prompt["name"])


async def main():
    user = User({"elicitation": {}, "sampling": {}, "roots": {}})
    async with trio.open_nursery() as nursery:
        connector = Connector(Upstream.parse(sys.argv[-1], (), UpstreamOptions()), nursery, user)
        await exercise(await connector.connect())
        connector.close()


trio.run(main)
