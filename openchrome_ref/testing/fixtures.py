"""`--toolset fixtures`: tools for benchmarks, for other people's tests, and for conformance runs.

They use the public API alone, and no other layer knows their names.
"""

import base64
import io
import json
import wave
from typing import Any, Literal

import attrs
import trio

from ..declarations.schema import param
from ..handler import Call, ToolError
from ..input_requests import elicit, roots, sample
from ..jsonrpc import Json, RpcError
from ..toolset import Toolset, audio, image, text

tools = Toolset()

_PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
_STRING = {"type": "string"}
_WATCHED = "test://watched-resource"


@attrs.define
class Text:
    text: str = param("The text to return")


@tools.tool(read_only=True)
async def echo(call: Call, args: Text) -> str:
    """Return the text."""
    return args.text


@attrs.frozen
class Count:
    count: int = param("How many notifications", default=1, minimum=0, maximum=1_000_000)


@tools.tool()
async def broadcast(call: Call, args: Count) -> str:
    """Send notifications/tools/list_changed to every listener."""
    for sent in range(args.count):
        if sent and not sent % 500:
            await trio.sleep(0.005)  # A pace at which a listener can keep up.
        tools.changed()
    return f"Sent {args.count}"


@attrs.frozen
class Seconds:
    seconds: float = param("How long", minimum=0, maximum=86400)


@tools.tool(read_only=True)
async def sleep(call: Call, args: Seconds) -> str:
    """Wait, and report progress: every tenth of the time, and at least once a second."""
    steps = max(10, round(args.seconds)) if args.seconds else 1
    began = trio.current_time()
    for step in range(1, steps + 1):
        await (
            trio.sleep_until(began + args.seconds * step / steps) if args.seconds else trio.sleep(0)
        )
        await call.progress(step, steps)
    return f"Slept {args.seconds:g} s"


@attrs.frozen
class Terms:
    a: float
    b: float


@attrs.frozen
class Sum:
    sum: float


@tools.tool(read_only=True, title="Add two numbers", icons=[{"src": "https://example.com/add.png"}])
async def add(call: Call, args: Terms) -> Sum:
    """Return the sum as structured output."""
    return Sum(args.a + args.b)


@tools.tool(read_only=True)
async def link(call: Call) -> list[Json]:
    """Return a resource link."""
    return [{"type": "resource_link", "uri": "test://static-text", "name": "static_text"}]


@tools.tool()
async def touch(call: Call) -> str:
    """Announce to the caller's tenant that test://watched-resource changed."""
    tools.updated(_WATCHED, tenant=call.principal.tenant)
    return "Touched"


# Tools that misbehave, and hurt only their caller


@tools.tool(read_only=True)
async def drop_stream(call: Call) -> str:
    """End this call's HTTP stream before its result. Only a legacy session can resume it."""
    if call.transport != "http":
        raise ToolError("Only an HTTP call has a stream of its own to drop")
    call.hang_up()
    await trio.sleep(0.05)
    return "The stream was dropped"


@tools.tool(read_only=True)
async def stall(call: Call) -> None:
    """Send nothing until the call is cancelled."""
    await trio.sleep_forever()


@tools.tool(read_only=True)
async def expire_session(call: Call) -> str:
    """End the caller's session, so that its next request is refused."""
    end_session = getattr(call.owner, "end", None)  # Of all owners, only a session can be ended.
    if not end_session:
        raise ToolError("This call has no session")
    end_session()
    return "The session has expired"


@attrs.frozen
class Size:
    bytes: int = param("The length of the text", default=16 << 20, minimum=0, maximum=64 << 20)


@tools.tool(read_only=True)
async def huge_result(call: Call, args: Size) -> str:
    """Return a very long text."""
    return "x" * args.bytes


@attrs.frozen
class Failure:
    code: int = param("The JSON-RPC error code")
    message: str = "Failed on request"
    data: Json | None = None


@tools.tool(read_only=True)
async def fail(call: Call, args: Failure) -> None:
    """Answer with a JSON-RPC error."""
    raise RpcError(args.code, args.message, args.data)


