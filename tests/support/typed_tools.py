"""For each supported type, a tool that returns its argument, and one that shows what it got."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
)
from uuid import UUID

import attrs
import pydantic
from pydantic import Field

from openchrome_ref import Toolset, param

T = TypeVar("T")
UserId = NewType("UserId", int)


class Unit(enum.Enum):
    minutes = "m"
    months = "M"


class Level(enum.IntEnum):
    low = 1
    high = 2


@attrs.frozen
class Point:
    x: int = param(minimum=0, maximum=9)
    _tag: str = "none"


@dataclasses.dataclass
class Row:
    unit: Unit
    day: date
    quota: int | None = 10
    note: str | None = None


class Movie(TypedDict):
    title: str
    seen: NotRequired[date]


class Pair(NamedTuple):
    name: str
    day: date


@dataclasses.dataclass
class Page(Generic[T]):
    first: T
    rest: list[T]


@dataclasses.dataclass
class Tree:
    label: str
    twigs: list["Tree"]


@attrs.frozen
class Add:
    op: Literal["+"]
    left: "Add | Negate | int"


@attrs.frozen
class Negate:
    op: Literal["-"]
    left: "Add | Negate | int"


class Ticket(pydantic.BaseModel):
    title: str = Field(min_length=1, max_length=8)
    unit: Unit = Unit.minutes
    due: datetime | None = None
    tags: set[str] = set()
    span: tuple[int, str] = (0, "")
    parent_id: int = Field(0, alias="parentId")


class Thread(pydantic.BaseModel, strict=True):
    day: date
    replies: list["Thread"]


TYPES = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "any": Any,
    "literal": Literal["m", "M", " m"],
    "mixed_literal": Literal[1, "1", True, None],
    "enum": Unit,
    "int_enum": Level,
    "enum_literal": Literal[Unit.months],
    "datetime": datetime,
    "date": date,
    "time": time,
    "timedelta": timedelta,
    "uuid": UUID,
    "path": Path,
    "decimal": Decimal,
    "bytes": bytes,
    "list": list[float],
    "set": set[str],
    "frozenset": frozenset[Unit],
    "tuple": tuple[int, str, date],
    "long_tuple": tuple[UUID, ...],
    "named_tuple": Pair,
    "sequence": Sequence[Row],
    "mapping": Mapping[str, Decimal],
    "int_keys": dict[int, str],
    "enum_keys": dict[Unit, list[date]],
    "optional": Unit | None,
    "union": int | str | list[bool] | None,
    "union_of_strings": date | datetime | UUID,
    "union_of_classes": Point | Row | Movie,
    "union_of_lists": list[int] | list[date],
    "new_type": UserId,
    "param": Annotated[int, param(exclusiveMinimum=0, maximum=9, multipleOf=3)],
    "nested_param": list[Annotated[str, param(minLength=1, maxLength=3)]],
    "field": Annotated[float, Field(gt=0, le=5)],
    "field_on_list": Annotated[list[Unit], Field(max_length=2)],
    "positive": pydantic.PositiveInt,
    "attrs": Point,
    "dataclass": Row,
    "typed_dict": Movie,
    "generic": Page[date],
    "recursive": Tree,
    "recursive_union": Add | Negate,
    "model": Ticket,
    "models": list[Ticket | Row],
    "recursive_model": Thread,
}
tools = Toolset()


def declare(name, hint):
    @tools.tool(name)
    async def same(value: hint) -> Page[hint]:
        return Page(value, [])

    @tools.tool(f"bare_{name}")
    async def bare(value: hint) -> hint:
        return value

    @tools.tool(f"repr_{name}")
    async def show(value: hint) -> str:
        return repr(value)


for each in TYPES.items():
    declare(*each)
