"""An attrs class to JSON Schema, and arguments to that class with errors a model can act on."""

import contextlib
import functools
import operator
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, Literal

import attrs
import cattrs
from cattrs.gen import make_dict_structure_fn

from ..jsonrpc import Json, RpcError, dumps, loads

_TYPES: dict[Any, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
}
_BOUNDS: dict[str, tuple[Callable[[Any, Any], bool], str]] = {
    "minimum": (operator.ge, "be at least {}"),
    "maximum": (operator.le, "be at most {}"),
    "minItems": (lambda value, bound: len(value) >= bound, "have at least {} items"),
    "maxItems": (lambda value, bound: len(value) <= bound, "have at most {} items"),
    "minLength": (lambda value, bound: len(value) >= bound, "have at least {} characters"),
    "maxLength": (lambda value, bound: len(value) <= bound, "have at most {} characters"),
}
_MOST_PROBLEMS = 10


def param(
    description: str = "", *, default: Any = attrs.NOTHING, header: str | None = None, **schema: Any
) -> Any:
    """A described field. `header` mirrors it as `Mcp-Param-<header>`.

    The other keywords go into its JSON Schema; bounds on value and length are enforced.
    """

    def check(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        for keyword in bounds:
            holds, rule = _BOUNDS[keyword]
            if value is not None and not holds(value, schema[keyword]):
                raise ValueError(f"'{field.name}' must {rule.format(schema[keyword])}")

    bounds = [keyword for keyword in schema if keyword in _BOUNDS]
    schema |= {k: v for k, v in {"description": description, "x-mcp-header": header}.items() if v}
    return attrs.field(
        default=default, validator=check if bounds else None, metadata={"schema": schema}
    )


def describe(kind: Any) -> Json:
    """The JSON Schema of a type, inline and without `anyOf`, which strict hosts refuse."""
    origin, members = _origin(kind), typing.get_args(kind)
    if kind is Any:
        return {}
    if attrs.has(kind):
        return _describe_class(kind)
    if origin is Literal:
        return {"type": _TYPES[type(members[0])], "enum": list(members)}
    if (inner := _optional(kind)) is not None:
        schema = describe(inner)
        schema |= {"enum": [*schema["enum"], None]} if "enum" in schema else {}
        return schema | {"type": [schema["type"], "null"]} if schema else schema
    if origin is list:
        return {"type": "array", "items": describe(members[0] if members else Any)}
    if origin is dict and members and members[1] is not Any:
        return {"type": "object", "additionalProperties": describe(members[1])}
    if origin in _TYPES:
        return {"type": _TYPES[origin]}
    raise TypeError(f"{kind} has no JSON Schema: use JSON's types, Literal or an attrs class")


def _origin(kind: Any) -> Any:
    return typing.get_origin(kind) or kind


def _optional(kind: Any) -> Any:
    """T, if `kind` is `T | None`."""
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        match [member for member in typing.get_args(kind) if member is not types.NoneType]:
            case [member]:
                return member
    return None


def _describe_class(kind: type) -> Json:
    fields = attrs.fields(attrs.resolve_types(kind))
    properties = {}
    for field in fields:
        inner = _optional(field.type) if field.default is None else None
        properties[field.name] = describe(inner or field.type) | field.metadata.get("schema", {})
        if field.default and type(field.default) in _TYPES:
            properties[field.name]["default"] = field.default
    required = [field.name for field in fields if field.default is attrs.NOTHING]
    return {"type": "object", "properties": properties} | (
        {"required": required} if required else {}
    )


def unstructure(value: Any) -> Json:
    """An attrs instance as the JSON that `describe` promises for its class."""
    return attrs.asdict(value, filter=lambda field, v: v is not None or field.default is not None)


def structure(arguments: Json, kind: Any) -> Any:
    """The arguments as a `kind`. ValueError says everything that is wrong with them."""
    try:
        return _reader(kind)(arguments, kind)
    except (cattrs.BaseValidationError, ValueError) as error:
        problems = list(_problems(error, ""))
    missing = [path for path, problem in problems if problem is None][:_MOST_PROBLEMS]
    wrong = [
        f"Invalid argument '{path}': {problem}" if path else problem
        for path, problem in problems[:_MOST_PROBLEMS]
        if problem is not None
    ]
    lacks = [f"Missing required argument(s): {', '.join(missing)}"] if missing else []
    raise ValueError(". ".join(lacks + wrong))


def _problems(error: BaseException, path: str) -> Iterator[tuple[str, str | None]]:
    if not isinstance(error, cattrs.BaseValidationError):
        yield path, None if isinstance(error, KeyError) else str(error)
        return
    for inner in error.exceptions:
        step = ""
        for note in getattr(inner, "__notes__", ()):
            if isinstance(note, cattrs.AttributeValidationNote):
                step = f".{note.name}"
            elif isinstance(note, cattrs.IterableValidationNote):
                step = f"[{note.index}]"
        yield from _problems(inner, (path + step).lstrip("."))


def _coerce(value: Any, kind: type) -> Any:
    """The value as that JSON type. Hosts send untyped values as strings, and models the reverse."""
    if type(value) is kind:
        return value
    given = value
    if type(value) is str:
        with contextlib.suppress(RpcError):
            value = loads((value.lower() if kind is bool else value).encode(errors="replace"))
    if kind is str and type(value) in (int, float, bool):
        return dumps(value).decode()
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    raise ValueError(f"expected {_TYPES[kind]}, got {dumps(given)[:80].decode()}")


def _choose(value: Any, kind: Any) -> Any:
    choices = typing.get_args(kind)
    for choice in choices:
        if str(choice).lower() == str(value).strip().lower():
            return choice
    wanted = ", ".join(map(str, choices))
    raise ValueError(f"expected one of {wanted}, got {dumps(value)[:80].decode()}")


def _class_reader(kind: type) -> Callable[[Any, Any], Any]:
    fields = attrs.fields_dict(attrs.resolve_types(kind))
    read: Callable[[Any, Any], Any] = make_dict_structure_fn(kind, _converter)
    known = frozenset(fields) | getattr(kind, "ignored", frozenset())
    optional = {name for name, field in fields.items() if field.default is not attrs.NOTHING}

    def reader(value: Any, _: Any) -> Any:
        value = _coerce(value, dict)
        if not known.issuperset(value):
            unknown = ", ".join([name[:80] for name in value if name not in known][:_MOST_PROBLEMS])
            known_names = ", ".join(fields) or "none"
            raise ValueError(f"Unsupported argument(s): {unknown}. Supported: {known_names}")
        if optional and None in value.values():  # Models send null for what they leave out.
            value = {k: v for k, v in value.items() if v is not None or k not in optional}
        return read(value, kind)

    return reader


def _container_reader(kind: Any) -> Callable[[Any, Any], Any]:
    read = _containers[_origin(kind)](kind)
    return lambda value, _: read(_coerce(value, _origin(kind)), kind)


_converter = cattrs.Converter()
_containers: dict[type, Callable[[Any], Callable[[Any, Any], Any]]] = {
    list: lambda kind: cattrs.cols.list_structure_factory(kind, _converter),
    dict: lambda kind: cattrs.cols.mapping_structure_factory(kind, _converter),
}
for _kind in (str, int, float, bool):
    _converter.register_structure_hook(_kind, _coerce)
_converter.register_structure_hook_func(lambda kind: _origin(kind) is Literal, _choose)
_converter.register_structure_hook_factory(attrs.has, _class_reader)
_converter.register_structure_hook_factory(
    lambda kind: _origin(kind) in _containers, _container_reader
)
_reader = functools.lru_cache(4096)(_converter.get_structure_hook)
