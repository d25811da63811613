"""The greedy planner, which chooses where in its window a reservation goes. YARN's GreedyReservationAgent.

Stages are placed one at a time, with no backtracking. Each starts from the "near edge" of the window: the arrival, or
the deadline if the queue sets `pack_late`. For a stage, the planner works out how many of its gangs would fit at each
time, and then packs gangs from the near edge until all are placed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NoReturn

from clew.core.errors import PlanningError
from clew.core.queues.config import PlanSettings
from clew.core.reservations.booked_load import PlanLoad, SearchBudget, Span
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage, Segment
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.policies import AdmissionPolicy, PlanLimit
from clew.core.reservations.step_function import Piece, StepFunction, fold_into_period
from clew.core.reservations.validation import ORDERED, require_container_fits, require_few_segments
from clew.core.resources import ZERO, Resource
from clew.core.values.units import FOREVER, SECOND, format_duration, format_time, plural


def admit(
    plan: Plan,
    definition: ReservationDefinition,
    *,
    user: str,
    capacity: Resource,
    settings: PlanSettings,
    now: int,
    max_container: Mapping[str, int],
    replacing: str | None = None,
    step_ms: int = SECOND,
) -> tuple[Segment, ...]:
    """Return the allocation for a valid definition, or raise a `PlanningError` saying why not. The plan is unchanged.

    `replacing` plans as if that booking were absent. If it is under way, the new allocation may keep its past start.
    """
    policy = AdmissionPolicy(plan, user=user, capacity=capacity, settings=settings, replacing=replacing)
    old = plan.bookings.get(replacing) if replacing else None
    planner = _Planner(definition, policy, old, user=user, late=settings.pack_late, now=now, step=step_ms)
    return planner.allocate(max_container)


class _Stage:
    """A stage as a number of gangs, with its duration rounded up to the planner's step."""

    def __init__(self, number: int, stage: ReservationStage, step: int) -> None:
        self.number = number
        self.container = stage.capability
        self.gang = stage.capability * stage.concurrency
        self.gangs = stage.num_containers // stage.concurrency
        self.duration = _round_up(stage.duration_ms, step)


