"""A toolset that fails with a secret in every place, and that records who was released."""

import trio

from openchrome_ref import Call, Toolset

tools = Toolset()
events = []
SECRET = "the-databases-secret"


def fail():
    raise ConnectionError(SECRET)


@tools.tool()
async def failing_tool(call: Call) -> str:
    fail()


@tools.tool()
async def failing_task(call: Call) -> str:
    call.detach()
    await trio.sleep(0)
    fail()


@tools.resource("failing://resource")
async def failing_resource(call: Call) -> str:
    fail()


@tools.prompt()
async def failing_prompt(call: Call) -> str:
    fail()


@tools.on_tenant_release
def note_release(tenant):
    events.append(tenant)


@tools.tool()
async def released_tenants(call: Call) -> str:
    return " ".join(events)
