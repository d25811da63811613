from clew.core.reservations.definition import Segment
from clew.core.reservations.plan import Booking, Plan
from clew.core.resources import ZERO, Resource
from clew.core.values.units import DAY, FOREVER

ONE, TWO = Resource(0, 1), Resource(0, 2)
PARTS = (Segment(110, 120, ONE), Segment(130, 140, TWO))


def plan_of(**bookings):
    plan = Plan()
    for reservation_id, (start, end, resource, *period) in bookings.items():
        plan.add(reservation_id, Booking("ann", (Segment(start, end, resource),), *period))
    return plan


def test_a_one_off_booking_holds_room_only_in_its_segments():
    booking = Booking("ann", PARTS)

    assert (booking.start_time, booking.end_time) == (110, 140)
    assert [booking.reserved_at(time) for time in (109, 110, 120, 139, 140)] == [ZERO, ONE, ZERO, TWO, ZERO]
    assert [booking.next_change(time) for time in (0, 110, 120, 139, 140)] == [110, 120, 130, 140, None]


def test_a_periodic_booking_repeats_from_its_first_occurrence():
    booking = Booking("ann", PARTS, period_ms=100)

    assert booking.end_time == FOREVER
    assert [booking.reserved_at(time) for time in (10, 210, 10**15 + 35)] == [ZERO, ONE, TWO]
    assert [booking.next_change(time) for time in (0, 140, 210)] == [110, 210, 220]
    assert booking.occurrences(135, 215) == [Segment(135, 140, TWO), Segment(210, 215, ONE)]


def test_the_latest_booking_in_an_excess_is_dropped_and_bystanders_are_kept():
    plan = plan_of(
        first=(0, 10, TWO), second=(5, 15, TWO), elsewhere=(20, 30, TWO), other_type=(0, 10, Resource(512, 0))
    )

    assert plan.overbooked(Resource(512, 4), 0, 100) == []
    assert plan.overbooked(Resource(512, 3), 0, 100) == ["second"]
    assert plan.overbooked(Resource(512, 3), 10, 100) == []
    assert plan.overbooked(ZERO, 0, 100) == ["other_type", "elsewhere", "second", "first"]


def test_an_update_makes_a_booking_the_latest():
    plan = plan_of(first=(0, 10, TWO), second=(0, 10, TWO))

    plan.add("first", Booking("ann", (Segment(0, 10, ONE),)))

    assert plan.overbooked(TWO, 0, 10) == ["first"]


def test_an_excess_is_found_however_far_ahead_until_its_cause_is_removed():
    far = 30_000 * DAY
    plan = plan_of(far=(far, far + 10, TWO), daily=(5, 15, TWO, DAY))

    assert plan.overbooked(TWO, 0, far) == []
    assert plan.overbooked(TWO, 0, FOREVER) == ["daily"]
    plan.remove("far")
    assert plan.overbooked(TWO, 0, FOREVER) == []
