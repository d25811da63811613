"""Parsing and formatting of sizes, durations and times. Durations and times are in milliseconds."""

import math
import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from clew.core.errors import InvalidRequestError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
FOREVER = 2**62
"""A stand-in for infinity: later than every time, and larger than every amount."""

_NUMBER = r"(\d{1,15}(?:\.\d{0,15})?|\.\d{1,15})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgtp])(?:i?b?))?", re.ASCII)
_MEGABYTES: dict[str | None, Fraction | int] = {
    "k": Fraction(1, 1024),
    "m": 1,
    None: 1,
    "g": 2**10,
    "t": 2**20,
    "p": 2**30,
}
_DURATION_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_MILLISECONDS = {
    name: length
    for length, names in {
        1: "ms",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for name in names.split()
}


def parse_size(text: str) -> int:
    """Megabytes, rounded up, from `512M`, `2g` or `1.5GiB`. Units are binary, and a bare number is megabytes."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise InvalidRequestError(f'"{text}" is not a size. Write it as 512M, 2G or 1.5GiB.')
    return math.ceil(Fraction(match[1]) * _MEGABYTES[match[2]])


def parse_duration(text: str) -> int:
    """Milliseconds from `90s`, `1h30m`, `02:00:00` or `1-00:00:00`. A bare number is seconds."""
    cleaned = text.strip().lower()
    if clock := _CLOCK.fullmatch(cleaned):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        if clock[1] is None and clock[4] is None:
            raise InvalidRequestError(
                f'"{text}" is ambiguous. Write {hours}h{minutes}m for hours and minutes, '
                f"or {hours}m{minutes}s for minutes and seconds."
            )
        return days * DAY + hours * HOUR + minutes * MINUTE + seconds * SECOND
    if re.fullmatch(_NUMBER, cleaned, re.ASCII):
        cleaned += "s"
    parts = _DURATION_PART.findall(cleaned)
    if not parts or _DURATION_PART.sub("", cleaned) or any(unit not in _MILLISECONDS for _, unit in parts):
        raise InvalidRequestError(f'"{text}" is not a duration. Write it as 90s, 15m, 1h30m, 02:00:00 or 1-00:00:00.')
    return math.ceil(sum(Fraction(number) * _MILLISECONDS[unit] for number, unit in parts))


def format_size(megabytes: int) -> str:
    for unit, size in (("TiB", 2**20), ("GiB", 2**10)):
        if megabytes >= size:
            return f"{megabytes / size:.2f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{megabytes} MiB"


def format_bytes(count: int) -> str:
    """Format a number of bytes, rounded up to KiB or, from 10 MiB, to MiB."""
    return f"{-(-count // 2**10):,} KiB" if count < 10 * 2**20 else format_size(-(-count // 2**20))


def format_duration(milliseconds: int) -> str:
    """The two largest units, such as `1h30m`."""
    if milliseconds < SECOND:
        return f"{milliseconds}ms"
    if milliseconds < MINUTE:
        return f"{milliseconds / SECOND:.1f}".removesuffix(".0") + "s"
    parts: list[str] = []
    for unit, length in (("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND)):
        count, milliseconds = divmod(milliseconds, length)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])


def format_time(milliseconds: int) -> str:
    """ISO 8601 in UTC, since a message may be read in any zone."""
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def format_progress(fraction: float) -> str:
    """A whole percentage, which is 100% only when all is done."""
    return f"{fraction if fraction >= 1 else min(fraction, 0.99):.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