# What the official conformance suite expects: content


def _embedded(uri: str, mime_type: str, body: str) -> Json:
    return {"type": "resource", "resource": {"uri": uri, "mimeType": mime_type, "text": body}}


def _silence() -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    return file.getvalue()


def _constant(value: Any) -> Any:
    async def give(call: Call) -> Any:
        return value

    return give


for _name, _content in {
    "test_simple_text": "This is a simple text response for testing.",
    "test_image_content": [image(_PIXEL, "image/png")],
    "test_audio_content": [audio(_silence(), "audio/wav")],
    "test_embedded_resource": [
        _embedded("test://embedded-resource", "text/plain", "This is an embedded resource content.")
    ],
    "test_multiple_content_types": [
        text("Multiple content types test:"),
        image(_PIXEL, "image/png"),
        _embedded(
            "test://mixed-content-resource", "application/json", '{"test":"data","value":123}'
        ),
    ],
}.items():
    tools.tool(_name, read_only=True, description="Return fixed content.")(_constant(_content))


@tools.tool(read_only=True)
async def test_error_handling(call: Call) -> None:
    """Return an error result."""
    raise ToolError("This tool intentionally returns an error for testing")


@tools.tool("test_logging_tool", read_only=True)
@tools.tool(read_only=True)
async def test_tool_with_logging(call: Call) -> str:
    """Log three messages."""
    for message in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await call.log("info", message)
        await trio.sleep(0.05)
    return "Logged"


@tools.tool(read_only=True)
async def test_tool_with_progress(call: Call) -> str:
    """Report progress three times."""
    for done in (0, 50, 100):
        await call.progress(done, 100, f"{done}%")
        await trio.sleep(0.05)
    return "Done"


tools.tool("test_reconnection", read_only=True)(drop_stream)


@attrs.frozen
class Routed:
    region: str = param("Mirrored in Mcp-Param-Region", header="Region")
    priority: int | None = param("Mirrored in Mcp-Param-Priority", default=None, header="Priority")


@tools.tool(read_only=True)
async def test_custom_headers(call: Call, args: Routed) -> str:
    """Return the region, which HTTP clients must also send as a header."""
    return args.region


@attrs.frozen
class Contact:
    name: str | None = None
    address: Json | None = None
    contactMethod: Literal["phone", "email"] = "email"
    phone: str | None = None
    email: str | None = None


@tools.tool(
    read_only=True,
    input_schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {
                "$anchor": "addressDef",
                "type": "object",
                "properties": {"street": _STRING, "city": _STRING},
            }
        },
        "properties": {
            "name": _STRING,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": _STRING,
            "email": _STRING,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)
async def json_schema_2020_12_tool(call: Call, args: Contact) -> str:
    """Return how to reach a contact. Its schema is its own, with JSON Schema 2020-12 features."""
    if (reach := getattr(args, args.contactMethod)) is None:
        raise ToolError(f"Error: Missing required argument(s): {args.contactMethod}")
    return str(reach)


@tools.tool()
async def test_trigger_tool_change(call: Call) -> str:
    """Add the tool `toggled`, or remove it."""
    if "toggled" in tools.items["tools"]:
        tools.remove("toggled")
        return "Removed"
    tools.tool("toggled", read_only=True)(echo)
    return "Added"


@tools.tool()
async def test_trigger_prompt_change(call: Call) -> str:
    """Announce that the list of prompts changed."""
    tools.changed("prompts")
    return "Announced"


# Questions

_NAME = elicit("What is your name?", {"name": _STRING})
_CONFIRM = elicit("Please confirm", {"ok": {"type": "boolean"}})
_CAPITAL = sample("What is the capital of France?", 100)
_OPTIONS = ["option1", "option2", "option3"]


def _titled(noun: str) -> list[Json]:
    ranks = enumerate(("First", "Second", "Third"), 1)
    return [{"const": f"value{number}", "title": f"{rank} {noun}"} for number, rank in ranks]


