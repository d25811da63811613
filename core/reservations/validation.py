"""The checks on a request before it is planned, in the order in which the commands make them."""

import re
from collections.abc import Mapping
from typing import TypeVar

from clew.core import resources
from clew.core.errors import InvalidRequestError, ReservationNotFoundError
from clew.core.queues.config import PlanSettings
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage
from clew.core.resources import Resource, format_amount
from clew.core.values.units import DAY, FOREVER, SECOND, format_duration, format_time

MAX_NAME_LENGTH = 256
MAX_STAGES = 64
MAX_CONTAINERS = 1_000_000
"""In one stage."""
MAX_SEGMENTS = 1000
MAX_PERIOD = DAY
MAX_YEARS_AHEAD = 100
MAX_AHEAD = MAX_YEARS_AHEAD * 365 * DAY
ORDERED = (Interpreter.R_ORDER, Interpreter.R_ORDER_NO_GAP)

_Reservation = TypeVar("_Reservation")


class InvalidReservationError(InvalidRequestError):
    """A request about a reservation is malformed. `label` names the check that it failed."""

    def __init__(self, message: str, label: str = "") -> None:
        super().__init__(message)
        self.label = label


class UnknownReservationError(InvalidReservationError, ReservationNotFoundError):
    """An update or a deletion names a reservation that does not exist."""


def listing_window(start: int | None, end: int | None) -> tuple[int, int]:
    """The start and end of a listing. A time that is absent or negative means no limit on that side."""
    start = 0 if start is None or start < 0 else start
    end = FOREVER if end is None or end < 0 else end
    if end < start:
        raise InvalidReservationError("The end of the listing is before its start. Swap them.", "end_before_start")
    return start, end


def require_id(reservation_id: str | None) -> str:
    if not reservation_id:
        raise InvalidReservationError("The request names no reservation. Give a reservation id.", "id_missing")
    return reservation_id


def require_queue(queue: str | None) -> str:
    if not queue:
        raise InvalidReservationError("The request names no queue. Give a reservable one.", "queue_missing")
    return queue


def require_reservable(queue: str, settings: PlanSettings | None) -> PlanSettings:
    if settings is None:
        raise InvalidReservationError(
            f'Queue "{queue}" takes no reservations. Choose another, or set reservable = true in the queue file.',
            "queue_not_reservable",
        )
    return settings


def require_known(reservation_id: str, reservations: Mapping[str, _Reservation]) -> _Reservation:
    if reservation_id not in reservations:
        raise UnknownReservationError(
            f'Reservation "{reservation_id}" does not exist. "clew reservation list" shows those that do.',
            "reservation_unknown",
        )
    return reservations[reservation_id]


def require_plan(reservation_id: str, settings: PlanSettings | None) -> PlanSettings:
    if settings is None:
        raise InvalidReservationError(
            f"The queue of {reservation_id} no longer takes reservations. Submit a new one to a queue that does.",
            "reservation_has_no_plan",
        )
    return settings


def parse_recurrence(text: str) -> int:
    """Convert YARN's recurrence expression, a decimal string, to `period_ms`."""
    if not re.fullmatch(r"[+-]?\d{1,18}", text, re.ASCII):
        raise InvalidReservationError(
            'The recurrence is not a whole number. Give milliseconds, or "0" for none.', "recurrence_not_a_number"
        )
    return int(text)


def require_valid(definition: ReservationDefinition | None, *, now: int, capacity: Resource) -> ReservationDefinition:
    """Refuse a definition that could never be planned, or that exceeds a limit."""
    if definition is None:
        raise InvalidReservationError("The request has no definition. Say what to reserve.", "definition_missing")
    if definition.deadline <= now:
        raise InvalidReservationError(
            f"The deadline has passed: it is now {format_time(now)}. Give a later one, in epoch milliseconds.",
            "deadline_in_past",
        )
    if not definition.stages:
        raise InvalidReservationError("The reservation asks for nothing. Give at least one stage.", "no_resources")
    # Check the ranges first, because the later checks format these numbers in their messages.
    _require_within_limits(definition, now)
    for number, stage in enumerate(definition.stages, 1):
        _require_stage(number, stage)
    if definition.interpreter is not Interpreter.R_ANY:
        _require_window(definition)
        _require_gangs_fit(definition, capacity)
    _require_period(definition)
    return definition


