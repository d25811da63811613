"""Moments in a cluster's history, as people name them."""

import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from clew.core.errors import InvalidRequestError
from clew.core.values.units import FOREVER, SECOND, format_duration, parse_duration

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

When = int | str | datetime
"""A position in the log; an ISO time, which is local if it names no zone; or a time such as `10m ago`."""


class AsOf(NamedTuple):
    """A position or a time."""

    position: int | None = None
    time: int | None = None

    @staticmethod
    def parse(when: When) -> "AsOf":
        text = str(when).strip()
        if text.isascii() and text.isdigit() and len(text) < 19:
            return AsOf(position=int(text))
        return AsOf(time=parse_time(when if isinstance(when, datetime) else text))

    @property
    def bounds(self) -> tuple[int, int]:
        """The last position and the last time that it takes in."""
        return FOREVER if self.position is None else self.position, FOREVER if self.time is None else self.time

    def __str__(self) -> str:
        """Means the same on any machine, and at any later time."""
        if self.time is None:
            return str(self.position)
        return (_EPOCH + self.time * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(when: str | datetime, *, scheduling: bool = False) -> int:
    """Epoch milliseconds.

    A local time that a change of the clocks skips is refused. One that comes twice is the first of the two, unless
    something is being scheduled for it: then it is refused too.
    """
    text = str(when).strip().upper()
    if text == "NOW" or text.endswith("AGO"):
        return max(now() - (0 if text == "NOW" else parse_duration(text.lower().removesuffix("ago"))), 0)
    try:
        written = when if isinstance(when, datetime) else datetime.fromisoformat(text)
        milliseconds = epoch_milliseconds(written)
    except (ValueError, OverflowError, OSError):
        raise InvalidRequestError(
            f'"{str(when)[:80]}" is not a time. Write it as 2026-03-01T14:30 (local unless it has a zone) or as '
            '"10m ago".'
        ) from None
    # A date alone means the start of that day, even where the clocks change at midnight.
    if len(text) > len("2026-03-01"):
        _require_on_the_clock(written, scheduling)
    return milliseconds


def epoch_milliseconds(when: datetime) -> int:
    """For a time that the program worked out. One that the clocks skip is read as if they had not yet changed."""
    return (datetime.fromtimestamp(when.timestamp(), UTC) - _EPOCH) // _MILLISECOND


def _require_on_the_clock(when: datetime, scheduling: bool) -> None:
    before, after = (when.replace(fold=fold).timestamp() for fold in (0, 1))
    if before == after:
        return
    first, last = (datetime.fromtimestamp(each, UTC).astimezone(when.tzinfo) for each in sorted((before, after)))
    wall, change = _iso(when.replace(tzinfo=None)), format_duration(round(abs(after - before)) * SECOND)
    if before > after:
        raise InvalidRequestError(
            f"{wall} does not exist in local time, because the clocks go forward by {change} then. "
            f"Give another time, such as {_iso(first)} or {_iso(last)}."
        )
    if scheduling and when.tzinfo is None and not when.fold:
        raise InvalidRequestError(
            f"{wall} is ambiguous: it comes twice in local time, because the clocks go back by {change} then. "
            f"Write {_iso(first)} for the first, or {_iso(last)} for the second."
        )


def _iso(when: datetime) -> str:
    return when.isoformat(timespec="seconds" if when.second else "minutes")


def now() -> int:
    return time.time_ns() // 1_000_000
