"""How long it takes to admit or refuse a reservation with 1,000 in the plan. The target is 10 ms or less."""

import random
import statistics
import time
from collections.abc import Callable
from contextlib import suppress

from clew.core.errors import PlanningError
from clew.core.queues.config import PlanSettings
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage, Segment
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.planner import admit
from clew.core.reservations.validation import require_valid
from clew.core.resources import Resource
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND

RESERVATIONS = 1000
TRIALS = 60
"""The number of requests of each kind."""
REPEATS = 3
"""A trial counts its quickest repeat, so that the worst time is that of the hardest request and not of a busy host."""
NOW = 20_000 * DAY
WEEK = 7 * DAY
CAPACITY = Resource(memory_mb=1600 * 1024, vcores=400, gpus=32)
SETTINGS = PlanSettings(user_peak_percent=75, user_average_percent=10)
USERS = [f"user{number}" for number in range(20)]


def stage(rng: random.Random, containers: int = 0, gang: int = 0) -> ReservationStage:
    containers = containers or rng.choice([2, 4, 8, 16])
    return ReservationStage(
        capability=Resource(rng.choice([2048, 4096, 8192]), rng.choice([1, 2]), gpus=int(rng.random() < 0.1)),
        num_containers=containers,
        concurrency=gang or containers,
        duration_ms=rng.randrange(10 * MINUTE, 4 * HOUR, SECOND),
    )


def within(rng: random.Random, window: int, *stages: ReservationStage, period: int = 0) -> ReservationDefinition:
    arrival = NOW + rng.randrange(0, DAY if period else WEEK - window + SECOND, SECOND)
    return ReservationDefinition(
        arrival=arrival, deadline=arrival + window, stages=stages, interpreter=Interpreter.R_ORDER, period_ms=period
    )


def narrow(rng: random.Random) -> ReservationDefinition:
    return within(rng, 5 * HOUR, stage(rng))


def daily(rng: random.Random) -> ReservationDefinition:
    return within(rng, 8 * HOUR, stage(rng), period=DAY)


def hourly(rng: random.Random) -> ReservationDefinition:
    short = ReservationStage(capability=Resource(4096, 1), num_containers=4, concurrency=4, duration_ms=5 * MINUTE)
    return within(rng, 20 * MINUTE, short, period=HOUR)


def week_wide(rng: random.Random) -> ReservationDefinition:
    return within(rng, WEEK, *(stage(rng, containers=64, gang=16) for _ in range(3)))


def too_large(rng: random.Random) -> ReservationDefinition:
    """Fits the plan and the quota, but no gap between the other bookings, so the whole week is searched."""
    gang = ReservationStage(capability=Resource(5120, 1), num_containers=300, concurrency=300, duration_ms=3 * HOUR)
    return within(rng, WEEK, gang)


KINDS: list[Callable[[random.Random], ReservationDefinition]] = [narrow, week_wide, daily, hourly, too_large]


def decide(plan: Plan, definition: ReservationDefinition, user: str) -> tuple[Segment, ...] | None:
    require_valid(definition, now=NOW, capacity=CAPACITY)
    with suppress(PlanningError):
        return admit(plan, definition, user=user, capacity=CAPACITY, settings=SETTINGS, now=NOW, max_container={})
    return None


def full_plan(rng: random.Random) -> Plan:
    """A week of one-off bookings from twenty users, among 50 that repeat daily and 5 that repeat hourly."""
    plan = Plan()
    for kind, count in (hourly, 5), (daily, 55), (narrow, RESERVATIONS):
        for _ in range(10 * count):
            definition, user = kind(rng), rng.choice(USERS)
            if len(plan.bookings) < count and (allocation := decide(plan, definition, user)):
                plan.add(str(len(plan.bookings)), Booking(user, allocation, definition.period_ms))
    return plan


def measure() -> dict[str, float]:
    rng = random.Random(1)
    plan = full_plan(rng)
    figures: dict[str, float] = {}
    every, refused = [], 0
    for kind in KINDS:
        times = []
        for _ in range(TRIALS):
            definition, user = kind(rng), rng.choice(USERS)
            repeats = []
            for _ in range(REPEATS):
                began = time.perf_counter()
                allocation = decide(plan, definition, user)
                repeats.append((time.perf_counter() - began) * 1000)
            times.append(min(repeats))
            refused += allocation is None
        figures[f"{kind.__name__}_median_ms"] = statistics.median(times)
        figures[f"{kind.__name__}_worst_ms"] = max(times)
        every += times
    return {
        "reservations": len(plan.bookings),
        "requests": len(every),
        "refused": refused,
        "median_ms": statistics.median(every),
        "worst_ms": max(every),
    } | figures


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:24}{value:10.4g}")
