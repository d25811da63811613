"""Counting events, and finding them by name."""

import pytest

from clew.adapters.history import events
from clew.core.queues.config import PlanSettings
from tests.adapters.history.logs import entries, random_world
from tests.core.world import ADMIN, BOB, bound


@pytest.mark.usefixtures("miniature")
def test_the_count_is_the_length_of_the_list_for_every_filter_and_caller(record):
    recording = record(world := random_world(10, steps=150))
    log = entries(world)
    early, late = log[len(log) // 3], log[2 * len(log) // 3]
    container = next(each.event.subject for each in log if each.type == "ContainerFinished")
    searches = [
        {},
        {"after": early.position},
        {"since": early.time, "until": late.time},
        {"types": "ContainerFinished", "since": early.time + 1},
        {"subject": "n2", "after": early.position},
        {"actor": "bob"},
        {"search": "work"},
    ]

    for caller, search in [(caller, each) for caller in (ADMIN, BOB) for each in searches] + [
        (ADMIN, {"subject": container})
    ]:
        count = recording.seen_by(caller).count_events(**search)

        assert (count.count, count.exact) == (len(list(recording.seen_by(caller).events(**search))), True), search
        assert count.count or not caller.admin, search
    between = recording.seen_by().events(since=early.time, until=late.time)
    assert [each.position for each in between] == [e.position for e in log if early.time <= e.time <= late.time]


def test_a_count_that_stops_early_says_so(world, recording, monkeypatch):
    monkeypatch.setattr(events, "MAX_DECODED_FOR_A_COUNT", 3)
    monkeypatch.setattr(events, "MAX_COUNTED", 3)
    job = world.run(caller=BOB)

    for caller in ADMIN, BOB:
        count = recording.seen_by(caller).count_events(subject=job.id)
        assert (count.count, count.exact) == (3, False)


def test_a_search_finds_the_queue_the_applications_and_the_reservations_of_that_name(world, recording):
    world.configure({"default": {}, "etl": {"plan": PlanSettings(), "min": bound("8G", vcores=8)}})
    world.add_node()
    named, queued = world.run(name="Nightly ETL"), world.run(queue="etl")
    world.run(name="container_2")
    reservation = world.reserve(1, "1h", "1h", queue="etl", name="for etl")

    def found(text, types, *caller):
        return [each.subject for each in recording.seen_by(*caller).events(search=text, types=types)]

    assert found("etl", "ApplicationSubmitted") == found(named.id[-9:], "ApplicationSubmitted") == [named.id]
    assert found("etl", "ApplicationAccepted") == [named.id, queued.id]
    assert found("FOR ETL", "ReservationAccepted") == [reservation]
    assert len(found("container_2", "ApplicationSubmitted")) == 1
    assert found("nightly", (), BOB) == []
