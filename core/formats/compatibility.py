"""Finds the format level that a record needs, from the level at which each of its fields was added."""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo

from clew.core.formats.added_fields import ADDED
from clew.core.formats.versions import IGNORABLE, upgrade_required

S = TypeVar("S", bound=Struct)
_MAY_HOLD_NEW_VALUES = (Struct, tuple, list, dict, Enum)


class AddedField(NamedTuple):
    level: int
    default: object
    ignorable: bool


def level_needed(record: Struct) -> int:
    """The lowest level that can hold all of a record's values, not counting ignorable fields."""
    return max((level for level, _ in _new_values(record)), default=1)


def require_level(record: Struct, level: int) -> None:
    for needed, name in _new_values(record):
        if needed > level:
            raise upgrade_required(name, needed, level)


def without_ignorable(request: S) -> S:
    """A copy of a request with its top-level ignorable fields reset, for a server that does not know them."""
    fields = msgspec.structs.fields(request)
    return msgspec.structs.replace(request, **{each.name: _default(each) for each in fields if _is_ignorable(each)})


@cache
def added_fields(kind: type[Struct]) -> dict[str, AddedField]:
    levels = ADDED.get(kind.__name__, {})
    return {
        field.name: AddedField(levels[field.name], _default(field), _is_ignorable(field))
        for field in (msgspec.structs.fields(kind) if levels else ())
        if field.name in levels
    }


def _default(field: FieldInfo) -> object:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def _is_ignorable(field: FieldInfo) -> bool:
    return IGNORABLE in getattr(field.type, "__metadata__", ())


def _new_values(value: object) -> Iterator[tuple[int, str]]:
    """The level and the name of each value in a record that level 1 cannot hold, unless it is ignorable."""
    if isinstance(value, Struct):
        added = added_fields(type(value))
        for name in value.__struct_fields__:
            each, field = getattr(value, name), added.get(name)
            if field and (field.ignorable or each == field.default):
                continue
            if field:
                yield field.level, f"The field {name}"
            if isinstance(each, _MAY_HOLD_NEW_VALUES):
                yield from _new_values(each)
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            if isinstance(each, _MAY_HOLD_NEW_VALUES):
                yield from _new_values(each)
    elif isinstance(value, Enum) and (level := ADDED.get(type(value).__name__, {}).get(value.value)):
        yield level, f"The value {value.value}"
