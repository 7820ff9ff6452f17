"""Every supported type, against the `jsonschema` package, with seeded values."""

import base64
import json
import random
import uuid

import jsonschema
import pytest
from conftest import Servers
from typed_tools import TYPES
from wire import LEGACY, text_of

WORDS = ["", "a", "M", " m", "1", "1.0", "true", "null", "[1]", "é\n", "{}"]
SCALARS = [*WORDS, 0, 1, 2, 3, 6, -7, 2**70, 0.1, 2.5, True, False, None]
# Each is spelled as a result spells it, so that it can be compared with what comes back.
FORMATTED = {
    "date-time": ["2030-01-31T09:30:00+02:00", "1999-12-31T23:59:59.000001-08:00"],
    "date": ["2030-01-31", "0001-01-01"],
    "time": ["09:30:00+02:00", "23:59:59.250000"],
    "duration": ["PT0S", "P3D", "PT1H5S", "P1DT2H30M", "-PT0.5S", "PT10.25S", "PT10M"],
    "uuid": [str(uuid.UUID(int=number**30)) for number in (7, 11)],
}


@pytest.fixture(scope="module")
def client(_trace):
    servers = Servers()
    yield servers.stdio("--toolset", "typed_tools:tools", "--page-size", "999", revision=LEGACY)
    servers.stop()


@pytest.fixture(scope="module")
def listed(client):
    return client.tools()


def generate(rng, schema, root, depth=0):
    """A value that probably fits the schema."""
    if "$ref" in schema:
        return generate(rng, root["$defs"][schema["$ref"].split("/")[-1]], root, depth)
    if "anyOf" in schema:
        members = schema["anyOf"]
        return generate(rng, rng.choice(members) if depth < 5 else members[-1], root, depth)
    if "enum" in schema:
        return rng.choice(schema["enum"])
    kind = schema.get("type")
    kind = rng.choice(kind) if isinstance(kind, list) else kind
    count = rng.randrange(4) if depth < 5 else 0

    def inner(schema):
        return generate(rng, schema, root, depth + 1)

    if kind == "array":
        return [inner(each) for each in schema.get("prefixItems", [schema["items"]] * count)]
    if kind == "object" and "properties" in schema:
        fields = schema["properties"].items()
        return {k: inner(v) for k, v in fields if k in schema.get("required", ()) or count % 2}
    if kind == "object":
        keys = schema.get("propertyNames", {}).get("enum", ["0", "-3", "12"])
        return {key: inner(schema["additionalProperties"]) for key in keys[:count]}
    if kind == "string" and "format" in schema:
        return rng.choice(FORMATTED[schema["format"]])
    if kind == "string" and "contentEncoding" in schema:
        return base64.b64encode(rng.randbytes(count)).decode()
    if kind == "string" and "pattern" in schema:
        return rng.choice(["1.10", "-0.1234567890123456789012345678901234567890", "7"])
    fits = jsonschema.Draft202012Validator({"type": kind} if kind else {}).is_valid
    return rng.choice([value for value in SCALARS if fits(value)])


def assert_unchanged(sent, received, name):
    """What was sent is there. Defaults may have been added, and a set has no order."""
    if isinstance(sent, dict):
        for key, value in sent.items():
            assert_unchanged(value, received[key], "set" if key == "tags" else name)
    elif isinstance(sent, list):
        assert len(sent) == len(received)
        for pair in zip(
            sorted(sent) if "set" in name else sent,
            sorted(received) if "set" in name else received,
            strict=True,
        ):
            assert_unchanged(*pair, name)
    elif name in ("decimal", "mapping"):  # A Decimal comes back as a string.
        assert received == str(sent)
    else:
        assert (type(received), received) == (type(sent), sent)


@pytest.mark.parametrize("name", TYPES)
def test_what_the_schema_accepts_arrives_unchanged_and_results_fit(client, listed, name):
    rng, schema, accepted = random.Random(name), listed[name]["inputSchema"], 0
    validator = jsonschema.Draft202012Validator(schema)
    while accepted < 12:
        arguments = generate(rng, schema, schema)
        if not validator.is_valid(arguments):
            continue
        accepted += 1
        results = {tool: client.call(tool, **arguments) for tool in (name, f"bare_{name}")}
        for tool, result in results.items():
            assert not result.get("isError"), (arguments, result)
            if output_schema := listed[tool].get("outputSchema"):
                jsonschema.Draft202012Validator(output_schema).validate(result["structuredContent"])
        assert_unchanged(arguments["value"], results[name]["structuredContent"]["first"], name)


@pytest.mark.parametrize("name", TYPES)
def test_any_other_value_is_refused_or_repaired_to_one_that_fits(client, listed, name):
    rng, schema = random.Random(name), listed[name]["inputSchema"]
    fits = jsonschema.Draft202012Validator(schema).is_valid
    for other in rng.sample(sorted(TYPES), 12):
        source = listed[other]["inputSchema"]
        result = client.call(name, **generate(rng, source, source))
        if result.get("isError"):
            assert "value" in text_of(result) and "Error: " not in text_of(result)[1:]
        else:
            assert fits({"value": result["structuredContent"]["first"]})


