"""Local times around the changes of the clocks. In Berlin, 2037 has them on 29 March and 25 October."""

import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from clew import InvalidRequestError, LocalCluster, Submission
from clew.adapters.api_contract.timestamps import parse_time
from clew.adapters.cli.recurrence import describe_recurrence
from clew.adapters.cli.reservations import _parse_future_time
from clew.core.values.units import DAY, HOUR
from tests.processes import clean_env, run_clew

SKIPPED, TWICE = "2037-03-29T02:30", "2037-10-25T02:30"


@pytest.fixture
def zone(monkeypatch):
    def set_zone(name):
        patch.setenv("TZ", name)
        time.tzset()

    with monkeypatch.context() as patch:
        set_zone("Europe/Berlin")
        yield set_zone
    time.tzset()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    queues = tmp_path_factory.mktemp("times") / "queues.toml"
    queues.write_text("[queues.default]\nreservable = true\n")
    with LocalCluster(queues=queues) as cluster:
        yield cluster


def in_berlin(cluster, *arguments):
    env = clean_env(CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token, TZ="Europe/Berlin")
    return run_clew(*arguments, env=env, check=False)


BOOK = ("reservation", "submit", "--queue", "default", "--duration", "1h")


@pytest.mark.parametrize(
    "command",
    [
        (*BOOK, "--start"),
        (*BOOK, "--deadline"),
        ("reservation", "list", "--since"),
        ("app", "list", "--at"),
        ("usage", "--until"),
    ],
    ids=lambda command: f"{command[0]} {command[-1]}",
)
def test_a_time_that_does_not_exist_is_refused_with_the_cause(cluster, command):
    done = in_berlin(cluster, *command, SKIPPED)

    assert done.returncode == 1
    assert done.stderr.startswith(f"{SKIPPED} does not exist in local time, because the clocks go forward by 1h")


def test_an_ambiguous_time_books_nothing_until_it_has_an_offset(cluster):
    refused = in_berlin(cluster, *BOOK, "--start", TWICE)
    assert refused.returncode == 1
    assert f"{TWICE}+02:00 for the first, or {TWICE}+01:00 for the second" in refused.stderr

    booked = in_berlin(cluster, *BOOK, "--start", f"{TWICE}+01:00").stdout.strip()

    [report] = cluster.client().list_reservations(reservation_id=booked)
    assert report.definition.arrival == parse_time("2037-10-25T01:30Z")


def test_a_daily_reservation_says_what_the_change_of_the_clocks_does_to_it(cluster):
    done = in_berlin(cluster, *BOOK, "--start", "2037-03-28T09:00", "--every", "1d")

    assert "It repeats every 24 hours" in done.stderr
    assert "From 2037-03-29, the start at 09:00 local time comes at 10:00." in done.stderr


def test_a_recurrence_names_the_next_change_that_moves_it(zone):
    start = parse_time("2037-07-01T09:00")

    assert describe_recurrence(start, 6 * HOUR, start).endswith(
        "2037-10-25, the start at 09:00 local time comes at 08:00."
    )
    assert describe_recurrence(start, HOUR, start) == "It repeats every 1h."
    zone("Asia/Tokyo")
    assert describe_recurrence(start, DAY, start) == "It repeats every 24 hours."


@pytest.mark.parametrize("when", [TWICE, SKIPPED, datetime(2037, 10, 25, 2, 30)], ids=str)
def test_a_deadline_needs_a_time_that_comes_once(cluster, zone, when):
    client = cluster.client()
    app = client.submit_application(Submission(unmanaged=True))

    with pytest.raises(InvalidRequestError, match="in local time"):
        client.update_application_deadline(app, when)


def test_a_time_of_day_is_checked_on_the_day_that_it_next_comes(zone):
    for evening, cause in (("2037-03-28T20:00", "does not exist"), ("2037-10-24T20:00", "is ambiguous")):
        with pytest.raises(InvalidRequestError, match=cause):
            _parse_future_time("02:30", parse_time(evening))
    assert _parse_future_time("02:30", parse_time("2037-03-29T12:00")) == parse_time("2037-03-30T00:30Z")
    assert _parse_future_time("09:00", parse_time("2037-03-28T12:00")) == parse_time("2037-03-29T07:00Z")


def test_a_query_takes_the_first_of_a_time_that_comes_twice(zone):
    assert parse_time(TWICE) == parse_time("2037-10-25T00:30Z")


def test_a_datetime_says_which_by_its_fold_or_zone_and_must_exist(zone):
    assert parse_time(datetime(2037, 10, 25, 2, 30, fold=1), scheduling=True) == parse_time("2037-10-25T01:30Z")
    assert parse_time(datetime(2037, 3, 29, 2, 30, tzinfo=UTC)) == parse_time(f"{SKIPPED}Z")
    with pytest.raises(InvalidRequestError, match="go forward by 30m"):
        parse_time(datetime(2026, 10, 4, 2, 15, tzinfo=ZoneInfo("Australia/Lord_Howe")))


def test_a_date_is_the_start_of_its_day_where_midnight_is_skipped(zone):
    zone("America/Santiago")

    assert parse_time("2024-09-08") == parse_time("2024-09-08T01:00-03:00")
