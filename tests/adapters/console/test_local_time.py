import pytest

from clew import InvalidRequestError
from clew.adapters.api_contract.timestamps import parse_time
from clew.adapters.console.local_time import LocalTime

PRAGUE = LocalTime("Europe/Prague")
NOON = parse_time("2026-03-01T12:00+01:00")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("03:12", "2026-03-01T02:12:00.000Z"),
        (" 3:12:30 ", "2026-03-01T02:12:30.000Z"),
        ("23:00", "2026-02-28T22:00:00.000Z"),
        ("2026-07-01 14:30", "2026-07-01T12:30:00.000Z"),
        ("2026-02-01", "2026-01-31T23:00:00.000Z"),
        ("2026-02-01T14:30Z", "2026-02-01T14:30:00.000Z"),
        ("20260201", "20260201"),
    ],
)
def test_a_typed_time_is_in_the_visitors_zone(typed, meant):
    assert str(PRAGUE.read(typed, NOON)) == meant


@pytest.mark.parametrize("typed", ["25:00", "yesterday", "0001-01-01", "-3"])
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
def test_ticks_are_round_on_the_visitors_own_clock(start, end, labels):
    ticks = PRAGUE.ticks(*(PRAGUE.read(each, NOON).time for each in (start, end)))

    assert [label for _, label in ticks] == labels
    assert all(PRAGUE.full(time).endswith(label if label.count(":") == 2 else ":00") for time, label in ticks)


@pytest.mark.parametrize("typed", ["2026-03-29 02:30", "02:30"])
def test_a_time_that_the_clocks_skip_is_refused(typed):
    with pytest.raises(InvalidRequestError, match="2026-03-29T02:30 does not exist"):
        PRAGUE.read(typed, parse_time("2026-03-29T12:00Z"))


@pytest.mark.parametrize(("latest", "meant"), [("00:45", "00:30"), ("01:15", "00:30"), ("12:00", "01:30")])
def test_a_time_of_day_that_came_twice_is_the_latest_such(latest, meant):
    assert PRAGUE.read("02:30", parse_time(f"2026-10-25T{latest}Z")).time == parse_time(f"2026-10-25T{meant}Z")


def test_a_chart_has_ticks_across_a_change_of_the_clocks():
    assert PRAGUE.ticks(parse_time("2026-03-29T00:00Z"), parse_time("2026-03-29T02:00Z"))
