"""Parses the values of a TOML queue file. Each function checks a value from tomllib, and converts it."""

import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, TypeVar

from clew.core.access.acl import EVERYONE, NOBODY, Acl
from clew.core.errors import QueueFileError, suggestion
from clew.core.queues.config import EVERY_TYPE, Bound
from clew.core.queues.validation import error_context, quoted
from clew.core.resources import GPUS, MEMORY, VCORES, Resource
from clew.core.values.units import parse_duration, parse_size

_Choice = TypeVar("_Choice", bound=StrEnum)
Keys = Mapping[str, tuple[str, Callable[[object], object]]]
"""For each key of a table: the field that it sets, and the function that parses its value."""

_PERCENT = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*", re.ASCII)
_TYPES = {"memory": MEMORY, MEMORY: MEMORY, VCORES: VCORES, GPUS: GPUS}
_MISTAKEN_TYPES = {"mem": "memory", "ram": "memory", "cpu": VCORES, "cpus": VCORES, "vcpus": VCORES}


def fields(value: object, keys: Keys) -> dict[str, Any]:
    """Parse a table into the keyword arguments of a record."""
    arguments = {}
    for key, item in table(value).items():
        if key not in keys:
            fix = suggestion(key.lower()[:200], keys) or f" The keys here are {', '.join(keys)}."
            raise QueueFileError(f"{quoted(key)} is not a key.{fix}")
        field, read = keys[key]
        with error_context(key):
            arguments[field] = read(item)
    return arguments


def table(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise _expected("a table", value)
    return value


def text(value: object) -> str:
    if not isinstance(value, str):
        raise _expected("text in quotes", value)
    return value.strip()


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise _expected("true or false", value)
    return value


def integer(value: object) -> int:
    if type(value) is not int or value.bit_length() > 63:
        raise _expected("a whole number", value)
    return value


def number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _expected("a number", value)
    return value if isinstance(value, float) else float(integer(value))


def percent(value: object) -> float:
    if not isinstance(value, str) or not (match := _PERCENT.fullmatch(value)):
        raise _expected('a percentage such as "40%"', value)
    return float(match[1])


def fraction(value: object) -> float:
    return percent(value) / 100 if isinstance(value, str) else number(value)


def duration(value: object) -> int:
    if not isinstance(value, str | int | float):
        raise _expected('a duration such as "15s"', value)
    return parse_duration(value if isinstance(value, str) else f"{number(value):f}")


def names(value: object) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise _expected('a list such as ["a", "b"]', value)
    return tuple(sorted({text(item) for item in value}))


def labels(value: object) -> tuple[str, ...]:
    if "*" in (listed := names(value)):
        raise QueueFileError('"*" is not a label. To allow every label, leave this key out here and in the parents.')
    return listed


def choice(options: type[_Choice]) -> Callable[[object], _Choice]:
    def read(value: object) -> _Choice:
        if (name := text(value).upper()) not in options.__members__:
            raise _expected(" or ".join(f'"{option.lower()}"' for option in options), value)
        return options[name]

    return read


def acl(value: object) -> Acl:
    if isinstance(value, dict):
        people = Acl(**fields(value, {"users": ("users", names), "groups": ("groups", names)}))
        return EVERYONE if "*" in people.users + people.groups else people
    word = value.strip().lower() if isinstance(value, str) else None
    if word not in ("everyone", "*", "nobody"):
        raise _expected('{ users = ["ann"], groups = ["ops"] }, "everyone" or "nobody"', value)
    return NOBODY if word == "nobody" else EVERYONE


def bound(value: object, settings: Collection[str] = ()) -> Bound:
    """`settings` are the keys of a queue. Finding one here means that the author meant this table as a child queue."""
    if isinstance(value, str) and "%" in value:
        return Bound(percents={EVERY_TYPE: percent(value)})
    if not isinstance(value, dict) or not value:
        raise _expected('a percentage such as "40%", or amounts such as { memory = "64G", vcores = 32 }', value)
    amounts: dict[str, int] = {}
    percents: dict[str, float] = {}
    for key, item in value.items():
        if key in settings:
            raise QueueFileError(
                f'"{key}" is not a resource type. A queue named like a key needs its whole path in quotes, '
                'as in [queues."a.max"].'
            )
        name = _resource_type(key)
        if name in amounts or name in percents:
            raise QueueFileError("memory is given twice. Keep one.")
        with error_context(key):
            if name == EVERY_TYPE or (isinstance(item, str) and "%" in item):
                percents[name] = percent(item)
            else:
                amounts[name] = parse_size(item) if name == MEMORY and isinstance(item, str) else integer(item)
    return Bound(amounts, percents)


def resource(value: object) -> Resource:
    if (amounts := bound(value)).percents:
        raise QueueFileError('give amounts such as { memory = "1G" }, not percentages.')
    return Resource.of(amounts.amounts)


def _resource_type(key: str) -> str:
    """Any name may be a resource type, but refuse a likely misspelling, which would leave the real type unlimited."""
    if key in _TYPES:
        return _TYPES[key]
    lower = key.lower()[:200]
    similar = [name for name in _TYPES if sorted(name) == sorted(lower)] + get_close_matches(lower, _TYPES, cutoff=0.8)
    if meant := _MISTAKEN_TYPES.get(lower) or next(iter(similar), None):
        raise QueueFileError(f'{quoted(key)} is not a resource type. Did you mean "{meant}"?')
    return key


def _expected(wanted: str, value: object) -> QueueFileError:
    match value:
        case str():
            found = quoted(value)
        case dict():
            found = "a table" if value else "an empty table"
        case list():
            found = "a list"
        case int() if value.bit_length() > 63:
            found = "so large a number"
        case _:
            found = str(value).lower()
    return QueueFileError(f"give {wanted}, not {found}.")
