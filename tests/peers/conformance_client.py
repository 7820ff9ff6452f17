"""What the conformance suite runs for its client scenarios: the public `Client`."""

import json
import os
import sys
import urllib.request

import trio

from openchrome_ref import Client, OAuth, RpcError

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def accept(params):
    """Accept a form as its defaults fill it in, which is a host's part."""
    fields = params["requestedSchema"]["properties"]
    content = {name: field.get("default", True) for name, field in fields.items()}
    return {"action": "accept", "content": content}


def sample(params):
    return {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "none"}


def visit(url):
    """Stand in for the browser. The suite's authorization endpoint redirects at once."""
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()


def oauth():
    return OAuth(
        client_id=CONTEXT.get("client_id"),
        client_secret=CONTEXT.get("client_secret"),
        client_credentials=SCENARIO == "auth/client-credentials-basic",
        client_metadata_url="https://conformance-test.local/client-metadata.json",
        token_file=None,
        open_url=visit,
    )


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
    async with Client(sys.argv[-1], auth=oauth(), **callbacks) as client:
        await exercise(client)


try:
    trio.run(main)
except RpcError as error:  # Some scenarios expect the client to refuse.
    sys.exit(str(error))
