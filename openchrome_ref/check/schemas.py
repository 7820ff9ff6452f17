"""A tool's JSON Schemas: whether one is valid, whether a value fits it, and a value that does."""

import contextlib
import functools
import json
import re
import signal
from collections.abc import Iterator
from typing import Any

import jsonschema  # type: ignore[import-untyped]
import referencing
import referencing.exceptions

from ..jsonrpc import Json
from ..revisions import Revision
from .conversation import objects, part
from .findings import excerpt
from .links.round_trip import Unchecked
from .notation import is_integer, is_number

_CPU_TIME = 2  # Seconds for one validation. A schema's patterns and references may never end.
_MOST_NODES = 200  # In a value that is made from a schema.
_LONGEST = 1000  # Characters in a string of such a value.
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAME_SCHEMAS = ("properties", "$defs", "definitions")
_EXAMPLE = re.compile(r"""e\.g\.,? ['"`]([^'"`]{1,80})['"`]""")  # In a description.
_URL = "https://example.invalid/"  # No server can fetch it.
_FORMATS = {
    "date": "2025-01-01",
    "date-time": "2025-01-01T00:00:00Z",
    "time": "00:00:00Z",
    "email": "check@example.invalid",
    "uri": _URL,
    "url": _URL,
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def _validators(schema: Json, revision: Revision) -> list[Any]:
    """Return the dialects that a schema may be in. The older revisions name no default."""
    if type(schema.get("$schema")) is str:
        with contextlib.suppress(ValueError):
            if declared := jsonschema.validators.validator_for(schema, default=None):
                return [declared]
    older = [] if revision.default_dialect else [jsonschema.Draft7Validator]
    return [jsonschema.Draft202012Validator, *older]


@contextlib.contextmanager
def _bounded() -> Iterator[None]:
    """Raise Unchecked for a schema that the validator cannot finish with."""

    def give_up(*arguments: object) -> None:
        raise Unchecked("its schema takes too long to apply")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_TIME)
    try:
        yield
    except (Unchecked, jsonschema.SchemaError):
        raise
    except Exception as error:  # Such as a remote `$ref`, or a pattern that Python cannot read.
        raise Unchecked(f"its schema cannot be applied ({excerpt(str(error), 80)})") from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _describe(error: Any) -> str:
    return f"at {error.json_path}, {excerpt(error.message, 200)}"


@functools.lru_cache(4096)
def _flaw_in(text: str, validator: Any) -> str | None:
    try:
        with _bounded():  # A pattern is not checked, as Python's syntax is not JSON Schema's.
            validator.check_schema(json.loads(text), format_checker=None)
    except jsonschema.SchemaError as error:
        return _describe(error)
    return None


def flaw_in(schema: Json, revision: Revision) -> str | None:
    """Return why a schema is not valid, if it is not."""
    first, *others = _validators(schema, revision)
    text = json.dumps(schema)
    flaw = _flaw_in(text, first)
    return flaw if flaw and all(_flaw_in(text, other) for other in others) else None


def misfit_of(value: Any, schema: Json, revision: Revision) -> str | None:
    """Return why a value does not fit a schema, if it does not. No `$ref` is ever fetched."""
    for validator in _validators(schema, revision):
        if not _flaw_in(json.dumps(schema), validator):
            with _bounded():
                errors = validator(schema, registry=referencing.Registry()).iter_errors(value)
                error = jsonschema.exceptions.best_match(errors)
            return _describe(error) if error else None
    raise Unchecked("its schema is not valid")


def subschemas(schema: Any, path: str = "") -> Iterator[tuple[str, Json]]:
    """Yield a schema and those within it, each after its path."""
    if type(schema) is not dict:
        return
    yield path, schema
    for keyword in _NAME_SCHEMAS:
        for name, child in part(schema, keyword).items():
            yield from subschemas(child, f"{path}/{keyword}/{name}")
    for keyword in _HOLD_SCHEMAS:
        for child in objects(schema.get(keyword)) or objects([schema.get(keyword)]):
            yield from subschemas(child, f"{path}/{keyword}")


def resolve(root: Json, reference: str) -> Any:
    """Return what a reference such as `#/$defs/Name` points to, or None."""
    resource = referencing.Specification.OPAQUE.create_resource(root)
    resolver = referencing.Registry().with_resource("", resource).resolver()
    try:
        return resolver.lookup(reference).contents
    except (referencing.exceptions.Unresolvable, ValueError, TypeError):
        return None


class ExampleMaker:
    """Makes a small value from a valid schema. A validator must still confirm that it fits."""

    def __init__(self, root: Json) -> None:
        self._root, self._nodes = root, 0

    def make(self, schema: Any, name: str = "") -> Any:
        self._nodes += 1
        if self._nodes > _MOST_NODES or type(schema) is not dict:
            return "check"
        if "const" in schema:
            return schema["const"]
        for keyword in ("examples", "enum"):
            if type(values := schema.get(keyword)) is list and values and schema is not self._root:
                return values[0]
        if schema.get("default") is not None and schema is not self._root:
            return schema["default"]
        if type(reference := schema.get("$ref")) is str:
            return self.make(resolve(self._root, reference), name)
        for keyword in ("anyOf", "oneOf", "allOf"):
            if (members := objects(schema.get(keyword))) and "properties" not in schema:
                return self.make(members[0], name)
        return self._of_type(schema, name)

    def _of_type(self, schema: Json, name: str) -> Any:
        kind = schema.get("type", "object" if "properties" in schema else "string")
        match kind[0] if type(kind) is list and kind else kind:
            case "object":
                required, fields = schema.get("required"), part(schema, "properties")
                names = required if type(required) is list else []
                return {key: self.make(fields.get(key), key) for key in map(str, names)}
            case "array":
                count = min(_count(schema, "minItems", 1), _count(schema, "maxItems", _MOST_NODES))
                return [self.make(schema.get("items")) for _ in range(min(count, _MOST_NODES))]
            case "integer" | "number":
                return _number_for(schema)
            case "boolean":
                return False
            case "null":
                return None
        if example := _EXAMPLE.search(str(schema.get("description"))):
            return example[1]
        text = _FORMATS.get(str(schema.get("format")), text_for(name, "check"))
        shortest = min(_count(schema, "minLength", 0), _LONGEST)
        return text.ljust(shortest, "k")[: _count(schema, "maxLength", _LONGEST)]


def text_for(name: str, default: str) -> str:
    """Return a value for a parameter of which only the name is known."""
    return _URL if name.lower().endswith(("uri", "url")) else default


def _count(schema: Json, keyword: str, default: int) -> int:
    return int(schema[keyword]) if is_integer(schema.get(keyword)) else default


def _number_for(schema: Json) -> Any:
    """Return 1, or the nearest bound."""
    number = schema["multipleOf"] if is_number(schema.get("multipleOf")) else 1
    for keyword, pick, step in (
        ("minimum", max, 0),
        ("exclusiveMinimum", max, 1),
        ("maximum", min, 0),
        ("exclusiveMaximum", min, -1),
    ):
        if is_number(schema.get(keyword)):
            number = pick(number, schema[keyword] + step)
    return number
