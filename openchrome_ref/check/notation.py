"""The notation of `shapes`, and how a value is held to a shape. No I/O.

A shape is a list of fields, each `name:type`, or `name?:type` if it is optional. `...Other` takes
in the fields of another shape. A type is one of `SCALARS`, a shape's name, a `'literal'`, `Type[]`,
`{Type}` for an object of such values, or `A|B`. As in the specification, other fields are allowed.
"""

import base64
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..revisions import Revision
from .findings import quoted

_META_PREFIX = "io.modelcontextprotocol/"  # A field's name abbreviates it to `io/`.
_MISSING = "is missing"


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def is_integer(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _is_base64(value: Any) -> bool:
    try:
        base64.b64decode(value.replace("\r", "").replace("\n", ""), validate=True)
    except (AttributeError, ValueError):
        return False
    return True


def _matches(pattern: str) -> Callable[[Any], object]:
    return lambda value: type(value) is str and re.fullmatch(pattern, value, re.DOTALL)


# Each scalar's description, and its test.
SCALARS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "any": ("any value", lambda value: True),
    "string": ("a string", lambda value: type(value) is str),
    "boolean": ("true or false", lambda value: type(value) is bool),
    "object": ("an object", lambda value: type(value) is dict),
    "number": ("a number", is_number),
    "integer": ("an integer", is_integer),
    "count": ("an integer of 0 or more", lambda value: is_integer(value) and value >= 0),
    "fraction": ("a number from 0 to 1", lambda value: is_number(value) and 0 <= value <= 1),
    "base64": ("Base64", _is_base64),
    "uri": ("a URI with a scheme", _matches(r"[A-Za-z][A-Za-z0-9+.-]*:.*")),
    "template": ("a URI template", _matches(r"(?:[^{}]|\{[^{}]+\})*+")),
}


class Shape:
    """An object's fields. Each keyword names a feature of a revision, and the fields it adds."""

    def __init__(self, always: str = "", **by_feature: str) -> None:
        self._always, self._by_feature = always, by_feature

    def words(self, revision: Revision) -> list[str]:
        added = [text for name, text in self._by_feature.items() if getattr(revision, name)]
        return " ".join([self._always, *added]).split()


class OneOf(Shape):
    """A choice of types. Each keyword names a feature of a revision, and the types it adds."""


class Misfit(NamedTuple):
    """A part of a value that does not fit."""

    definition: str  # The specification's name for the shape that was broken.
    path: str
    complaint: str
    is_tag: bool = False  # Whether the part says which member of a choice the value is.

    def __str__(self) -> str:
        return f"{self.path} {self.complaint}"


class ShapeTable:
    """The shapes as one revision has them. `Tool.inputSchema` names a part of `Tool`."""

    def __init__(self, shapes: Mapping[str, Shape], revision: Revision) -> None:
        self._shapes, self._revision = shapes, revision
        self._fields = functools.cache(self._read_fields)

    def _read_fields(self, name: str) -> dict[str, tuple[str, bool, str]]:
        """Return each field's type, whether it is required, and the shape that declares it."""
        fields: dict[str, tuple[str, bool, str]] = {}
        for word in self._shapes[name].words(self._revision):
            if word.startswith("..."):
                fields |= self._fields(word.removeprefix("..."))
                continue
            field, _, kind = word.partition(":")
            key = field.removesuffix("?").replace("io/", _META_PREFIX)
            fields[key] = kind, not field.endswith("?"), name.partition(".")[0]
        return fields

    def misfits(self, value: Any, kind: str, path: str, within: str = "") -> Iterator[Misfit]:
        """Yield what keeps a value from being of a type. `within` is the enclosing definition."""

        def wrong(wanted: str, is_tag: bool = False) -> Misfit:
            return Misfit(within or kind, path, f"is {quoted(value)}, not {wanted}", is_tag)

        if "|" in kind:
            yield from self._closest(value, kind.split("|"), path, within)
        elif kind in SCALARS:
            if not SCALARS[kind][1](value):
                yield wrong(SCALARS[kind][0])
        elif kind.startswith("'"):
            if value != kind.strip("'"):
                yield wrong(quoted(kind.strip("'")), is_tag=True)
        elif kind.endswith("[]"):
            if type(value) is not list:
                yield wrong("an array")
                return
            for index, item in enumerate(value):
                yield from self.misfits(item, kind[:-2], f"{path}[{index}]", within)
        elif isinstance(shape := self._shapes.get(kind), OneOf):
            yield from self._closest(value, shape.words(self._revision), path, within)
        elif type(value) is not dict:
            yield wrong("an object")
        elif kind.startswith("{"):
            for name, member in value.items():
                yield from self.misfits(member, kind[1:-1], f"{path}.{name}", within)
        else:
            for name, (field_kind, is_required, owner) in self._fields(kind).items():
                if name in value:
                    yield from self.misfits(value[name], field_kind, f"{path}.{name}", owner)
                elif is_required:
                    yield Misfit(owner, f"{path}.{name}", _MISSING, field_kind[0] == "'")

    def _closest(self, value: Any, kinds: list[str], path: str, within: str) -> list[Misfit]:
        """Return the misfits of the member that the value is most like."""
        attempts = []
        for kind in kinds:
            if not (found := list(self.misfits(value, kind, path, within))):
                return []
            attempts.append(found)
        tags = [next((m for m in found if m.is_tag), None) for found in attempts]
        if alike := [found for found, tag in zip(attempts, tags, strict=True) if not tag]:
            deepest = min(alike, key=lambda found: _distance(found, path))
            if deepest[0].path != path:
                return deepest
            return [_either([found[0] for found in alike], within)]
        return [_either([tag for tag in tags if tag], within)]


def _distance(misfits: list[Misfit], path: str) -> tuple[bool, int, int]:
    """A value is more like a shape whose fields it has, even if one of them is wrong."""
    missing = sum(misfit.complaint == _MISSING for misfit in misfits)
    return misfits[0].path == path, missing, len(misfits)


def _either(misfits: list[Misfit], within: str) -> Misfit:
    """Join the complaints about one part: "is 1, not a string or an object"."""
    first = max(misfits, key=lambda misfit: len(misfit.path))
    start, separator, _ = first.complaint.rpartition(", not ")
    wanted = (each.complaint.rpartition(", not ")[2] for each in misfits if each.path == first.path)
    return Misfit(within, first.path, start + separator + " or ".join(dict.fromkeys(wanted)))
