import pytest
from hypothesis import given
from hypothesis import strategies as st

from clew.core.access.acl import Acl
from clew.core.errors import InvalidRequestError, OverCommitError, PlanningError
from clew.core.queues.config import PlanSettings
from clew.core.reservations import plan_reports
from clew.core.reservations.commands import DeleteReservation
from clew.core.reservations.plan_reports import ListPlans
from clew.core.resources import ZERO, Resource
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND
from tests.core.world import ALICE, BOB, MIDNIGHT, World, size


def with_plan(world, **settings):
    """prod may reserve 4 GiB and 4 vcores."""
    world.configure({"default": {}, "prod": {"plan": PlanSettings(**settings)}})
    world.add_node("8G", 8)
    return world


def plan(world, caller=ALICE, **window):
    (found,) = world.query(ListPlans(queue="prod", **window), caller)
    return found


def bars(report):
    """Minutes from the story's beginning, and vcores."""
    return [
        ((each.start_time - MIDNIGHT) // MINUTE, (each.end_time - MIDNIGHT) // MINUTE, each.reserved.vcores)
        for each in report.intervals
        if each.reserved
    ]


@pytest.mark.parametrize("buckets", [None, 50, 200, 480])
def test_every_night_of_a_short_recurring_booking_is_reported(world, buckets):
    with_plan(world).reserve(4, "2h", "15m", period_ms=DAY)
    world.reserve(1, "7d12h", "1h")

    found = [(end, vcores) for _, end, vcores in bars(plan(world, buckets=buckets))]

    assert found == [*((night * 1440 + 135, 4) for night in range(8)), (7 * 1440 + 13 * 60, 1)]


def test_merged_intervals_give_each_types_peak_and_who_holds_it(world):
    wide = with_plan(world).reserve(3, "0s", "1m", "1M")
    large = world.reserve(1, "2m", "1m", "3G")

    (merged,) = plan(world, end=MIDNIGHT + HOUR, buckets=1).intervals

    assert (merged.exact, merged.reserved, merged.free) == (False, size("3G", 3), size("1G", 1))
    assert merged.reservations == {wide: Resource(0, 3), large: Resource(3072, 0)}


def test_back_to_back_bookings_of_one_size_stay_apart_and_repeats_that_touch_are_joined(world):
    first, second = with_plan(world).reserve(2, "0s", "1h"), world.reserve(2, "1h", "1h", period_ms=HOUR)

    intervals = plan(world, end=MIDNIGHT + DAY).intervals

    assert [(each.end_time - MIDNIGHT, *each.reservations) for each in intervals] == [(HOUR, first), (DAY, second)]


def test_the_capacity_is_the_most_that_the_planner_accepts(world):
    world.configure({"default": {}, "prod": {"plan": PlanSettings()}})
    world.add_node("9G", 9)

    assert (world.queue("prod").steady_fair_share.vcores, plan(world).capacity.vcores) == (5, 4)
    world.reserve(4, "1h", "1h", "1M")
    with pytest.raises(OverCommitError):
        world.reserve(1, "1h", "1h", "1M")


def test_a_limit_on_each_user_is_reported(world):
    assert plan(with_plan(world, user_peak_percent=60)).user_limit == Resource(2457, 2)
    assert plan(with_plan(World())).user_limit is None


def test_bookings_that_the_caller_may_not_list_count_without_being_identified(world):
    own = with_plan(world, view=Acl()).reserve(1, "0s", "1h", name="mine", caller=BOB)
    other = world.reserve(2, "0s", "1h", name="secret")

    report = plan(world, BOB)

    now = report.intervals[0]
    assert (now.reservations, now.unlisted, now.free) == ({own: size("1G", 1)}, size("2G", 2), size("1G", 1))
    assert report.names == {own: "mine"}
    assert other not in repr(report) and "secret" not in repr(report) and "alice" not in repr(report)


def test_with_no_queue_named_only_plans_with_live_reservations_are_listed(world):
    assert with_plan(world).query(ListPlans()) == []
    deleted = world.reserve(1, "0s", "1h")
    world.reserve(1, "1h", "1h")
    world.do(DeleteReservation(deleted))

    assert [(each.queue, bars(each)) for each in world.query(ListPlans())] == [("root.prod", [(60, 120, 1)])]
    world.wait("3h")
    assert world.query(ListPlans()) == []


@pytest.mark.parametrize("buckets", [None, 3])
def test_a_plan_that_changes_too_often_is_reported_in_parts(world, monkeypatch, buckets):
    monkeypatch.setattr(plan_reports, "MAX_CHANGES", 100)
    with_plan(world).reserve(1, "0s", "1s", period_ms=2 * SECOND)
    world.reserve(3, "9m", "10s")
    parts = [plan(world, end=MIDNIGHT + 10 * MINUTE, buckets=buckets)]

    while not parts[-1].complete:
        parts.append(plan(world, start=parts[-1].intervals[-1].end_time, end=parts[0].end_time, buckets=buckets))

    assert 5 < len(parts) < 20
    assert max(each.reserved.vcores for part in parts for each in part.intervals) == 4


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (ListPlans(queue="default"), "takes no reservations"),
        (ListPlans(end=MIDNIGHT), "must end after it begins"),
        (ListPlans(start=-1), "Give a number from 0"),
        (ListPlans(buckets=0), "Give a number from 1"),
    ],
)
def test_mistakes_are_refused(world, query, words):
    with pytest.raises(InvalidRequestError, match=words):
        with_plan(world).query(query)


BOOKINGS = st.tuples(st.integers(1, 3), st.integers(0, 50), st.integers(1, 9), st.sampled_from([0, 0, 10, 15, 30]))


@given(st.lists(BOOKINGS, max_size=6), st.none() | st.integers(1, 30), st.data())
def test_the_planner_accepts_exactly_what_an_interval_reports_as_free(bookings, buckets, data):
    world = with_plan(World())
    for containers, start, duration, period in bookings:
        try:
            world.reserve(containers, f"{start}s", f"{duration}s", period_ms=period * SECOND)
        except PlanningError:
            continue

    intervals = plan(world, end=MIDNIGHT + 2 * MINUTE, buckets=buckets).intervals

    assert [each.start_time for each in intervals] == [MIDNIGHT, *(each.end_time for each in intervals[:-1])]
    assert intervals[-1].end_time == MIDNIGHT + 2 * MINUTE
    assert not buckets or len(intervals) <= 2 * buckets + 1
    assert all(sum(each.reservations.values(), ZERO) == each.reserved for each in intervals)
    chosen = data.draw(st.sampled_from(intervals))
    start, duration = f"{chosen.start_time - MIDNIGHT}ms", f"{chosen.end_time - chosen.start_time}ms"
    if chosen.free:
        world.reserve(chosen.free.vcores, start, duration)
    with pytest.raises(OverCommitError):
        world.reserve(1, start, duration)
