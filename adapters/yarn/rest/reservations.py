"""The routes for reservations. As on YARN, an unknown reservation or a denial is a 400 here."""

from typing import TypeVar

from msgspec import Struct
from starlette.responses import Response

from clew.adapters.api_contract.requests import NewReservationId
from clew.adapters.yarn.reservations import INTERPRETERS, build_definition, find_reservations
from clew.adapters.yarn.rest.calls import RestCall
from clew.adapters.yarn.rest.error_responses import as_bad_request
from clew.adapters.yarn.rest.json_types import Json, ResourceJson, as_list, key_if_any, resource
from clew.core.errors import AccessDeniedError, NotFoundError
from clew.core.reservations.commands import DeleteReservation, SubmitReservation, UpdateReservation
from clew.core.reservations.definition import ReservationDefinition, ReservationStage
from clew.core.reservations.reports import ReservationReport
from clew.core.values.request import Request

T = TypeVar("T")


class _StageJson(Struct, rename="kebab"):
    capability: ResourceJson
    num_containers: int
    duration: int
    min_concurrency: int = 1


class _StagesJson(Struct, rename="kebab"):
    reservation_request_interpreter: int = 0
    reservation_request: list[_StageJson] | _StageJson = []


class _DefinitionJson(Struct, rename="kebab"):
    arrival: int
    deadline: int
    reservation_requests: _StagesJson
    reservation_name: str = ""
    recurrence_expression: str | int = "0"

    def as_definition(self) -> ReservationDefinition:
        stages: list[_StageJson] = as_list(self.reservation_requests.reservation_request)
        return build_definition(
            name=self.reservation_name,
            arrival=self.arrival,
            deadline=self.deadline,
            stages=(
                ReservationStage(
                    capability=stage.capability.as_resource(),
                    num_containers=stage.num_containers,
                    duration_ms=stage.duration,
                    concurrency=stage.min_concurrency,
                )
                for stage in stages
            ),
            interpreter=self.reservation_requests.reservation_request_interpreter,
            recurrence=str(self.recurrence_expression),
        )


class _DeletionJson(Struct, rename="kebab"):
    reservation_id: str


class _UpdateJson(_DeletionJson):
    reservation_definition: _DefinitionJson


class _NewReservationJson(_UpdateJson):
    queue: str


async def new_reservation(call: RestCall) -> Json:
    """The id appears twice: under the root key that Hadoop 3.5 uses, and at the top level, as in earlier releases."""
    fields = {"reservation-id": await call.send(NewReservationId())}
    return {"new-reservation": fields, **fields}


async def submit(call: RestCall) -> Response:
    body = await call.body(_NewReservationJson, "reservation-submission-context")
    definition = body.reservation_definition.as_definition()
    await _send(call, SubmitReservation(body.reservation_id, body.queue, definition))
    return Response(status_code=202)


async def update(call: RestCall) -> Json:
    body = await call.body(_UpdateJson, "reservation-update-context")
    await _send(call, UpdateReservation(body.reservation_id, body.reservation_definition.as_definition()))
    return {"reservation-update-response": {}}


async def delete(call: RestCall) -> Json:
    body = await call.body(_DeletionJson, "reservation-delete-context")
    await _send(call, DeleteReservation(body.reservation_id))
    return {"reservation-delete-response": {}}


async def list_reservations(call: RestCall) -> Json:
    with as_bad_request(NotFoundError, AccessDeniedError):
        found = await find_reservations(
            call,
            queue=call.text("queue") or "default",
            reservation_id=call.text("reservation-id"),
            start_time=call.number("start-time", 0),
            end_time=call.number("end-time", -1),
        )
    allocations = (call.text("include-resource-allocations") or "").lower() == "true"
    return key_if_any("reservations", [_reservation(each, allocations) for each in found])


async def _send(call: RestCall, request: Request[T]) -> T:
    with as_bad_request(NotFoundError, AccessDeniedError):
        return await call.send(request)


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
                "reservation-request-interpreter": INTERPRETERS.index(definition.interpreter),
                "reservation-request": stages,
            },
        },
        **key_if_any("resource-allocations", allocations),
    }
