"""Parses the numbers, flags and resources in Hadoop's scheduler files."""

import re
from typing import TypeVar

from clew.core.errors import QueueFileError
from clew.core.queues.config import EVERY_TYPE, Bound, SharingPolicy
from clew.core.queues.validation import MAX_DURATION, quoted
from clew.core.resources import GPUS, MEMORY, VCORES
from clew.core.values.units import SECOND

_Value = TypeVar("_Value")
DECIMAL = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_TYPES = {"memory-mb": MEMORY, "memory": MEMORY, "vcores": VCORES, "yarn.io/gpu": GPUS}
_NAMED = re.compile(rf"([^\s=]+) ?= ?(?:(\d{{1,20}})|{DECIMAL} ?%)", re.ASCII)
_PERCENT = re.compile(rf"{DECIMAL} ?% ?(memory|cpu|)", re.ASCII)
_AMOUNT = rf"{DECIMAL} ?(mb|vcores)(?: mb| vcores)?"
_TWO_AMOUNTS = re.compile(rf"{_AMOUNT}(?: ?, ?| ){_AMOUNT}", re.ASCII)


def fallback(value: _Value | None, default: _Value) -> _Value:
    """Unlike `or`, this keeps 0 and false."""
    return default if value is None else value


def integer(text: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,19}", text.strip(), re.ASCII):
        raise QueueFileError(f"{quoted(text.strip())} is not a whole number.")
    return int(text)


def number(text: str) -> float:
    if not re.fullmatch(rf"[+-]?{DECIMAL}(?:[eE][+-]?\d{{1,2}})?", text.strip(), re.ASCII):
        raise QueueFileError(f"{quoted(text.strip())} is not a number such as 2 or 0.5.")
    return float(text)


def flag(text: str) -> bool:
    return one_of(text, {"true": True, "false": False})


def one_of(text: str, options: dict[str, _Value]) -> _Value:
    for word, value in options.items():
        if word.lower() == text.strip().lower():
            return value
    raise QueueFileError(f"{quoted(text.strip())} is not one of {', '.join(options)}.")


def seconds(text: str) -> int | None:
    """Parse seconds, and return milliseconds. A negative number gives None, since Hadoop treats it as unset."""
    count = integer(text)
    return None if count < 0 else min(count * SECOND, MAX_DURATION)


def master_share(text: str) -> float:
    share = number(text)
    return 1.0 if share == -1 else min(share, 1.0)


def class_name(text: str) -> str:
    """A Java class without its package, in lower case."""
    return text.strip().rpartition(".")[2].lower()


def sharing_policy(text: str) -> SharingPolicy | None:
    return {
        "capacityovertimepolicy": SharingPolicy.CAPACITY_OVER_TIME,
        "noovercommitpolicy": SharingPolicy.NO_OVERCOMMIT,
    }.get(class_name(text))


def resource_type(name: str) -> str:
    return _TYPES.get(name.lower(), name)


def resources(text: str) -> Bound:
    """Parse any of the fair scheduler's three syntaxes for resources. A type that is left out is unbounded."""
    cleaned = " ".join(text.split())
    items = [item.strip() for item in cleaned.split(",")]
    if "=" in cleaned:
        bound = _named(items)
    elif "%" in cleaned:
        bound = _percentages(items)
    else:
        bound = _amounts(cleaned)
    if bound is None:
        raise QueueFileError(
            f"{quoted(cleaned)} is not an amount of resources. "
            'Write "1024 mb, 2 vcores", "50%", "50% memory, 25% cpu" or "memory-mb=1024, vcores=2".'
        )
    return bound


def _named(items: list[str]) -> Bound | None:
    matches = [match for item in items if (match := _NAMED.fullmatch(item))]
    amounts = {resource_type(match[1]): int(match[2]) for match in matches if match[2]}
    percents = {resource_type(match[1]): float(match[3]) for match in matches if match[3]}
    return Bound(amounts, percents) if len(items) in (len(amounts), len(percents)) else None


def _percentages(items: list[str]) -> Bound | None:
    types = {"memory": MEMORY, "cpu": VCORES, "": EVERY_TYPE}
    percents = {types[match[2]]: float(match[1]) for item in items if (match := _PERCENT.fullmatch(item.lower()))}
    is_complete = len(percents) == len(items) and percents.keys() in ({EVERY_TYPE}, {MEMORY, VCORES})
    return Bound(percents=percents) if is_complete else None


def _amounts(text: str) -> Bound | None:
    match = _TWO_AMOUNTS.fullmatch(text.lower())
    if not match or match[2] == match[4]:
        return None
    counts = {match[2]: int(float(match[1])), match[4]: int(float(match[3]))}
    return Bound({MEMORY: counts["mb"], VCORES: counts["vcores"]})
