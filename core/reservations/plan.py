"""A reservable queue's plan: the bookings that the planner has accepted."""

from bisect import bisect_right
from collections.abc import Mapping
from functools import reduce
from operator import attrgetter

from msgspec import Struct

from clew.core.reservations.booked_load import PlanLoad, SearchBudget
from clew.core.reservations.definition import Segment
from clew.core.resources import ZERO, Resource
from clew.core.values.units import FOREVER

_END_TIME = attrgetter("end_time")


class Booking(Struct, frozen=True):
    """A user's allocation: one or more segments, in order and not overlapping."""

    user: str
    allocation: tuple[Segment, ...]
    period_ms: int = 0
    """If above 0, the allocation repeats for ever with this period, and is no longer than it."""

    @property
    def start_time(self) -> int:
        return self.allocation[0].start_time

    @property
    def end_time(self) -> int:
        return FOREVER if self.period_ms else self.allocation[-1].end_time

    def reserved_at(self, time: int) -> Resource:
        segment = self._first_ending_after(time)
        return segment.resource if segment and segment.start_time <= time else ZERO

    def next_change(self, after: int) -> int | None:
        """The first time later than `after` at which a segment starts or ends."""
        segment = self._first_ending_after(after)
        if segment is None:
            return None
        return segment.start_time if segment.start_time > after else segment.end_time

    def occurrences(self, start: int, end: int) -> list[Segment]:
        """The segments from `start` to `end`, clipped to those times. For a periodic booking, `end` must be near."""
        found = []
        while (segment := self._first_ending_after(start)) and max(start, segment.start_time) < end:
            found.append(Segment(max(start, segment.start_time), min(end, segment.end_time), segment.resource))
            start = segment.end_time
        return found

    def occurrence_at(self, time: int) -> Segment:
        """The start, end and peak of the occurrence under way at `time`, or of the next. A one-off has only one."""
        shift = self._shift(time)
        peak = reduce(Resource.max, (segment.resource for segment in self.allocation))
        return Segment(self.start_time + shift, self.allocation[-1].end_time + shift, peak)

    def _shift(self, time: int) -> int:
        """How long after the first occurrence comes the one that is under way at `time`, or else the next."""
        overrun = time - self.allocation[-1].end_time
        return (overrun // self.period_ms + 1) * self.period_ms if overrun >= 0 and self.period_ms else 0

    def _first_ending_after(self, time: int) -> Segment | None:
        if time >= self.allocation[-1].end_time and not self.period_ms:
            return None
        shift = self._shift(time)
        segment = self.allocation[bisect_right(self.allocation, time - shift, key=_END_TIME)]
        return Segment(segment.start_time + shift, segment.end_time + shift, segment.resource)


class Plan:
    """One queue's bookings, in order of acceptance."""

    def __init__(self) -> None:
        self._bookings: dict[str, Booking] = {}
        self._load = PlanLoad()
        self._user_loads: dict[str, PlanLoad] = {}

    @property
    def bookings(self) -> Mapping[str, Booking]:
        return self._bookings

    def add(self, reservation_id: str, booking: Booking) -> None:
        """Add a booking, replacing any with the same id. It counts as the most recently accepted."""
        if reservation_id in self._bookings:
            self.remove(reservation_id)
        self._bookings[reservation_id] = booking
        for load in self._load, self._user_loads.setdefault(booking.user, PlanLoad()):
            load.add(booking.allocation, booking.period_ms)

    def remove(self, reservation_id: str) -> None:
        booking = self._bookings.pop(reservation_id)
        for load in self._load, self._user_loads[booking.user]:
            load.add(booking.allocation, booking.period_ms, -1)
        if not self._user_loads[booking.user].types():
            del self._user_loads[booking.user]

    def load(self, *, user: str | None = None, without: str | None = None) -> PlanLoad:
        """The load of `user`, or of everyone, leaving out the reservation `without`. The caller must not change it."""
        load = self._load if user is None else self._user_loads.get(user, PlanLoad())
        absent = self._bookings.get(without) if without else None
        return load.plus(absent.allocation, absent.period_ms, -1) if absent and user in (None, absent.user) else load

    def overbooked(self, capacity: Resource, start: int, end: int) -> list[str]:
        """The ids to drop so that the rest fit from `start` to `end`. The newest that overlap an excess go first."""
        spans = self._load.spans_to_check(start, end)
        excesses = [
            (name, steps)
            for name in self._load.types()
            for steps in self._load.levels_above(name, spans, above=capacity[name], budget=SearchBudget(FOREVER))
        ]
        dropped = []
        for reservation_id, booking in reversed(self._bookings.items()):
            if not excesses:
                break
            parts = [
                (name, steps, segment)
                for name, steps in excesses
                for segment in booking.occurrences(steps.start, steps.end)
                if segment.resource[name]
            ]
            if any(steps.peak(part.start_time, part.end_time) > capacity[name] for name, steps, part in parts):
                dropped.append(reservation_id)
                for name, steps, part in parts:
                    steps.add(part.start_time, part.end_time, -part.resource[name])
                excesses = [(name, steps) for name, steps in excesses if max(steps.levels) > capacity[name]]
        return dropped
