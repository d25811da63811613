"""Moments in a cluster's history, as people name them."""

import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from clew.core.errors import InvalidRequestError
from clew.core.units import FOREVER, parse_duration

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

When = int | str | datetime
"""A position in the log; an ISO time, which is local if it names no zone; or a time such as `10m ago`."""


class Moment(NamedTuple):
    """A position or a time."""

    position: int | None = None
    time: int | None = None

    @staticmethod
    def parse(when: When) -> "Moment":
        text = str(when).strip()
        if text.isascii() and text.isdigit() and len(text) < 19:
            return Moment(position=int(text))
        return Moment(time=parse_time(when if isinstance(when, datetime) else text))

    @property
    def bounds(self) -> tuple[int, int]:
        """The last position and the last time that it takes in."""
        return FOREVER if self.position is None else self.position, FOREVER if self.time is None else self.time

    def __str__(self) -> str:
        """Means the same on any machine, and at any later time."""
        if self.time is None:
            return str(self.position)
        return (_EPOCH + self.time * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(when: str | datetime) -> int:
    """Epoch milliseconds."""
    if isinstance(when, datetime):
        return (when.astimezone(UTC) - _EPOCH) // _MILLISECOND
    text = when.strip().upper()
    if text == "NOW" or text.endswith("AGO"):
        return max(now() - (0 if text == "NOW" else parse_duration(text.lower().removesuffix("ago"))), 0)
    try:
        return parse_time(datetime.fromisoformat(text))
    except (ValueError, OverflowError, OSError):
        raise InvalidRequestError(
            f'"{when[:80]}" is not a time. Write it as 2026-03-01T14:30 (local unless it has a zone) or as "10m ago".'
        ) from None


def now() -> int:
    return time.time_ns() // 1_000_000
