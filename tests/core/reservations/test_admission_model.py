"""Admission against a model that looks at every step of time. A step is 1 ms here."""

from fractions import Fraction

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from clew.core.errors import PlanningError
from clew.core.queues.config import PlanSettings
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage, Segment
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.planner import admit
from clew.core.resources import Resource
from clew.core.values.units import FOREVER

TYPES = ("vcores", "gpus")
CAPACITY = Resource(0, 10, gpus=4)
HORIZON = 200
"""More than two cycles and a policy window past every deadline."""
PERIODS = st.sampled_from([0, 0, 0, 4, 6, 12])
SIZES = st.sampled_from([Resource(0, 1), Resource(0, 2), Resource(0, 1, gpus=1), Resource(0, 0, gpus=1)])
TIMES = st.integers(0, 12) | st.integers(0, 100)
USERS = st.sampled_from(["ann", "bo"])
SETTINGS = st.builds(
    PlanSettings,
    window_ms=st.sampled_from([3, 10, 25]),
    user_peak_percent=st.sampled_from([100.0, 65.0]),
    user_average_percent=st.sampled_from([100.0, 45.0, 25.0]),
    pack_late=st.booleans(),
)
thorough = settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])


@st.composite
def stages(draw):
    gang = draw(st.integers(1, 4))
    return ReservationStage(
        capability=draw(SIZES),
        concurrency=gang,
        num_containers=gang * draw(st.integers(1, 4)),
        duration_ms=draw(st.integers(1, 3) | st.integers(1, 30)),
    )


@st.composite
def definitions(draw):
    arrival, period = draw(TIMES), draw(PERIODS)
    return ReservationDefinition(
        arrival=arrival,
        deadline=arrival + (period or 40) - draw(st.integers(0, (period or 40) - 1)),
        stages=tuple(draw(st.lists(stages(), min_size=1, max_size=3))),
        interpreter=draw(st.sampled_from(Interpreter)),
        period_ms=period,
    )


@st.composite
def bookings(draw):
    start, period = draw(TIMES), draw(PERIODS)
    segment = Segment(start, start + draw(st.integers(1, period or 40)), draw(SIZES) * draw(st.integers(1, 4)))
    return Booking(draw(USERS), (segment,), period)


def levels(bookings):
    """For each type, the amount booked at each step."""
    held = {name: [0] * HORIZON for name in TYPES}
    for booking in bookings:
        for segment in booking.allocation:
            for first in range(segment.start_time, segment.end_time):
                for time in range(first, HORIZON, booking.period_ms or HORIZON):
                    for name in TYPES:
                        held[name][time] += segment.resource[name]
    return held


def keeps_limits(others, booking, rules, now):
    """Whether every limit holds wherever the booking has a part, from `now` on."""
    new, everyone = levels([booking]), levels([*others, booking])
    own = levels([*(other for other in others if other.user == booking.user), booking])
    for name in TYPES:
        times = [time for time in range(now, HORIZON) if new[name][time]]
        average = CAPACITY[name] * Fraction(rules.user_average_percent) / 100 * rules.window_ms
        ends = {time + 1 + lag for time in times for lag in range(-1, rules.window_ms + 1)}
        if (
            any(everyone[name][time] > CAPACITY[name] for time in times)
            or any(own[name][time] * 100 > CAPACITY[name] * rules.user_peak_percent for time in times)
            or (
                rules.user_average_percent < 100
                and any(sum(own[name][max(end - rules.window_ms, 0) : end]) > average for end in ends)
            )
        ):
            return False
    return True


def try_to_admit(plan, definition, user, rules, now=0, replacing=None):
    try:
        allocation = admit(
            plan,
            definition,
            user=user,
            capacity=CAPACITY,
            settings=rules,
            now=now,
            max_container={},
            replacing=replacing,
            step_ms=1,
        )
    except PlanningError:
        return None
    return Booking(user, allocation, definition.period_ms)


def plan_of(bookings):
    plan = Plan()
    for number, booking in enumerate(bookings):
        plan.add(str(number), booking)
    return plan


