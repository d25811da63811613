"""Admission, as stories about a plan of 10 vcores."""

import pytest

from clew.core.errors import OverCommitError, PlanningError, PlanningQuotaError
from clew.core.queues.config import PlanSettings, SharingPolicy
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.planner import admit
from clew.core.reservations.validation import InvalidReservationError, require_valid
from clew.core.resources import Resource
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND

CAPACITY = Resource(memory_mb=10_240, vcores=10, gpus=2)


class Desk:
    """Takes reservations. Times are hours since the start of 1970."""

    def __init__(self, **settings):
        self.plan, self.settings = Plan(), PlanSettings(**settings)
        self.now, self.capacity, self.max_container = 0, CAPACITY, {}

    def book(self, arrival, deadline, *stages, id=None, user="ann", every=0, how=Interpreter.R_ALL):
        """The allocation, as (start, end, vcores)."""
        definition = ReservationDefinition(
            arrival=ms(arrival), deadline=ms(deadline), stages=stages, interpreter=how, period_ms=ms(every)
        )
        require_valid(definition, now=ms(self.now), capacity=self.capacity)
        allocation = admit(
            self.plan,
            definition,
            user=user,
            capacity=self.capacity,
            settings=self.settings,
            now=ms(self.now),
            max_container=self.max_container,
            replacing=id,
        )
        self.plan.add(id or str(len(self.plan.bookings)), Booking(user, allocation, definition.period_ms))
        return [(part.start_time / HOUR, part.end_time / HOUR, part.resource.vcores) for part in allocation]


def ms(hours):
    return round(hours * HOUR)


def cores(count, hours, gang=None, gpus=0):
    return ReservationStage(
        capability=Resource(1, 1, gpus=gpus), num_containers=count, concurrency=gang or count, duration_ms=ms(hours)
    )


@pytest.fixture
def desk():
    return Desk()


def test_a_gang_waits_until_all_of_it_fits(desk):
    desk.book(1, 3, cores(7, 2))

    assert desk.book(0, 9, cores(4, 2)) == [(3, 5, 4)]


def test_separate_gangs_take_what_room_there_is(desk):
    desk.book(0, 3, cores(7, 3))

    assert desk.book(0, 9, cores(8, 2, gang=2)) == [(0, 3, 2), (3, 4, 6), (4, 5, 4)]


def test_packing_late_works_back_from_the_deadline():
    desk = Desk(pack_late=True)
    desk.book(8, 9, cores(10, 1))

    assert desk.book(0, 9, cores(2, 1), cores(3, 2), how=Interpreter.R_ORDER) == [(5, 6, 2), (6, 8, 3)]


def test_all_stages_may_overlap_but_share_the_room(desk):
    assert desk.book(0, 9, cores(6, 2), cores(3, 1), cores(5, 1)) == [(0, 1, 9), (1, 2, 6), (2, 3, 5)]


@pytest.mark.parametrize(("late", "expected"), [(False, [(0, 1, 3)]), (True, [(1, 2, 2)])])
def test_any_takes_the_first_stage_that_fits_in_planning_order(late, expected):
    stages = cores(11, 1), cores(3, 1), cores(2, 1), cores(1, 5)

    assert Desk(pack_late=late).book(0, 2, *stages, how=Interpreter.R_ANY) == expected


def test_any_is_refused_when_no_stage_fits(desk):
    with pytest.raises(OverCommitError, match=r"No stage fits.*short of 2 vcores"):
        desk.book(0, 2, cores(11, 1), cores(12, 1), how=Interpreter.R_ANY)


def test_ordered_stages_may_pause_unless_gaps_are_forbidden(desk):
    desk.book(1, 2, cores(9, 1))
    stages = cores(2, 1), cores(4, 1)

    with pytest.raises(OverCommitError, match=r"gap from .*T01:00:00Z to .*T02:00:00Z.*short of 3 vcores"):
        desk.book(0, 9, *stages, how=Interpreter.R_ORDER_NO_GAP)
    assert desk.book(0, 9, *stages, how=Interpreter.R_ORDER) == [(0, 1, 2), (2, 3, 4)]


def test_any_resource_type_can_be_the_one_that_is_short(desk):
    desk.book(0, 1, cores(2, 1, gpus=1))

    with pytest.raises(OverCommitError, match="short of 1 GPU from"):
        desk.book(0, 1, cores(1, 1, gpus=1))


def test_a_type_that_is_overbooked_does_not_stop_those_who_need_none(desk):
    desk.book(0, 1, cores(2, 1, gpus=1))
    desk.capacity = Resource(10_240, 10)

    assert desk.book(0, 1, cores(8, 1)) == [(0, 1, 8)]


def test_a_container_must_be_one_that_the_queue_allows(desk):
    desk.max_container = {"gpus": 1}

    with pytest.raises(InvalidReservationError, match="containers of 2 GPUs, and the queue allows 1 GPU"):
        desk.book(0, 1, cores(1, 1, gpus=2))


def test_starting_now_for_exactly_the_window_fits(desk):
    desk.now = 1 + 400 / HOUR

    assert desk.book(desk.now, desk.now + 1, cores(1, 1)) == [(1, 2, 1)]


def test_an_arrival_in_the_past_means_now(desk):
    desk.now = 5

    assert desk.book(0, 9, cores(1, 1)) == [(5, 6, 1)]
    with pytest.raises(PlanningError, match=r"takes 5h.*T05:00:00Z and .*T09:00:00Z, is 1h too short"):
        desk.book(0, 9, cores(1, 5))


