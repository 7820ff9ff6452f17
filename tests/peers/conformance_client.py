"""What the conformance suite runs for its client scenarios: the public `Client`."""

import json
import os
import sys

import trio

from openchrome_ref import Client

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def accept(params):
    """Accept a form as its defaults fill it in, which is a host's part."""
    fields = params["requestedSchema"]["properties"]
    content = {name: field.get("default", True) for name, field in fields.items()}
    return {"action": "accept", "content": content}


def sample(params):
    return {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "none"}


async def exercise(client):
    tools = await client.list_tools()
    calls = [{"name": tool["name"], "arguments": {"a": 2, "b": 3}} for tool in tools]
    if SCENARIO == "json-schema-ref-no-deref":
        calls = []
    elif SCENARIO == "json-schema-2020-12-preservation":
        (schema,) = (t["inputSchema"] for t in tools if t["name"] == "json_schema_2020_12_tool")
        calls = [{"name": "json_schema_echo", "arguments": {"schema": schema}}]
    for call in CONTEXT.get("toolCalls", calls):
        await client.call_tool(call["name"], call.get("arguments"))
    if SCENARIO == "http-standard-headers":
        for resource in await client.list_resources():
            await client.read_resource(resource["uri"])
        for prompt in await client.list_prompts():
            await client.get_prompt(prompt["name"])


async def main():
    callbacks = {"on_elicit": accept, "on_sample": sample, "on_roots": lambda _: {"roots": []}}
    async with Client(sys.argv[-1], **callbacks) as client:
        await exercise(client)


trio.run(main)