def greedy(others, definition, user, rules):
    """Each gang in turn takes the nearest start, at or past the last one's, at which it fits in every occurrence."""
    everyone, own = levels(others), levels(other for other in others if other.user == user)
    free = {
        name: [
            min(CAPACITY[name] - total, int(CAPACITY[name] * rules.user_peak_percent / 100) - mine)
            for total, mine in zip(everyone[name], own[name], strict=True)
        ]
        for name in TYPES
    }
    (stage,), period = definition.stages, definition.period_ms
    gang = stage.capability * stage.concurrency
    starts = range(definition.arrival, definition.deadline - stage.duration_ms + 1)
    placed = []
    for start in reversed(starts) if rules.pack_late else starts:
        times = [
            t for first in range(start, start + stage.duration_ms) for t in range(first, HORIZON, period or HORIZON)
        ]
        needs = [(name, time) for name in TYPES if gang[name] for time in times]
        while len(placed) * stage.concurrency < stage.num_containers and all(free[n][t] >= gang[n] for n, t in needs):
            placed.append(Booking(user, (Segment(start, start + stage.duration_ms, gang),), period))
            for name, time in needs:
                free[name][time] -= gang[name]
    return placed if len(placed) * stage.concurrency == stage.num_containers else None


@thorough
@given(SETTINGS, st.lists(st.tuples(definitions(), USERS, st.integers(0, 3), st.sampled_from("abcd")), max_size=12))
def test_what_is_admitted_keeps_every_limit_and_holds_what_was_asked(rules, requests):
    plan, now = Plan(), 0
    for definition, user, wait, reservation_id in requests:
        now += wait
        old = plan.bookings.get(reservation_id)
        booking = try_to_admit(plan, definition, user, rules, now, reservation_id)
        if booking is None:
            continue
        others = [other for other_id, other in plan.bookings.items() if other_id != reservation_id]
        assert keeps_limits(others, booking, rules, now)
        assert booking.start_time >= max(definition.arrival, min(now, old.start_time) if old else now)
        assert booking.allocation[-1].end_time <= definition.deadline
        held = Resource.total(part.resource * (part.end_time - part.start_time) for part in booking.allocation)
        asked = [stage.capability * (stage.num_containers * stage.duration_ms) for stage in definition.stages]
        assert held in (asked if definition.interpreter is Interpreter.R_ANY else [Resource.total(asked)])
        plan.add(reservation_id, booking)
        assert plan.overbooked(CAPACITY, now, FOREVER) == []


@thorough
@given(SETTINGS, st.lists(bookings(), max_size=6), definitions(), stages(), USERS)
def test_a_stage_goes_where_the_model_puts_it_and_is_refused_only_if_the_model_refuses(
    rules, others, definition, stage, user
):
    definition = ReservationDefinition(
        arrival=definition.arrival, deadline=definition.deadline, period_ms=definition.period_ms, stages=(stage,)
    )

    booking = try_to_admit(plan_of(others), definition, user, rules)

    gangs = greedy(others, definition, user, rules)
    parts = tuple(gang.allocation[0] for gang in gangs or [])
    if gangs and keeps_limits(others, Booking(user, parts, definition.period_ms), rules, 0):
        assert booking and levels([booking]) == levels(gangs)
    else:
        assert booking is None


@thorough
@given(st.lists(bookings(), max_size=8), SIZES, st.integers(0, 5), TIMES, st.integers(1, 100))
def test_overbooked_drops_what_the_model_drops(all_bookings, size, count, start, length):
    capacity, kept, dropped = size * count, dict(enumerate(all_bookings)), []
    for number in reversed(range(len(all_bookings))):
        everyone, own = levels(kept.values()), levels([kept[number]])
        if any(own[n][t] and everyone[n][t] > capacity[n] for n in TYPES for t in range(start, start + length)):
            dropped.append(str(number))
            del kept[number]

    assert plan_of(all_bookings).overbooked(capacity, start, start + length) == dropped
