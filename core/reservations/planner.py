"""The greedy planner: where in its window a reservation goes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NoReturn

from clew.core.errors import PlanningError
from clew.core.queues.config import PlanSettings
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage, Segment
from clew.core.reservations.load import Load, SearchBudget, Span
from clew.core.reservations.plan import Booking, Plan
from clew.core.reservations.policies import Limit, Policy
from clew.core.reservations.step_function import Piece, Steps, folded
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
    """The allocation for a valid definition, or a `PlanningError` that says what is lacking. The plan is unchanged.

    `replacing` plans as if that booking were absent. If it is under way, the new allocation may keep its past start.
    """
    policy = Policy(plan, user=user, capacity=capacity, settings=settings, replacing=replacing)
    old = plan.bookings.get(replacing) if replacing else None
    planner = _Planner(definition, policy, old, user=user, late=settings.pack_late, now=now, step=step_ms)
    return planner.allocate(max_container)


class _Stage:
    """A stage in the planner's terms."""

    def __init__(self, number: int, stage: ReservationStage, step: int) -> None:
        self.number = number
        self.container = stage.capability
        self.gang = stage.capability * stage.concurrency
        self.gangs = stage.num_containers // stage.concurrency
        self.duration = _round_up(stage.duration_ms, step)


class _Planner:
    """Places one definition's stages in turn, and never goes back on one."""

    def __init__(
        self,
        definition: ReservationDefinition,
        policy: Policy,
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
        """What the booking that is being replaced has had so far, within the new window."""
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
            if _gangs_in(pieces) < stage.gangs:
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
        # The stages were placed within the policy's other limits.
        self._policy.require_average(booking, self._present)
        return booking.allocation

    def _narrow_window(self, pieces: list[Piece]) -> None:
        if self._late:
            self._end = min(start for start, _, _ in pieces)
        else:
            self._start = max(end for _, end, _ in pieces)

    def _booking(self, segments: Iterable[Segment]) -> Booking:
        return Booking(self._user, _stacked(segments), self._definition.period_ms)

    def _place(self, stage: _Stage) -> list[Piece]:
        """When as many of the stage's gangs as fit would run, and how many at a time."""
        if self._end - self._start < stage.duration:
            return []
        # Left to itself, the planner would put every gang of an update in the past, where nothing is in the way.
        # So the past offers only what was held then. If that is too little, gangs that are still running may grow.
        pieces = self._search(stage, self._present)
        if _gangs_in(pieces) < stage.gangs and self._start < self._present:
            return self._search(stage, self._first_running_start(stage))
        return pieces

    def _first_running_start(self, stage: _Stage) -> int:
        return self._present + self._step - stage.duration

    def _search(self, stage: _Stage, held_until: int) -> list[Piece]:
        """A stage usually fits near the edge of its window, so look there first and widen the view as needed."""
        whole, effort = self._end - self._start, self._policy.effort
        period = self._definition.period_ms
        limits = [Limit(limit.load.plus(self._placed, period), limit.room) for limit in self._policy.limits]
        tight = set(self._tight_in_past(stage, held_until))
        # Every occurrence of a periodic stage is looked at anyway, so a narrow view of one would save nothing.
        seen, view = 0, whole if period else min(2 * stage.duration, whole)
        while True:
            for limit in limits:
                tight.update(self._tight_ahead(stage, limit, self._from_near_edge(seen, view)))
            effort.spend(4 * len(tight) + 16 * len(self._placed))
            free = Steps.lowest(tight, *self._from_near_edge(0, view), ceiling=stage.gangs)
            pieces = _pack(free.mirrored() if self._late else free, stage, effort)
            if view == whole or _gangs_in(pieces) == stage.gangs:
                return [(-end, -start, gangs) for start, end, gangs in pieces] if self._late else pieces
            seen, view = view, min(3 * view, whole)

    def _from_near_edge(self, near: int, far: int) -> Span:
        return (self._end - far, self._end - near) if self._late else (self._start + near, self._start + far)

    def _tight_ahead(self, stage: _Stage, limit: Limit, span: Span) -> Iterable[Piece]:
        """Where in `span` the stage is short of room, in any occurrence that is still to come."""
        period, effort = self._definition.period_ms, self._policy.effort
        start, end = span
        since = max(start, self._present)
        if period:
            spans = limit.load.spans(since, FOREVER, period_ms=period)
            return folded(_tight_pieces(limit, spans, stage, effort), start, period)
        return _tight_pieces(limit, [(since, end)], stage, effort) if since < end else []

    def _tight_in_past(self, stage: _Stage, held_until: int) -> Iterable[Piece]:
        if held_until <= self._start:
            return []
        beyond_held = Load().plus(self._placed, 0).plus(self._held, 0, -1)
        return _tight_pieces(Limit(beyond_held, ZERO), [(self._start, held_until)], stage, self._policy.effort)

    def _refuse(self, stage: _Stage, pieces: list[Piece]) -> NoReturn:
        """Say what is lacking, by putting the gangs that are left at the near edge and asking the policy."""
        name = f"Stage {stage.number}" if len(self._definition.stages) > 1 else "The reservation"
        if self._definition.interpreter is Interpreter.R_ANY and len(self._definition.stages) > 1:
            name = f"No stage fits. {name}"
        window = f"between {format_time(self._start)} and {format_time(max(self._start, self._end))}"
        if (lacking := stage.duration - max(self._end - self._start, 0)) > 0:
            raise PlanningError(
                f"{name} takes {format_duration(stage.duration)}, and the time left for it, {window}, is "
                f"{format_duration(lacking)} too short. Give a later deadline or a shorter duration."
            )
        left = stage.gangs - _gangs_in(pieces)
        problem = f"{name} does not fit {window}"
        if left < stage.gangs:
            problem += f", where there is room for {stage.gangs - left:,} of its {plural(stage.gangs, 'gang')}"
        latest = self._end - stage.duration
        start = latest if self._late else min(max(self._start, self._first_running_start(stage)), latest)
        self._blame(problem, _segments(stage, [*pieces, (start, start + stage.duration, left)]))
        raise PlanningError(f"{problem}: it is short of {stage.gang * left} then. Give it a later deadline.")

    def _require_no_gap(self, stage: _Stage) -> None:
        gaps = [(a.end_time, b.start_time) for a, b in pairwise(_stacked(self._placed)) if a.end_time < b.start_time]
        if gaps:
            start, end = gaps[-1 if self._late else 0]
            problem = (
                f"Stage {stage.number} would leave a gap from {format_time(start)} to {format_time(end)}, "
                "which R_ORDER_NO_GAP forbids"
            )
            edge = end - stage.duration if self._late else start
            self._blame(problem, [Segment(edge, edge + stage.duration, stage.gang)])
            raise PlanningError(f"{problem}: it is short of {stage.gang} then. Use R_ORDER, or another time.")

    def _blame(self, problem: str, wanted: list[Segment]) -> None:
        """Raise the policy's objection to `wanted`. It has none if all that is lacking lies in the past."""
        try:
            self._policy.require_room(self._booking([*self._placed, *wanted]), self._present)
        except PlanningError as objection:
            raise type(objection)(f"{problem}. {objection}") from None


def _pack(free: Steps, stage: _Stage, effort: SearchBudget) -> list[Piece]:
    """At the near edge, place all the gangs that fit for one duration. Move past the tightest moment, and repeat."""
    pieces: list[Piece] = []
    edge, left = free.start, stage.gangs
    while left and edge + stage.duration <= free.end:
        within = free.indexes(edge, edge + stage.duration)
        levels = free.levels[within]
        effort.spend(2 + len(levels) // 8)
        fit = min(levels)
        past_tightest = free.times[within.stop - levels[::-1].index(fit)]
        if fit <= 0:
            edge = past_tightest
            continue
        gangs = min(fit, left)
        pieces.append((edge, edge + stage.duration, gangs))
        require_few_segments(len(pieces))
        free.add(edge, edge + stage.duration, -gangs)
        edge, left = min(past_tightest, edge + stage.duration), left - gangs
    return pieces


def _tight_pieces(limit: Limit, spans: list[Span], stage: _Stage, effort: SearchBudget) -> Iterator[Piece]:
    """The times at which some resource type has no room for all of the stage's gangs, and for how many it has."""
    for name, size in stage.gang.as_dict().items():
        if not size:
            continue
        room, wanted = limit.room[name], stage.gangs
        roomy = room - wanted * size
        for steps in limit.load.over(name, spans, above=roomy, effort=effort):
            gangs = [wanted if level <= roomy else (room - level) // size for level in steps.levels]
            yield from (piece for piece in Steps(steps.times, gangs).pieces() if piece[2] < wanted)


def _segments(stage: _Stage, pieces: Iterable[Piece]) -> list[Segment]:
    return [Segment(start, end, stage.gang * gangs) for start, end, gangs in pieces]


def _gangs_in(pieces: Iterable[Piece]) -> int:
    return sum(gangs for _, _, gangs in pieces)


def _stacked(segments: Iterable[Segment]) -> tuple[Segment, ...]:
    """The sum of segments that may overlap, with equal neighbours joined and empty stretches left out."""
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