def subschemas(schema):
    yield schema
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            yield from subschemas(schema[keyword])
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for each in named + schema.get("anyOf", []) + schema.get("prefixItems", []):
        yield from subschemas(each)


@pytest.mark.parametrize("name", TYPES)
def test_schemas_suit_strict_hosts(listed, name):
    tool = listed[f"bare_{name}"]
    assert ("outputSchema" in tool) is (name not in ("str", "any"))
    for root in (tool["inputSchema"], tool.get("outputSchema", tool["inputSchema"])):
        jsonschema.Draft202012Validator.check_schema(root)
        assert root["type"] == "object" and not root.keys() & {"oneOf", "anyOf", "allOf", "$ref"}
        for schema in subschemas(root):
            assert "type" in schema or name == "any"
            assert "array" not in schema.get("type", ()) or "items" in schema
        assert ("$defs" in root) is name.startswith("recursive")


@pytest.mark.parametrize(
    ("name", "sent", "shown"),
    [
        ("int", 3.0, "3"),
        ("enum", "M", "<Unit.months: 'M'>"),
        ("enum", " M ", "<Unit.months: 'M'>"),
        ("int_enum", "2", "<Level.high: 2>"),
        (
            "datetime",
            "2030-01-31t09:30:00z",
            "datetime.datetime(2030, 1, 31, 9, 30, tzinfo=datetime.timezone.utc)",
        ),
        ("datetime", "2030-01-31", "datetime.datetime(2030, 1, 31, 0, 0)"),
        ("timedelta", "P1WT90M", "datetime.timedelta(days=7, seconds=5400)"),
        ("decimal", 0.1, "Decimal('0.1')"),
        ("bytes", "aGk=\r\n", "b'hi'"),
        ("path", "a/b", "PosixPath('a/b')"),
        ("set", '["a"]', "{'a'}"),
        ("frozenset", ["m"], "frozenset({<Unit.minutes: 'm'>})"),
        ("tuple", ["1", 2, "2030-01-31"], "(1, '2', datetime.date(2030, 1, 31))"),
        ("named_tuple", ["a", "2030-01-31"], "Pair(name='a', day=datetime.date(2030, 1, 31))"),
        ("int_keys", {"1": "a"}, "{1: 'a'}"),
        ("union", "1", "'1'"),
        ("union_of_strings", "2030-01-31", "datetime.date(2030, 1, 31)"),
        ("union_of_classes", {"x": "1", "_tag": None}, "Point(x=1, _tag='none')"),
        (
            "typed_dict",
            {"title": "a", "seen": "2030-01-31"},
            "{'title': 'a', 'seen': datetime.date(2030, 1, 31)}",
        ),
        (
            "recursive",
            {"label": "a", "twigs": [{"label": "b", "twigs": []}]},
            "Tree(label='a', twigs=[Tree(label='b', twigs=[])])",
        ),
        (
            "recursive_model",
            '{"day": "2030-01-31", "replies": []}',
            "Thread(day=datetime.date(2030, 1, 31), replies=[])",
        ),
    ],
)
def test_the_function_gets_its_own_type(client, name, sent, shown):
    assert client.text(f"repr_{name}", value=sent) == shown


@pytest.mark.parametrize(
    ("name", "sent", "message"),
    [
        ("mixed_literal", 0, "expected one of 1, 1, true, null, got 0"),
        ("date", "2030-02-30", "'value' must be in the format date, such as"),
        ("timedelta", "P1M", "'value' must match"),
        ("timedelta", f"P{10**12}D", "Invalid argument 'value'"),
        ("decimal", "NaN", "'value' must match"),
        ("bytes", "a?", "Invalid argument 'value': expected Base64"),
        ("set", ["a", "a"], "'value' must have no repeats"),
        ("tuple", [1, "a"], "'value' must have at least 3 items"),
        ("int_keys", {"01": "a"}, "'value.01' must match"),
        ("union_of_classes", {"x": 10}, "'value.x' must be at most 9"),
        ("union_of_classes", 1, "Invalid argument 'value': expected object, got 1"),
        ("recursive_union", {"op": "*", "left": 1}, "'value.op': expected one of + or one of -"),
        ("model", {"title": ""}, "'value.title' must have at least 1 characters"),
    ],
)
def test_a_refusal_names_the_argument_and_the_cause(client, name, sent, message):
    result = client.call(name, value=sent)
    assert result["isError"] and message in text_of(result)


@pytest.mark.parametrize("innermost", [1, "no number"])
def test_a_deep_union_of_recursive_classes_does_not_take_exponential_time(client, innermost):
    value = innermost
    for _ in range(100):
        value = {"left": value, "op": "-"}
    result = client.call("bare_recursive_union", value=value)
    assert result.get("isError") if innermost != 1 else json.loads(text_of(result)) == value
