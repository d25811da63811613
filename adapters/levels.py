"""Which format level a record needs, and its form for a log or a server of an earlier level.

`make schemas` finds the level at which each field was added, and writes it to `schemas/added.py`. Nothing here imports
Avro, so that clients start quickly.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo

from clew.adapters.conversion import from_plain, to_plain
from clew.core.format import IGNORABLE, upgrade_required
from clew.schemas.added import ADDED

S = TypeVar("S", bound=Struct)


class _AddedField(NamedTuple):
    level: int
    default: object
    ignorable: bool


def level_needed(record: Struct) -> int:
    """The lowest level that holds all of a record's values, ignorable ones aside."""
    return max((level for level, _ in _new_values(record)), default=1)


def require_level(record: Struct, level: int) -> None:
    for needed, name in _new_values(record):
        if needed > level:
            raise upgrade_required(name, needed, level)


def at_level(record: S, level: int) -> S:
    """The record as a log of this level will give it back. Raises if that would lose more than ignorable values."""
    require_level(record, level)
    plain = to_plain(record)
    return from_plain(plain, type(record)) if _drop(record, plain, level, only_defaults=False) else record


def compatible_plain(record: Struct, level: int = 1) -> Any:
    """Like `to_plain`, but a field that was added after the level is left out while it has its default.

    A record that uses nothing new thus has the same form as in earlier releases, which refuse unknown fields.
    """
    plain = to_plain(record)
    _drop(record, plain, level, only_defaults=True)
    return plain


def without_ignorable(request: S) -> S:
    """A request with each of its own ignorable fields back at its default, for a server that does not know them."""
    fields = msgspec.structs.fields(request)
    return msgspec.structs.replace(request, **{each.name: _default(each) for each in fields if _is_ignorable(each)})


@cache
def _added_fields(kind: type[Struct]) -> dict[str, _AddedField]:
    levels = ADDED.get(kind.__name__, {})
    return {
        field.name: _AddedField(levels[field.name], _default(field), _is_ignorable(field))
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
        added = _added_fields(type(value))
        for name in value.__struct_fields__:
            each, field = getattr(value, name), added.get(name)
            if field and (field.ignorable or each == field.default):
                continue
            if field:
                yield field.level, f"The field {name}"
            if isinstance(each, Struct | tuple | list | dict | Enum):
                yield from _new_values(each)
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _new_values(each)
    elif isinstance(value, Enum) and (level := ADDED.get(type(value).__name__, {}).get(value.value)):
        yield level, f"The value {value.value}"


def _drop(value: Any, plain: Any, level: int, *, only_defaults: bool) -> bool:
    """Delete the fields added after the level from the plain form of a value. True if one did not have its default."""
    lost = False
    if isinstance(value, Struct) and isinstance(plain, dict):
        for name, field in _added_fields(type(value)).items():
            is_default = getattr(value, name) == field.default
            if field.level > level and (is_default or not only_defaults):
                plain.pop(name, None)
                lost |= not is_default
        parts = [(getattr(value, name), each) for name, each in plain.items()]
    elif isinstance(value, dict):
        parts = list(zip(value.values(), plain.values(), strict=True))
    else:
        parts = list(zip(value, plain, strict=True)) if isinstance(value, tuple | list) else []
    for part, each in parts:
        if isinstance(each, dict | tuple | list):
            lost |= _drop(part, each, level, only_defaults=only_defaults)
    return lost
