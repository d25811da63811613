from datetime import datetime
from itertools import pairwise

import pytest

from clew import InvalidRequestError
from clew.adapters.server import cron
from clew.core.schedules.definition import Timetable
from clew.core.values.units import DAY, HOUR, MINUTE


def at(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def times(expression, zone, after, count):
    timetable, time, found = Timetable(expression, zone), at(after), []
    for _ in range(count):
        time = cron.next_time(timetable, time)
        found.append(cron.local_time(timetable, time).isoformat(timespec="minutes")[8:])
    return found


@pytest.mark.parametrize(
    "expression, after, expected",
    [
        ("30 2 * * *", "2026-03-28T12:00Z", ["29T03:00+02:00", "30T02:30+02:00"]),
        ("0,30 2,3 * * *", "2026-03-28T12:00Z", ["29T03:00+02:00", "29T03:30+02:00", "30T02:00+02:00"]),
        ("30 2 * * *", "2026-10-24T12:00Z", ["25T02:30+02:00", "26T02:30+01:00"]),
        ("30 2 * * *", "2026-10-25T02:15+01:00", ["26T02:30+01:00"]),
        ("30 * * * *", "2026-03-29T01:00+01:00", ["29T01:30+01:00", "29T03:30+02:00"]),
        ("30 * * * *", "2026-10-25T02:00+02:00", ["25T02:30+02:00", "25T02:30+01:00", "25T03:30+01:00"]),
        ("@daily", "2026-10-24T12:00Z", ["25T00:00+02:00", "26T00:00+01:00"]),
        ("0 9 L feb *", "2027-06-01T00:00Z", ["29T09:00+01:00", "28T09:00+01:00"]),
    ],
)
def test_daylight_saving_neither_loses_nor_repeats_a_daily_time(expression, after, expected):
    assert times(expression, "Europe/Berlin", after, len(expected)) == expected


@pytest.mark.parametrize(
    "zone, change",
    [
        ("Europe/Berlin", "2026-03-29T01:00Z"),
        ("Europe/Berlin", "2026-10-25T01:00Z"),
        ("America/Santiago", "2026-09-06T04:00Z"),
        ("America/Havana", "2026-11-01T05:00Z"),
        ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
        ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
    ],
)
@pytest.mark.parametrize("expression", ["30 2 * * *", "0 0 * * *", "15,45 0-3 * * *", "*/20 * * * *", "*/30 0,2 * * 0"])
def test_around_a_change_the_latest_time_is_the_last_that_stepping_reaches(zone, change, expression):
    timetable = Timetable(expression, zone)
    stepped = [cron.next_time(timetable, at(change) - 8 * DAY)]
    while stepped[-1] < at(change) + DAY:
        stepped.append(cron.next_time(timetable, stepped[-1]))

    for now in range(at(change) - 2 * HOUR, at(change) + 3 * HOUR, 25 * MINUTE + 1):
        latest, following = next(pair for pair in pairwise(stepped) if pair[1] > now)
        assert (cron.latest_time(timetable, stepped[0], now), cron.next_time(timetable, now)) == (latest, following)


@pytest.mark.parametrize(
    "expression, zone, message",
    [
        ("0 2 * *", "UTC", "does not have five fields"),
        ("0 0 2 * * *", "UTC", "does not have five fields"),
        ("@reboot", "UTC", "does not have five fields"),
        ("0 24 * * *", "UTC", "bad hour"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("0 0 * * 1#2/2", "UTC", "is invalid"),
        ("0 0 */30 2 1#3", "UTC", "matches no time"),
        ("@daily", "europe/berlin", 'Did you mean "Europe/Berlin"'),
        ("@daily", "localtime", "no time zone"),
        ("@daily", "../zones", "no time zone"),
    ],
)
def test_a_timetable_that_gives_no_times_is_refused(expression, zone, message):
    with pytest.raises(InvalidRequestError, match=message):
        cron.next_time(Timetable(expression, zone), at("2026-01-01T00:00Z"))
