"""Reservations. YARN answers every refusal here with a 400."""

from typing import Literal, TypeVar

from msgspec import Struct
from starlette.responses import Response

from clew.adapters.api_contract.requests import NewReservationId
from clew.adapters.yarn.rest.calls import Exchange
from clew.adapters.yarn.rest.error_responses import as_bad_request
from clew.adapters.yarn.rest.json_types import Json, Size, holding, listed, resource
from clew.core.errors import AccessDeniedError, NotFoundError
from clew.core.reservations.commands import DeleteReservation, SubmitReservation, UpdateReservation
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage
from clew.core.reservations.lifecycle import ReservationState
from clew.core.reservations.reports import ListReservations, ReservationReport
from clew.core.reservations.validation import parse_recurrence
from clew.core.values.request import Request

T = TypeVar("T")

_INTERPRETERS = [Interpreter.R_ANY, Interpreter.R_ALL, Interpreter.R_ORDER, Interpreter.R_ORDER_NO_GAP]


class _Stage(Struct, rename="kebab"):
    capability: Size
    num_containers: int
    duration: int
    min_concurrency: int = 1


class _Stages(Struct, rename="kebab"):
    reservation_request_interpreter: Literal[0, 1, 2, 3] = 0
    reservation_request: list[_Stage] | _Stage = []


class _Definition(Struct, rename="kebab"):
    arrival: int
    deadline: int
    reservation_requests: _Stages
    reservation_name: str = ""
    recurrence_expression: str | int = "0"

    def as_definition(self) -> ReservationDefinition:
        stages: list[_Stage] = listed(self.reservation_requests.reservation_request)
        return ReservationDefinition(
            arrival=self.arrival,
            deadline=self.deadline,
            stages=tuple(
                ReservationStage(
                    capability=stage.capability.as_resource(),
                    num_containers=stage.num_containers,
                    duration_ms=stage.duration,
                    concurrency=stage.min_concurrency,
                )
                for stage in stages
            ),
            interpreter=_INTERPRETERS[self.reservation_requests.reservation_request_interpreter],
            name=self.reservation_name,
            period_ms=parse_recurrence(str(self.recurrence_expression or 0)),
        )


class _Deletion(Struct, rename="kebab"):
    reservation_id: str


class _Update(_Deletion):
    reservation_definition: _Definition


class _Submission(_Update):
    queue: str


async def new_reservation(exchange: Exchange) -> Json:
    """Under the root key that Hadoop 3.5 gives it, and bare, as earlier releases do."""
    named = {"reservation-id": await exchange.call(NewReservationId())}
    return {"new-reservation": named, **named}


async def submit(exchange: Exchange) -> Response:
    body = await exchange.body(_Submission, "reservation-submission-context")
    definition = body.reservation_definition.as_definition()
    await _call(exchange, SubmitReservation(body.reservation_id, body.queue, definition))
    return Response(status_code=202)


async def update(exchange: Exchange) -> Json:
    body = await exchange.body(_Update, "reservation-update-context")
    await _call(exchange, UpdateReservation(body.reservation_id, body.reservation_definition.as_definition()))
    return {"reservation-update-response": {}}


async def delete(exchange: Exchange) -> Json:
    body = await exchange.body(_Deletion, "reservation-delete-context")
    await _call(exchange, DeleteReservation(body.reservation_id))
    return {"reservation-delete-response": {}}


async def list_reservations(exchange: Exchange) -> Json:
    query = ListReservations(
        queue=exchange.text("queue") or "default",
        reservation_id=exchange.text("reservation-id"),
        start=exchange.number("start-time", 0),
        end=exchange.number("end-time", -1),
    )
    allocations = (exchange.text("include-resource-allocations") or "").lower() == "true"
    # YARN's shape has no state, so one that was given up would look as if it still held its room.
    given_up = (ReservationState.DELETED, ReservationState.DROPPED)
    found = [each for each in await _call(exchange, query) if each.state not in given_up]
    return holding("reservations", [_reservation(each, allocations) for each in found])


async def _call(exchange: Exchange, request: Request[T]) -> T:
    with as_bad_request(NotFoundError, AccessDeniedError):
        return await exchange.call(request)


def _reservation(reservation: ReservationReport, with_allocations: bool) -> Json:
    definition = reservation.definition
    stages = [
        {
            "capability": resource(stage.capability),
            "num-containers": stage.num_containers,
            "min-concurrency": stage.concurrency,
            "duration": stage.duration_ms,
        }
        for stage in definition.stages
    ]
    allocations = [
        {"resource": resource(segment.resource), "startTime": segment.start_time, "endTime": segment.end_time}
        for segment in (reservation.allocation if with_allocations else ())
    ]
    return {
        "reservation-id": reservation.reservation_id,
        "user": reservation.user,
        "acceptance-time": reservation.accept_time,
        "reservation-definition": {
            "reservation-name": definition.name,
            "arrival": definition.arrival,
            "deadline": definition.deadline,
            "priority": 0,
            "recurrence-expression": str(definition.period_ms),
            "reservation-requests": {
                "reservation-request-interpreter": _INTERPRETERS.index(definition.interpreter),
                "reservation-request": stages,
            },
        },
        **holding("resource-allocations", allocations),
    }
