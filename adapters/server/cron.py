"""Works out a timetable's times, with `cronsim` and the zone database.

Daylight saving follows Debian's cron. An expression with a fixed hour and minute runs once a day: in the first of a
repeated hour, and at the end of an hour that is skipped. One whose minute or hour begins with `*` runs
whenever the local clock shows a matching time.
"""

from bisect import bisect_right
from datetime import datetime
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from clew.core.errors import InvalidRequestError, suggestion
from clew.core.schedules.definition import Timetable
from clew.core.values.units import SECOND

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = 5
_ADVICE = (
    "Give the minute, hour, day of the month, month and day of the week, as in '0 2 * * *', or a name like @daily."
)


def next_time(timetable: Timetable, after: int) -> int:
    """The timetable's first time that is later than `after`. Raises if it is invalid, or has no such time."""
    cron = timetable.cron
    expression = _NAMED.get(cron.strip().lower(), cron)
    # The library would read a sixth field as seconds at the start, and other schedulers read it as a year at the end.
    if len(expression.split()) != _FIELDS:
        raise InvalidRequestError(f"The cron expression {cron!r} does not have five fields. {_ADVICE}")
    try:
        for moment in CronSim(expression, local_time(timetable, after)):
            time = int(moment.timestamp()) * SECOND
            # The library gives times in the first of a repeated hour during the second, and a midnight that is skipped.
            if time > after and local_time(timetable, time).time() == moment.time():
                return time
    except CronSimError as error:
        raise InvalidRequestError(f"The cron expression {cron!r} is invalid: {str(error).lower()}. {_ADVICE}") from None
    raise InvalidRequestError(f"The cron expression {cron!r} matches no time in the next 50 years. Check its days.")


def latest_time(timetable: Timetable, first: int, now: int) -> int:
    """The last of the times from `first` up to `now`. It takes a few steps however many there are."""
    if next_time(timetable, first) > now:
        return first
    seconds = range(first, now + 1, SECOND)
    just_before = seconds[bisect_right(seconds, now, key=lambda time: next_time(timetable, time)) - 1]
    return next_time(timetable, just_before)


def local_time(timetable: Timetable, time: int) -> datetime:
    return datetime.fromtimestamp(time // SECOND, _zone(timetable.timezone))


@cache
def _zone(name: str) -> ZoneInfo:
    # The list in `tzdata` leaves out names whose meaning depends on the machine, such as "localtime".
    names = files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()
    if name not in names:
        hint = suggestion(name.title(), names) or " Give an IANA name, such as Europe/Berlin."
        raise InvalidRequestError(f"There is no time zone {name!r}.{hint}")
    return ZoneInfo(name)
