"""A record's form for a log or a server of an earlier format level. It imports no Avro, so clients start quickly."""

from typing import Any, TypeVar

from msgspec import Struct

from clew.adapters.serialization import from_plain, to_plain
from clew.core.formats.compatibility import added_fields, require_level

S = TypeVar("S", bound=Struct)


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


def _drop(value: Any, plain: Any, level: int, *, only_defaults: bool) -> bool:
    """Delete the fields added after the level from the plain form of a value. True if one did not have its default."""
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
