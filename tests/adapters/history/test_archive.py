"""Lists that span memory and the archive."""

import itertools

import pytest

from clew.core.applications.reports import CountApplications, ListApplications
from clew.core.state.application_filter import ApplicationOrder
from tests.adapters.history.logs import random_world

SORT_KEYS = {
    ApplicationOrder.SUBMITTED: lambda app: app.start_time,
    ApplicationOrder.WAIT: lambda app: app.wait_ms,
    ApplicationOrder.FINISHED: lambda app: app.finish_time or float("inf"),
}


@pytest.fixture(scope="module")
def busy_world():
    return random_world(10, steps=400)


def test_every_order_pages_forwards_and_backwards_through_the_archive(record, busy_world, monkeypatch):
    monkeypatch.setattr("clew.core.state.finished._PAGE_SIZE", 3)
    recording = record(busy_world)
    for order, reverse in itertools.product(ApplicationOrder, (False, True)):
        whole = busy_world.query(ListApplications(order=order, reverse=reverse))
        keys, ids = list(map(SORT_KEYS[order], whole)), [app.application_id for app in whole]
        assert keys == sorted(keys, reverse=not reverse) and len(set(keys)) > 5

        paged = []
        while page := recording.ask(
            ListApplications(order=order, reverse=reverse, before=paged[-1] if paged else None, limit=7)
        ):
            paged += [app.application_id for app in page]
        previous = recording.ask(ListApplications(order=order, reverse=not reverse, before=ids[14], limit=7))

        assert paged == ids
        assert [app.application_id for app in reversed(previous)] == ids[7:14]


def test_the_count_is_the_length_of_the_list(record, busy_world):
    recording = record(busy_world)
    middle = busy_world.query(ListApplications())[10].start_time
    for filters in {}, {"users": ("bob",)}, {"final_statuses": ("FAILED",)}, {"since": middle}, {"node": "n2"}:
        expected = len(busy_world.query(ListApplications(**filters)))

        assert recording.ask(CountApplications(**filters)) == expected > 0, filters
        assert recording.ask(CountApplications(**filters, limit=2)) == min(expected, 2)