def _asks(prefix: str, **questions: Json) -> Any:
    async def ask(call: Call) -> str:
        return f"{prefix}: {json.dumps(await call.ask(**questions))}"

    return ask


_DEFAULTS = {
    "name": _STRING | {"default": "John Doe"},
    "age": {"type": "integer", "default": 30},
    "score": {"type": "number", "default": 95.5},
    "status": {"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    "verified": {"type": "boolean", "default": True},
}
_ENUMS = {
    "untitledSingle": {"type": "string", "enum": _OPTIONS},
    "titledSingle": {"type": "string", "oneOf": _titled("Option")},
    "legacyEnum": {
        "type": "string",
        "enum": ["opt1", "opt2", "opt3"],
        "enumNames": ["Option One", "Option Two", "Option Three"],
    },
    "untitledMulti": {"type": "array", "items": {"type": "string", "enum": _OPTIONS}},
    "titledMulti": {"type": "array", "items": {"anyOf": _titled("Choice")}},
}
for _name, _function in {
    "test_elicitation_sep1034_defaults": _asks(
        "Elicitation completed", form=elicit("Check these", _DEFAULTS, [])
    ),
    "test_elicitation_sep1330_enums": _asks(
        "Elicitation completed", form=elicit("Choose", _ENUMS, [])
    ),
    "test_missing_capability": _asks("Answers", capital_question=_CAPITAL),
    "test_streaming_elicitation": _asks("Answers", user_name=_NAME),
    "test_input_required_result_sampling": _asks("Answers", capital_question=_CAPITAL),
    "test_input_required_result_list_roots": _asks("Answers", client_roots=roots()),
    "test_input_required_result_request_state": _asks("state-ok", confirm=_CONFIRM),
    "test_input_required_result_tampered_state": _asks("state-ok", confirm=_CONFIRM),
    "test_input_required_result_multiple_inputs": _asks(
        "Answers", user_name=_NAME, greeting=sample("Generate a greeting", 50), client_roots=roots()
    ),
}.items():
    tools.tool(_name, read_only=True, description="Ask, and return the answers.")(_function)


@attrs.frozen
class Prompt:
    prompt: str


@tools.tool(read_only=True)
async def test_sampling(call: Call, args: Prompt) -> str:
    """Put a prompt to the client's model."""
    content = (await call.ask(model=sample(args.prompt, 100)))["model"]["content"]
    return f"LLM response: {content.get('text') if isinstance(content, dict) else content}"


@attrs.frozen
class Message:
    message: str


@tools.tool(read_only=True)
async def test_elicitation(call: Call, args: Message) -> str:
    """Ask the user for a name and an email address."""
    answers = await call.ask(user=elicit(args.message, {"username": _STRING, "email": _STRING}))
    return f"User response: {json.dumps(answers['user'])}"


def _filled(answer: Json, field: str) -> Any:
    if answer["action"] != "accept":
        raise ToolError(f"The user chose to {answer['action']}")
    return answer["content"][field]


@tools.tool(read_only=True)
async def test_input_required_result_elicitation(call: Call) -> str:
    """Ask for a name, and greet it."""
    return f"Hello, {_filled((await call.ask(user_name=_NAME))['user_name'], 'name')}!"


@tools.tool(read_only=True)
async def test_input_required_result_multi_round(call: Call) -> str:
    """Ask two questions, one after the other."""
    first = await call.ask(step1=elicit("Step 1: What is your name?", {"name": _STRING}))
    second = await call.ask(
        step2=elicit("Step 2: What is your favorite color?", {"color": _STRING})
    )
    return f"{_filled(first['step1'], 'name')} likes {_filled(second['step2'], 'color')}"


@tools.tool(read_only=True)
async def test_input_required_result_capabilities(call: Call) -> str:
    """Ask whatever the client can be asked."""
    questions = {"user_name": _NAME, "capital_question": _CAPITAL, "client_roots": roots()}
    return json.dumps(await call.ask(**{k: q for k, q in questions.items() if call.can_ask(q)}))


# Tasks


@attrs.frozen
class Name:
    name: str = "World"


@tools.tool(read_only=True)
async def greet(call: Call, args: Name) -> str:
    """Greet at once, never as a task."""
    return f"Hello, {args.name}!"


@attrs.frozen
class Job(Seconds):
    label: str = "job"


@tools.tool(read_only=True)
async def slow_compute(call: Call, args: Job) -> str:
    """Wait, as a task if the client takes tasks."""
    call.detach()
    await trio.sleep(args.seconds)
    return f"Finished {args.label}"


@tools.tool(read_only=True)
async def failing_job(call: Call) -> None:
    """Run only as a task, which ends in an error result."""
    call.detach(required=True)
    await trio.sleep(0.2)
    raise ToolError("The job failed on purpose")


@tools.tool(read_only=True)
async def protocol_error_job(call: Call) -> None:
    """Run as a task that fails with a JSON-RPC error."""
    call.detach()
    await trio.sleep(0.05)
    raise RpcError(-32603, "The job broke on purpose")


@attrs.frozen
class File:
    filename: str = "file.txt"


@tools.tool(read_only=True)
async def confirm_delete(call: Call, args: File) -> str:
    """Ask from within a task. Nothing is deleted."""
    call.detach()
    question = elicit(f"Delete {args.filename}?", {"confirm": {"type": "boolean"}})
    confirmed = _filled((await call.ask(confirm=question))["confirm"], "confirm")
    return f"{'Deleted' if confirmed else 'Kept'} {args.filename}"


@tools.tool(read_only=True)
async def multi_input(call: Call) -> str:
    """Ask two questions at once from within a task."""
    call.detach()
    confirm = elicit("Go on?", {"confirm": {"type": "boolean"}})
    return json.dumps(await call.ask(user_name=_NAME, confirm=confirm))


@tools.tool(read_only=True)
async def test_tool_with_task(call: Call) -> str:
    """Ask first, then go on as a task."""
    greeting = await test_input_required_result_elicitation(call)
    call.detach(required=True)
    return greeting


# Resources and prompts

for _uri, _mime_type, _body in [
    ("test://static-text", "text/plain", "This is the content of the static text resource."),
    ("test://static-binary", "image/png", _PIXEL),
    (_WATCHED, "text/plain", "The tool `touch` announces a change to this resource."),
]:
    _name = _uri.removeprefix("test://").replace("-", "_")
    tools.resource(
        _uri, _name, mime_type=_mime_type, description="Fixed content.", ttl_ms=60_000, public=True
    )(_constant(_body))


@tools.resource("test://template/{id}/data", mime_type="application/json", complete={"id": ["123"]})
async def template(call: Call, id: str) -> str:
    """Data for any id."""
    return json.dumps({"id": id, "templateTest": True, "data": f"Data for ID: {id}"})


for _name, _content in {
    "test_simple_prompt": "This is a simple prompt for testing.",
    "test_prompt_with_image": [image(_PIXEL, "image/png"), text("Please analyze the image above.")],
}.items():
    tools.prompt(_name, description="A fixed prompt.")(_constant(_content))


@attrs.frozen
class TwoArguments:
    arg1: str = param("The first argument")
    arg2: str = param("The second argument")


@tools.prompt(complete={"arg1": ["paris", "park", "party", "test"]})
async def test_prompt_with_arguments(call: Call, args: TwoArguments) -> str:
    """A prompt that repeats its arguments."""
    return f"Prompt with arguments: arg1='{args.arg1}', arg2='{args.arg2}'"


@attrs.frozen
class Embed:
    resourceUri: str = param("The URI to give the embedded resource")


@tools.prompt()
async def test_prompt_with_embedded_resource(call: Call, args: Embed) -> list[Json]:
    """A prompt with an embedded resource."""
    resource = _embedded(args.resourceUri, "text/plain", "Embedded resource content for testing.")
    return [resource, text("Please process the embedded resource above.")]


tools.prompt("test_input_required_result_prompt", description="A prompt that asks first.")(
    _asks(
        "Context", user_context=elicit("What context should the prompt use?", {"context": _STRING})
    )
)
