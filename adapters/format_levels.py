"""Converts a record to the form that a log or a server at an earlier format level understands.

This imports nothing from Avro, so that clients start quickly.
"""

from typing import Any, TypeVar

from msgspec import Struct

from clew.adapters.serialization import from_plain, to_plain
from clew.core.formats.compatibility import added_fields, require_level

S = TypeVar("S", bound=Struct)


def at_level(record: S, level: int) -> S:
    """The record as a log at this level would return it. Raises if that loses a value that is not `Ignorable`."""
    require_level(record, level)
    plain = to_plain(record)
    return from_plain(plain, type(record)) if _drop(record, plain, level, only_defaults=False) else record


def compatible_plain(record: Struct, level: int = 1) -> Any:
    """Like `to_plain`, but omits each field that was added after the level and still has its default.

    Earlier releases refuse unknown fields, so this lets them accept any record that uses nothing new.
    """
    plain = to_plain(record)
    _drop(record, plain, level, only_defaults=True)
    return plain


def _drop(value: Any, plain: Any, level: int, *, only_defaults: bool) -> bool:
    """Delete the fields added after the level from a value's plain form. Returns True if any was not its default."""
    lost = False
    if isinstance(value, Struct) and isinstance(plain, dict):
        for name, field in added_fields(type(value)).items():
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
