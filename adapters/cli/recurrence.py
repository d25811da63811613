"""Describes a recurring reservation in local time. It repeats by elapsed time, so daylight saving shifts it."""

import time

from clew.adapters.cli.output import local_time
from clew.core.values.units import DAY, SECOND, format_duration

_LOOK_AHEAD = 366 * DAY


def describe_recurrence(start: int, period: int, now: int) -> str:
    """A sentence that gives the period, which divides 24 hours, and the first clock change that shifts the start."""
    every = "24 hours" if period == DAY else format_duration(period)
    first = start + max(now - start, 0) // DAY * DAY
    for later in range(first, first + _LOOK_AHEAD, DAY):
        if (_utc_offset(later) - _utc_offset(start)) % period:
            return (
                f"It repeats every {every}, and does not follow changes of the clocks. From {local_time(later)[:10]}, "
                f"the start at {_of_day(start)} local time comes at {_of_day(later)}."
            )
    return f"It repeats every {every}."


def _utc_offset(milliseconds: int) -> int:
    return time.localtime(milliseconds // SECOND).tm_gmtoff * SECOND


def _of_day(milliseconds: int) -> str:
    return local_time(milliseconds)[11:].removesuffix(":00")
