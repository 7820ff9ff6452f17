"""A Python value to JSON. The value's own class decides how, so a wrong annotation changes none."""

import contextlib
import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence, Set, ValuesView
from typing import Any

import attrs

from ..jsonrpc import Json, dumps
from . import pydantic_types, scalars

_PLAIN = frozenset({str, int, float, bool, type(None)})


def to_json(value: Any) -> Any:
    """Return a copy made of JSON's types alone, or raise TypeError."""
    cls: Any = type(value)
    return value if cls in _PLAIN else _serializer(cls)(value)


@functools.lru_cache(1024)
def _serializer(cls: Any) -> Callable[[Any], Any]:
    if issubclass(cls, enum.Enum):
        return lambda member: to_json(member.value)
    if pydantic_types.is_model(cls):
        return pydantic_types.to_json
    if scalar := scalars.find(cls):
        return scalar.write
    if (fields := _fields(cls)) is not None:
        return functools.partial(_instance, [(each.name, each.default is None) for each in fields])
    for base, serializer in _BY_BASE_CLASS:
        if issubclass(cls, base):
            return serializer
    raise TypeError(f"JSON cannot carry a value of the class {cls.__name__}")


def _fields(cls: Any) -> Any:
    if dataclasses.is_dataclass(cls):
        return dataclasses.fields(cls)
    return attrs.fields(cls) if attrs.has(cls) else None


def _instance(fields: list[tuple[str, bool]], instance: Any) -> Json:
    """A field that is None by default is left out while it is None, as its schema says."""
    data = {}
    for name, defaults_to_none in fields:
        value = getattr(instance, name)
        if value is not None or not defaults_to_none:
            data[name] = to_json(value)
    return data


def _mapping(mapping: Mapping[Any, Any]) -> Json:
    data = {
        key if type(key) is str else _key(key): to_json(value) for key, value in mapping.items()
    }
    if len(data) < len(mapping):
        raise TypeError("two keys of a mapping are the same in JSON")
    return data


def _key(key: Any) -> str:
    plain = to_json(key)
    if type(plain) not in _PLAIN:
        raise TypeError(f"JSON cannot carry a key of the class {type(key).__name__}")
    return plain if type(plain) is str else dumps(plain).decode()


def _sequence(items: Any) -> list[Any]:
    return [to_json(item) for item in items]


def _set(items: Set[Any]) -> list[Any]:
    """A set's order differs from run to run, so its items are sorted if they can be."""
    data = _sequence(items)
    with contextlib.suppress(TypeError):
        return sorted(data)
    return data


_BY_BASE_CLASS: list[tuple[type, Callable[[Any], Any]]] = [
    (str, str.__str__),
    (int, int),
    (float, float),
    (Mapping, _mapping),
    (Set, _set),
    (Sequence, _sequence),
    (ValuesView, _sequence),
]
