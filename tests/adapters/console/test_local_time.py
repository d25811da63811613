import zoneinfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew import InvalidRequestError
from clew.adapters.api_contract.timestamps import parse_time
from clew.adapters.console.local_time import LocalTime
from clew.core.values.units import DAY, HOUR, SECOND

PRAGUE = LocalTime("Europe/Prague")
NOON = parse_time("2026-03-01T12:00+01:00")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("03:12", "2026-03-01T02:12:00.999Z"),
        (" 3:12:30 ", "2026-03-01T02:12:30.999Z"),
        ("23:00", "2026-02-28T22:00:00.999Z"),
        ("2026-07-01 14:30", "2026-07-01T12:30:00.999Z"),
        ("2026-02-01", "2026-01-31T23:00:00.999Z"),
        ("2026-02-01T14:30Z", "2026-02-01T14:30:00.999Z"),
        ("2026-02-01T14:30:00.000Z", "2026-02-01T14:30:00.000Z"),
        ("2026-02-27 9:05", "2026-02-27T08:05:00.999Z"),
        ("2026-02-27T9:05+03:00", "2026-02-27T06:05:00.999Z"),
        ("27 Feb 09:05:07", "2026-02-27T08:05:07.999Z"),
        ("20260201", "20260201"),
        ("1,766", "1766"),
    ],
)
def test_a_typed_time_is_in_the_browsers_zone_and_includes_its_whole_second(typed, meant):
    assert str(PRAGUE.read(typed, NOON)) == meant


@pytest.mark.parametrize("typed", ["25:00", "yesterday", "0001-01-01", "-3", "17,66", "31 Feb 09:00", "1 Foo"])
def test_what_is_not_a_time_is_refused(typed):
    with pytest.raises(InvalidRequestError, match="is not a time"):
        PRAGUE.read(typed, NOON)


@pytest.mark.parametrize("name", ["", "Nowhere/Land", "../zone", "Europe", "\0", "x" * 5000])
def test_an_unknown_zone_is_utc(name):
    assert LocalTime(name).full(NOON) == "2026-03-01 11:00:00"


@pytest.mark.parametrize(
    ("start", "end", "labels"),
    [
        ("2026-03-01T10:00:01", "2026-03-01T10:00:31", [f"10:00:{second:02}" for second in range(5, 31, 5)]),
        ("2026-03-01T20:10", "2026-03-02T02:10", ["21:00", "22:00", "23:00", "2 Mar", "01:00", "02:00"]),
        ("2026-03-27T12:00", "2026-03-31T12:00", ["28 Mar", "29 Mar", "30 Mar", "31 Mar"]),
        ("2025-11-15", "2026-04-15", ["Dec 2025", "Jan 2026", "Feb 2026", "Mar 2026", "Apr 2026"]),
        ("1996-06-01", "2026-06-01", [f"Jan {year}" for year in range(2000, 2026, 5)]),
    ],
)
def test_ticks_are_round_in_the_browsers_zone(start, end, labels):
    ticks = PRAGUE.ticks(*(PRAGUE.parse(each, NOON) for each in (start, end)))

    assert [label for _, label in ticks] == labels
    assert all(PRAGUE.full(time).endswith(label if label.count(":") == 2 else ":00") for time, label in ticks)


@pytest.mark.parametrize("typed", ["2026-03-29 02:30", "02:30"])
def test_a_time_that_the_clocks_skip_is_refused(typed):
    with pytest.raises(InvalidRequestError, match="2026-03-29T02:30 does not exist"):
        PRAGUE.read(typed, parse_time("2026-03-29T12:00Z"))


@pytest.mark.parametrize(("latest", "meant"), [("00:45", "00:30"), ("01:15", "00:30"), ("12:00", "01:30")])
def test_a_time_of_day_that_came_twice_is_the_latest_such(latest, meant):
    assert PRAGUE.parse("02:30", parse_time(f"2026-10-25T{latest}Z")) == parse_time(f"2026-10-25T{meant}Z")


def test_a_chart_has_ticks_across_a_change_of_the_clocks():
    assert PRAGUE.ticks(parse_time("2026-03-29T00:00Z"), parse_time("2026-03-29T02:00Z"))


@pytest.mark.parametrize("hour", ["00", "01"])
@pytest.mark.parametrize("typed", ["2026-10-25 02:30:05", "25 Oct 02:30:05", "02:30:05"])
def test_a_time_edited_in_a_repeated_hour_stays_in_the_hour_that_is_shown(hour, typed):
    shown = parse_time(f"2026-10-25T{hour}:30Z")

    assert PRAGUE.parse(typed, shown + 30 * DAY, shown) == shown + 5 * SECOND


@given(st.integers(0, 400 * DAY), st.integers(0, 400 * DAY) | st.integers(0, HOUR), st.integers(0, 3 * DAY))
def test_any_time_that_a_page_displays_can_be_typed_back(offset, age, since_the_page):
    zone, shown = LocalTime("Asia/Kathmandu"), NOON + offset
    time = shown - age

    for displayed in (zone.short(time, shown), zone.full(time)):
        assert zone.read(displayed, shown + since_the_page, shown).time == time // SECOND * SECOND + 999


def test_an_old_zone_name_is_known_on_a_system_without_it():
    zoneinfo.reset_tzpath([])
    zoneinfo.ZoneInfo.clear_cache()
    try:
        assert LocalTime("Asia/Calcutta").full(NOON) == "2026-03-01 16:30:00"
    finally:
        zoneinfo.reset_tzpath()