class _Planner:
    """Places one definition's stages in turn."""

    def __init__(
        self,
        definition: ReservationDefinition,
        policy: AdmissionPolicy,
        old: Booking | None,
        *,
        user: str,
        late: bool,
        now: int,
        step: int,
    ) -> None:
        self._definition, self._policy, self._user, self._late, self._step = definition, policy, user, late, step
        self._present = now // step * step
        under_way = old is not None and old.start_time <= now < old.end_time
        self._held = old.occurrences(self._earliest_kept(old), self._present) if old and under_way else []
        """The part of the replaced booking that has already passed, within the new window."""
        if self._held:
            self._start = self._held[0].start_time
        else:
            self._start = self._present if definition.arrival <= now else _round_up(definition.arrival, step)
        self._end = definition.deadline // step * step
        self._placed: list[Segment] = []

    def _earliest_kept(self, old: Booking) -> int:
        arrival = self._definition.arrival // self._step * self._step
        return max(arrival, self._present - old.period_ms) if old.period_ms else arrival

    def allocate(self, max_container: Mapping[str, int]) -> tuple[Segment, ...]:
        interpreter = self._definition.interpreter
        stages = [_Stage(number, stage, self._step) for number, stage in enumerate(self._definition.stages, 1)]
        for stage in reversed(stages) if self._late else stages:
            require_container_fits(stage.number, stage.container, max_container)
            pieces = self._place(stage)
            if _gang_count(pieces) < stage.gangs:
                if interpreter is Interpreter.R_ANY and stage is not stages[0 if self._late else -1]:
                    continue
                self._refuse(stage, pieces)
            self._placed += _segments(stage, pieces)
            require_few_segments(len(self._placed))
            if interpreter is Interpreter.R_ANY:
                break
            if interpreter is Interpreter.R_ORDER_NO_GAP:
                self._require_no_gap(stage)
            if interpreter in ORDERED:
                self._narrow_window(pieces)
        booking = self._booking(self._placed)
        require_few_segments(len(booking.allocation))
        # Placement has already obeyed the policy's other limits.
        self._policy.require_average(booking, self._present)
        return booking.allocation

    def _narrow_window(self, pieces: list[Piece]) -> None:
        if self._late:
            self._end = min(start for start, _, _ in pieces)
        else:
            self._start = max(end for _, end, _ in pieces)

    def _booking(self, segments: Iterable[Segment]) -> Booking:
        return Booking(self._user, _sum_segments(segments), self._definition.period_ms)

    def _place(self, stage: _Stage) -> list[Piece]:
        """Place as many of the stage's gangs as fit. Each piece is a start, an end and a number of gangs."""
        if self._end - self._start < stage.duration:
            return []
        # An update could otherwise place every gang in the past, where nothing competes with it. So in the past it may
        # use only what the old booking held. If that is too little, gangs that would still be running may use more.
        pieces = self._search(stage, self._present)
        if _gang_count(pieces) < stage.gangs and self._start < self._present:
            return self._search(stage, self._first_running_start(stage))
        return pieces

    def _first_running_start(self, stage: _Stage) -> int:
        return self._present + self._step - stage.duration

    def _search(self, stage: _Stage, held_until: int) -> list[Piece]:
        """A stage usually fits close to the near edge, so search there first and widen the search as needed."""
        whole, budget = self._end - self._start, self._policy.budget
        period = self._definition.period_ms
        limits = [PlanLimit(limit.load.plus(self._placed, period), limit.maximum) for limit in self._policy.limits]
        shortages = set(self._past_shortages(stage, held_until))
        # Every occurrence of a periodic stage is examined anyway, so a narrow search would save nothing.
        searched, reach = 0, whole if period else min(2 * stage.duration, whole)
        while True:
            for limit in limits:
                shortages.update(self._future_shortages(stage, limit, self._from_near_edge(searched, reach)))
            budget.spend(4 * len(shortages) + 16 * len(self._placed))
            free = StepFunction.minimum(shortages, *self._from_near_edge(0, reach), at_most=stage.gangs)
            pieces = _pack(free.mirrored() if self._late else free, stage, budget)
            if reach == whole or _gang_count(pieces) == stage.gangs:
                return [(-end, -start, gangs) for start, end, gangs in pieces] if self._late else pieces
            searched, reach = reach, min(3 * reach, whole)

    def _from_near_edge(self, near: int, far: int) -> Span:
        return (self._end - far, self._end - near) if self._late else (self._start + near, self._start + far)

    def _future_shortages(self, stage: _Stage, limit: PlanLimit, span: Span) -> Iterable[Piece]:
        """The parts of `span` in which not all of the stage's gangs fit, in any future occurrence."""
        period, budget = self._definition.period_ms, self._policy.budget
        start, end = span
        since = max(start, self._present)
        if period:
            spans = limit.load.spans_to_check(since, FOREVER, period_ms=period)
            return fold_into_period(_shortages(limit, spans, stage, budget), start, period)
        return _shortages(limit, [(since, end)], stage, budget) if since < end else []

    def _past_shortages(self, stage: _Stage, held_until: int) -> Iterable[Piece]:
        if held_until <= self._start:
            return []
        beyond_held = PlanLoad().plus(self._placed, 0).plus(self._held, 0, -1)
        return _shortages(PlanLimit(beyond_held, ZERO), [(self._start, held_until)], stage, self._policy.budget)

    def _refuse(self, stage: _Stage, pieces: list[Piece]) -> NoReturn:
        """Raise an error that names the shortfall. The policy finds it, with the unplaced gangs at the near edge."""
        name = f"Stage {stage.number}" if len(self._definition.stages) > 1 else "The reservation"
        if self._definition.interpreter is Interpreter.R_ANY and len(self._definition.stages) > 1:
            name = f"No stage fits. {name}"
        window = f"between {format_time(self._start)} and {format_time(max(self._start, self._end))}"
        if (lacking := stage.duration - max(self._end - self._start, 0)) > 0:
            raise PlanningError(
                f"{name} takes {format_duration(stage.duration)}, and the time left for it, {window}, is "
                f"{format_duration(lacking)} too short. Give a later deadline or a shorter duration."
            )
        left = stage.gangs - _gang_count(pieces)
        problem = f"{name} does not fit {window}"
        if left < stage.gangs:
            problem += f", where there is room for {stage.gangs - left:,} of its {plural(stage.gangs, 'gang')}"
        latest = self._end - stage.duration
        start = latest if self._late else min(max(self._start, self._first_running_start(stage)), latest)
        self._raise_policy_error(problem, _segments(stage, [*pieces, (start, start + stage.duration, left)]))
        raise PlanningError(f"{problem}: it is short of {stage.gang * left} then. Give it a later deadline.")

    def _require_no_gap(self, stage: _Stage) -> None:
        gaps = [
            (a.end_time, b.start_time) for a, b in pairwise(_sum_segments(self._placed)) if a.end_time < b.start_time
        ]
        if gaps:
            start, end = gaps[-1 if self._late else 0]
            problem = (
                f"Stage {stage.number} would leave a gap from {format_time(start)} to {format_time(end)}, "
                "which R_ORDER_NO_GAP forbids"
            )
            edge = end - stage.duration if self._late else start
            self._raise_policy_error(problem, [Segment(edge, edge + stage.duration, stage.gang)])
            raise PlanningError(f"{problem}: it is short of {stage.gang} then. Use R_ORDER, or another time.")

    def _raise_policy_error(self, problem: str, wanted: list[Segment]) -> None:
        """Raise the policy's error for `wanted`. There is none if the whole shortfall lies in the past."""
        try:
            self._policy.require_within_limits(self._booking([*self._placed, *wanted]), self._present)
        except PlanningError as error:
            raise type(error)(f"{problem}. {error}") from None