def test_a_refused_extension_names_its_shortfall_and_keeps_the_booking(desk):
    desk.book(10, 11, cores(6, 1), id="R1")
    desk.book(11, 12, cores(8, 1), id="R2")
    before = dict(desk.plan.bookings)
    desk.now = 10.5

    with pytest.raises(OverCommitError, match="short of 4 vcores from 1970-01-01T11:00:00Z to 1970-01-01T11:30:00Z"):
        desk.book(10, 11.5, cores(6, 1.5), id="R1")
    with pytest.raises(OverCommitError, match=r"short of 2 vcores from .*T10:40:00Z to .*T10:50:00Z"):
        desk.book(10 + 4 / 6, 10 + 5 / 6, cores(6, 1 / 6))
    assert desk.plan.bookings == before


def test_a_reservation_under_way_can_grow_though_the_past_was_full(desk):
    desk.book(10, 11, cores(6, 1), id="mine")
    desk.book(10, 10.5, cores(4, 0.5))
    desk.now = 10.5

    assert desk.book(10, 11.5, cores(9, 1.5), id="mine") == [(10, 11.5, 9)]


def test_an_update_does_not_move_work_that_is_still_to_come_into_the_past(desk):
    desk.book(0, 9, cores(8, 9))
    assert desk.book(1, 9, cores(8, 1, gang=2), id="mine") == [(1, 5, 2)]
    desk.now = 2.5

    assert desk.book(0, 9, cores(10, 1, gang=2), id="mine") == [(1, 6, 2)]


def test_a_nightly_reservation_can_be_extended_while_it_runs(desk):
    desk.book(2, 4, cores(6, 2), every=24, id="nightly")
    desk.now = 51

    assert desk.book(50, 53, cores(6, 3), every=24, id="nightly") == [(50, 53, 6)]


def test_a_one_off_decades_ahead_avoids_a_nightly_reservation(desk):
    desk.book(2, 4, cores(6, 2), every=24)
    day = 24 * 365 * 40

    assert desk.book(day + 1, day + 9, cores(6, 2)) == [(day + 4, day + 6, 6)]


def test_a_nightly_reservation_avoids_a_one_off_decades_ahead(desk):
    day = 24 * 365 * 40
    desk.book(day + 2, day + 4, cores(6, 2))

    with pytest.raises(OverCommitError, match="short of 2 vcores from 2009-12-22T03:00:00Z to 2009-12-22T04:00:00Z"):
        desk.book(3, 5, cores(6, 2), every=24)
    assert desk.book(1, 9, cores(6, 2), every=24) == [(4, 6, 6)]


def test_a_reservation_that_repeats_is_no_obstacle_before_its_first_occurrence(desk):
    desk.book(48, 49, cores(10, 1), every=24)

    assert desk.book(24, 25, cores(10, 1)) == [(24, 25, 10)]


def test_different_periods_meet_where_their_cycles_do(desk):
    desk.book(0, 1, cores(6, 1), every=8)

    assert desk.book(1, 4, cores(6, 1), every=6) == [(1, 2, 6)]
    assert desk.book(2, 4, cores(6, 1), every=6) == [(3, 4, 6)]


def test_a_user_is_steered_around_their_peak_quota():
    desk = Desk(user_peak_percent=50)
    desk.book(0, 1, cores(4, 1))

    with pytest.raises(PlanningQuotaError, match=r"ann may reserve 50% .*5 vcores.*short of 1 vcore from"):
        desk.book(0, 1, cores(2, 1))
    assert desk.book(0, 9, cores(2, 1)) == [(1, 2, 2)]
    assert desk.book(0, 9, cores(5, 1), user="bo") == [(0, 1, 5)]


def test_the_average_quota_may_be_met_exactly_and_counts_the_past():
    desk = Desk(user_average_percent=25)
    desk.book(0, 5, cores(10, 5))
    desk.now = 6
    desk.book(20, 21, cores(10, 1))

    with pytest.raises(PlanningQuotaError) as refusal:
        desk.book(22, 23, cores(1, SECOND / HOUR))
    assert "25% of the plan on average over any 1d" in str(refusal.value)
    assert "60 vcore-hours" in str(refusal.value)
    assert "1 vcore-second" in str(refusal.value)
    assert desk.book(24, 29, cores(10, 5)) == [(24, 29, 10)]


def test_exactly_the_average_may_be_held_for_longer_than_the_window():
    assert Desk(user_average_percent=30).book(0, 100, cores(3, 100)) == [(0, 100, 3)]


def test_quotas_do_not_apply_under_no_overcommit():
    desk = Desk(policy=SharingPolicy.NO_OVERCOMMIT, user_peak_percent=10, user_average_percent=1)

    assert desk.book(0, 9, cores(10, 9)) == [(0, 9, 10)]


def test_a_reservation_in_too_many_parts_is_refused(desk):
    with pytest.raises(InvalidReservationError, match="more than 1,000 parts"):
        desk.book(0, 1000, cores(1_000_000, SECOND / HOUR, gang=1))


def test_a_search_that_would_take_long_is_refused(desk):
    desk.book(0, 2 * SECOND / HOUR, cores(6, SECOND / HOUR), every=2 * SECOND / HOUR)
    years = 50 * 365 * DAY / HOUR

    with pytest.raises(PlanningError, match="Narrow its window"):
        desk.book(0, years, cores(6, MINUTE / HOUR))
    assert desk.book(0, years, cores(4, years)) == [(0, years, 4)]
