"""Reservations: what YARN's encoded fields mean, and which reservations a listing shows."""

from collections.abc import Iterable

from clew.adapters.yarn.calls import YarnCall
from clew.core.errors import InvalidRequestError
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage
from clew.core.reservations.lifecycle import ReservationState
from clew.core.reservations.reports import ListReservations, ReservationReport
from clew.core.reservations.validation import parse_recurrence

INTERPRETERS = (Interpreter.R_ANY, Interpreter.R_ALL, Interpreter.R_ORDER, Interpreter.R_ORDER_NO_GAP)
"""Both protocols send an interpreter as its index here."""


def build_definition(
    *, name: str, arrival: int, deadline: int, stages: Iterable[ReservationStage], interpreter: int, recurrence: str
) -> ReservationDefinition:
    """`recurrence` is YARN's recurrence expression: a period in milliseconds. Empty or "0" means no recurrence."""
    if interpreter not in range(len(INTERPRETERS)):
        choices = ", ".join(f"{number} for {each}" for number, each in enumerate(INTERPRETERS))
        raise InvalidRequestError(f"{interpreter} is not a reservation request interpreter. Give {choices}.")
    return ReservationDefinition(
        arrival=arrival,
        deadline=deadline,
        stages=tuple(stages),
        interpreter=INTERPRETERS[interpreter],
        name=name,
        period_ms=parse_recurrence(recurrence or "0"),
    )


async def find_reservations(
    call: YarnCall, *, queue: str, reservation_id: str | None, start_time: int, end_time: int
) -> list[ReservationReport]:
    """An end time of 0 or less leaves the window open.

    Deleted and dropped reservations are left out. YARN's record has no state, so they would look as if still booked.
    """
    query = ListReservations(
        queue=queue, reservation_id=reservation_id or None, start=start_time, end=end_time if end_time > 0 else None
    )
    withdrawn = (ReservationState.DELETED, ReservationState.DROPPED)
    return [each for each in await call.send(query) if each.state not in withdrawn]