def _pack(free: StepFunction, stage: _Stage, budget: SearchBudget) -> list[Piece]:
    """At the near edge, place all the gangs that fit for one duration. Then move past the bottleneck, and repeat."""
    pieces: list[Piece] = []
    edge, left = free.start, stage.gangs
    while left and edge + stage.duration <= free.end:
        within = free.indexes(edge, edge + stage.duration)
        levels = free.levels[within]
        budget.spend(2 + len(levels) // 8)
        fit = min(levels)
        after_bottleneck = free.times[within.stop - levels[::-1].index(fit)]
        if fit <= 0:
            edge = after_bottleneck
            continue
        gangs = min(fit, left)
        pieces.append((edge, edge + stage.duration, gangs))
        require_few_segments(len(pieces))
        free.add(edge, edge + stage.duration, -gangs)
        edge, left = min(after_bottleneck, edge + stage.duration), left - gangs
    return pieces


def _shortages(limit: PlanLimit, spans: list[Span], stage: _Stage, budget: SearchBudget) -> Iterator[Piece]:
    """The intervals in which some resource type cannot hold all of the stage's gangs, and how many it can hold."""
    for name, size in stage.gang.as_dict().items():
        if not size:
            continue
        maximum, wanted = limit.maximum[name], stage.gangs
        ample = maximum - wanted * size
        for steps in limit.load.levels_above(name, spans, above=ample, budget=budget):
            gangs = [wanted if level <= ample else (maximum - level) // size for level in steps.levels]
            yield from (piece for piece in StepFunction(steps.times, gangs).pieces() if piece[2] < wanted)


def _segments(stage: _Stage, pieces: Iterable[Piece]) -> list[Segment]:
    return [Segment(start, end, stage.gang * gangs) for start, end, gangs in pieces]


def _gang_count(pieces: Iterable[Piece]) -> int:
    return sum(gangs for _, _, gangs in pieces)


def _sum_segments(segments: Iterable[Segment]) -> tuple[Segment, ...]:
    """The sum of segments that may overlap, with equal neighbours joined and empty intervals left out."""
    changes: defaultdict[int, Resource] = defaultdict(lambda: ZERO)
    for segment in segments:
        changes[segment.start_time] += segment.resource
        changes[segment.end_time] -= segment.resource
    stacked, level = [], ZERO
    for start, end in pairwise(sorted(time for time, change in changes.items() if change)):
        level += changes[start]
        if level:
            stacked.append(Segment(start, end, level))
    return tuple(stacked)


def _round_up(time: int, step: int) -> int:
    return -(-time // step) * step
