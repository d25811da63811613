"""Parses the times and log positions that people type, as for `--at`. Times are epoch milliseconds everywhere else."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from clew.core.errors import InvalidRequestError
from clew.core.values.units import FOREVER, SECOND, format_duration, parse_duration

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_POSITION = re.compile(r"\d{1,18}|\d{1,3}(,\d{3}){1,5}", re.ASCII)
_ONE_DIGIT_HOUR = re.compile(r"(?<![^ Tt])(?=\d:\d\d)", re.ASCII)

When = int | str | datetime
"""A position in the log; an ISO time, which is local if it names no zone; or a time such as `10m ago`."""


class AsOf(NamedTuple):
    """The point in a cluster's history that a query is about: a position in the log, or a time."""

    position: int | None = None
    time: int | None = None

    @staticmethod
    def parse(when: When) -> "AsOf":
        text = str(when).strip()
        if is_position(text):
            return AsOf(position=int(text.replace(",", "")))
        return AsOf(time=parse_time(when if isinstance(when, datetime) else text))

    @property
    def bounds(self) -> tuple[int, int]:
        """The last position and the last time that it includes."""
        return FOREVER if self.position is None else self.position, FOREVER if self.time is None else self.time

    def __str__(self) -> str:
        """A form that `parse` reads as the same point on any machine, and at any later time."""
        if self.time is None:
            return str(self.position)
        return (_EPOCH + self.time * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def is_position(text: str) -> bool:
    """Whether the text is a whole number, plain or with the commas that Clew prints."""
    return _POSITION.fullmatch(text) is not None


def pad_hour(text: str) -> str:
    """Turn `9:05` into the `09:05` that ISO 8601 requires."""
    return _ONE_DIGIT_HOUR.sub("0", text, count=1)


def parse_time(when: str | datetime, *, scheduling: bool = False) -> int:
    """Read an ISO time, `now` or `10m ago` as epoch milliseconds.

    A local time that daylight saving skips is refused. One that it repeats means the first of the two, except with
    `scheduling`, where a wrong guess would run work at the wrong hour: then it is refused too.
    """
    text = str(when).strip().upper()
    if text == "NOW" or text.endswith("AGO"):
        return max(now() - (0 if text == "NOW" else parse_duration(text.lower().removesuffix("ago"))), 0)
    try:
        written = when if isinstance(when, datetime) else datetime.fromisoformat(pad_hour(text))
        milliseconds = epoch_milliseconds(written)
    except (ValueError, OverflowError, OSError):
        raise InvalidRequestError(
            f'"{str(when)[:80]}" is not a time. Write it as 2026-03-01T14:30 (local unless it has a zone) or as '
            '"10m ago".'
        ) from None
    # A date alone means the start of that day, even where the clocks change at midnight.
    if len(text) > len("2026-03-01"):
        _require_valid_local_time(written, scheduling)
    return milliseconds


def epoch_milliseconds(when: datetime) -> int:
    """Never refuses, so it suits computed times. A local time that daylight saving skips gets the earlier offset."""
    return (datetime.fromtimestamp(when.timestamp(), UTC) - _EPOCH) // _MILLISECOND


def _require_valid_local_time(when: datetime, scheduling: bool) -> None:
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
