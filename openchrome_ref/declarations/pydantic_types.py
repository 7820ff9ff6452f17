"""What pydantic describes and converts. It is imported only after the author has imported it."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..jsonrpc import Json, dumps, without_none
from . import hints
from .validation import INVALID, MISSING, Mismatch, Problem

# The constraints of `Field` and of `annotated_types` that are JSON Schema keywords.
_KEYWORDS = {
    "gt": "exclusiveMinimum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "le": "maximum",
    "multiple_of": "multipleOf",
    "min_length": "minLength",
    "max_length": "maxLength",
    "pattern": "pattern",
}


def is_field(value: Any) -> bool:
    """Whether pydantic's `Field` made this value."""
    return type(value).__name__ == "FieldInfo" and _is_constraint(value)


def _is_constraint(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("pydantic", "annotated_types")


def is_model(cls: Any) -> bool:
    """Whether this is a model, a pydantic dataclass, or a type such as `HttpUrl`."""
    markers = ("__get_pydantic_core_schema__", "__pydantic_core_schema__")
    return isinstance(cls, type) and any(hasattr(cls, marker) for marker in markers)


def converts(hint: Any) -> bool:
    """Whether the type needs pydantic: it is a model, or has a constraint that is no keyword."""
    bare, metadata = hints.unwrap(hint)
    if is_model(hints.origin_of(bare)):
        return True
    return any(keywords_of(each) is None for each in metadata)


def keywords_of(metadata: Any) -> Json | None:
    """Return the keywords that one entry of `Annotated` means, or None if it needs pydantic."""
    if is_field(metadata):
        return _field_keywords(metadata)
    if hasattr(metadata, "__get_pydantic_core_schema__"):
        return None
    if not _is_constraint(metadata):
        return {}
    if hasattr(metadata, "__iter__"):  # It is a group, such as `Interval`.
        return _joined(metadata)
    names = getattr(metadata, "__dataclass_fields__", None) or getattr(metadata, "__dict__", ())
    settings = {name: getattr(metadata, name) for name in names}
    if settings.keys() <= _KEYWORDS.keys() and all(map(_is_plain, settings.values())):
        return {_KEYWORDS[name]: setting for name, setting in settings.items()}
    return None


def _is_plain(setting: Any) -> bool:
    return type(setting) in (int, float, str)


def _joined(constraints: Any) -> Json | None:
    joined: Json = {}
    for each in constraints:
        if (keywords := keywords_of(each)) is None:
            return None
        joined |= keywords
    return joined


def _field_keywords(field: Any) -> Json | None:
    if field.alias or field.validation_alias:
        raise TypeError("a Field's alias works only in a pydantic model")
    constraints = _joined(field.metadata)
    if constraints is None or callable(field.json_schema_extra):
        return None
    notes = without_none(title=field.title, description=field.description, examples=field.examples)
    return constraints | notes | dict(field.json_schema_extra or {})


@functools.lru_cache(1024)
def _adapter(hint: Any) -> Any:
    if "pydantic" not in sys.modules:
        raise TypeError(f"only pydantic can enforce {hint}, and it has not been imported")
    import pydantic

    return pydantic.TypeAdapter(hint)


def schema_of(hint: Any, *, for_results: bool) -> Json:
    for name, field in getattr(hints.unwrap(hint)[0], "model_fields", {}).items():
        if any(map(hints.param_of, [field.default, *field.metadata])):
            raise TypeError(f"'{name}' is in a pydantic model, so it takes Field and not param")
    try:
        mode = "serialization" if for_results else "validation"
        return dict(_adapter(hint).json_schema(mode=mode))
    except Exception as error:
        raise TypeError(f"{hints.name_of(hint)} has no JSON Schema: {error}") from None


def converter(hint: Any) -> Callable[[Any], Any]:
    adapter = _adapter(hint)

    def convert(value: Any) -> Any:
        try:
            return adapter.validate_json(dumps(value))  # A strict model takes dates only from JSON.
        except sys.modules["pydantic"].ValidationError as error:
            raise Mismatch(map(_problem, error.errors())) from None

    return convert


def _problem(error: Json) -> Problem:
    steps = (f"[{step}]" if type(step) is int else f".{step[:80]}" for step in error["loc"])
    return Problem(MISSING if error["type"] == "missing" else INVALID, error["msg"], "".join(steps))


def to_json(value: Any) -> Any:
    cls: Any = type(value)
    return _adapter(cls).dump_python(value, mode="json", by_alias=True)