def require_container_fits(number: int, container: Resource, max_container: Mapping[str, int]) -> None:
    for name, most in max_container.items():
        if container[name] > most:
            raise InvalidReservationError(
                f"Stage {number} asks for containers of {format_amount(name, container[name])}, and the queue allows "
                f"{format_amount(name, most)}. Ask for more, smaller containers.",
                "container_too_large",
            )


def require_few_segments(count: int) -> None:
    if count > MAX_SEGMENTS:
        raise _over_limit(
            f"The reservation would be split into more than {MAX_SEGMENTS:,} parts. Ask for fewer, longer containers."
        )


def _over_limit(message: str) -> InvalidReservationError:
    return InvalidReservationError(message, "past_limit")


def _require_within_limits(definition: ReservationDefinition, now: int) -> None:
    if len(definition.name) > MAX_NAME_LENGTH:
        raise _over_limit(f"The name has {len(definition.name):,} characters, and the limit is {MAX_NAME_LENGTH}.")
    if len(definition.stages) > MAX_STAGES:
        raise _over_limit(f"The reservation has {len(definition.stages):,} stages, and the limit is {MAX_STAGES}.")
    if definition.arrival < 0:
        raise _over_limit("The arrival is before 1970. Give it in epoch milliseconds.")
    if max(definition.arrival, definition.deadline) > now + MAX_AHEAD:
        raise _over_limit(
            f"The reservation reaches more than {MAX_YEARS_AHEAD} years ahead. Give its times in epoch milliseconds."
        )


def _require_stage(number: int, stage: ReservationStage) -> None:
    def refuse(problem: str) -> InvalidReservationError:
        return InvalidReservationError(f"Stage {number} {problem}.", "stage_invalid")

    try:
        resources.require_valid(stage.capability, f"Stage {number}")
    except InvalidRequestError as error:
        raise InvalidReservationError(str(error), "stage_invalid") from None
    if not stage.capability:
        raise refuse("asks for empty containers. Give them some memory, vcores or another resource")
    if not 1 <= stage.num_containers <= MAX_CONTAINERS:
        raise refuse(f"must have from 1 to {MAX_CONTAINERS:,} containers")
    if not 1 <= stage.concurrency <= stage.num_containers or stage.num_containers % stage.concurrency:
        raise refuse(f"has {stage.num_containers:,} containers. Give a concurrency that divides them into whole gangs")
    if not 1 <= stage.duration_ms <= MAX_AHEAD:
        raise refuse(f"must last from 1 ms to {MAX_YEARS_AHEAD} years")


def _require_window(definition: ReservationDefinition) -> None:
    durations = [stage.duration_ms for stage in definition.stages]
    needed = sum(durations) if definition.interpreter in ORDERED else max(durations)
    if definition.deadline - definition.arrival < needed:
        raise InvalidReservationError(
            f"The reservation takes {format_duration(needed)}, which does not fit between "
            f"{format_time(definition.arrival)} and {format_time(definition.deadline)}. "
            "Give a later deadline or a shorter duration.",
            "window_too_short",
        )


def _require_gangs_fit(definition: ReservationDefinition, capacity: Resource) -> None:
    for number, stage in enumerate(definition.stages, 1):
        gang = stage.capability * stage.concurrency
        if not gang.fits_in(capacity):
            raise InvalidReservationError(
                f"Stage {number} needs {gang} at once, and the whole plan has {capacity}: it is short of "
                f"{gang.shortfall(capacity)} from {format_time(definition.arrival)} to "
                f"{format_time(definition.deadline)}. Ask for fewer or smaller containers at a time.",
                "gang_too_large",
            )


def _require_period(definition: ReservationDefinition) -> None:
    period, window = definition.period_ms, definition.deadline - definition.arrival
    if period < 0:
        raise InvalidReservationError("The period is negative. Give 0 for no repeats.", "recurrence_negative")
    if period and window > period:
        raise InvalidReservationError(
            f"The window of {format_duration(window)} is longer than the period of {format_duration(period)}, "
            "so repeats would overlap. Give an earlier deadline or a longer period.",
            "window_exceeds_period",
        )
    if period and (MAX_PERIOD % period or period % SECOND):
        raise InvalidReservationError(
            "The period must be whole seconds and divide a day evenly, as 15m, 6h and 1d do.", "period_not_a_divisor"
        )
