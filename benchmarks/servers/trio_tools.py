"""The tools that our HTTP server has beside the fixtures.

They take `(call, args)`, so that every version of the package can serve them as the baseline.
"""

import attrs
import trio

from openchrome_ref import Call, Toolset

tools = Toolset()


@attrs.frozen
class TextArguments:
    """The text that a tool returns."""

    text: str


async def echo(call: Call, args: TextArguments) -> str:
    """Return the text."""
    return args.text


for name in "repeat", "quote_text", "return_the_message":
    tools.tool(name, read_only=True)(echo)


@tools.tool(read_only=True)
async def echo_after_await(call: Call, args: TextArguments) -> str:
    """Yield to the event loop, and return the text."""
    await trio.sleep(0)
    return args.text
