"""The client protocol's handlers for reservations."""

from clew.adapters.api_contract.requests import NewReservationId
from clew.adapters.yarn.reservations import build_definition, find_reservations
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.messages import reservations as wire
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.core.reservations.commands import DeleteReservation, SubmitReservation, UpdateReservation
from clew.core.reservations.definition import ReservationDefinition, ReservationStage
from clew.core.reservations.reports import ReservationReport


async def new(call: RpcCall, request: Empty) -> wire.GetNewReservationResponse:
    return wire.GetNewReservationResponse(reservation_id=convert.reservation_id(await call.send(NewReservationId())))


async def submit(call: RpcCall, request: wire.ReservationSubmissionRequest) -> Empty:
    definition = _definition_of(request.reservation_definition)
    await call.send(SubmitReservation(convert.reservation_text(request.reservation_id), request.queue, definition))
    return Empty()


async def update(call: RpcCall, request: wire.ReservationUpdateRequest) -> Empty:
    definition = _definition_of(request.reservation_definition)
    await call.send(UpdateReservation(convert.reservation_text(request.reservation_id), definition))
    return Empty()


async def delete(call: RpcCall, request: wire.ReservationDeleteRequest) -> Empty:
    await call.send(DeleteReservation(convert.reservation_text(request.reservation_id)))
    return Empty()


async def list_all(call: RpcCall, request: wire.ReservationListRequest) -> wire.ReservationListResponse:
    found = await find_reservations(
        call,
        queue=request.queue,
        reservation_id=request.reservation_id,
        start_time=request.start_time,
        end_time=request.end_time,
    )
    return wire.ReservationListResponse(
        reservations=[_report(each, request.include_resource_allocations) for each in found]
    )


def _definition_of(given: wire.ReservationDefinition) -> ReservationDefinition:
    stages = (
        ReservationStage(
            capability=convert.resource_of(stage.capability),
            num_containers=stage.num_containers,
            duration_ms=stage.duration,
            concurrency=stage.concurrency,
        )
        for stage in given.reservation_requests.reservation_resources
    )
    return build_definition(
        name=given.reservation_name,
        arrival=given.arrival,
        deadline=given.deadline,
        stages=stages,
        interpreter=given.reservation_requests.interpreter,
        recurrence=given.recurrence_expression,
    )


def _definition(definition: ReservationDefinition) -> wire.ReservationDefinition:
    stages = [
        wire.ReservationRequest(
            capability=convert.resource(stage.capability),
            num_containers=stage.num_containers,
            concurrency=stage.concurrency,
            duration=stage.duration_ms,
        )
        for stage in definition.stages
    ]
    interpreter = wire.ReservationRequestInterpreter[definition.interpreter]
    return wire.ReservationDefinition(
        reservation_requests=wire.ReservationRequests(reservation_resources=stages, interpreter=interpreter),
        arrival=definition.arrival,
        deadline=definition.deadline,
        reservation_name=definition.name,
        recurrence_expression=str(definition.period_ms),
    )


def _report(reservation: ReservationReport, with_allocation: bool) -> wire.ReservationAllocationState:
    return wire.ReservationAllocationState(
        reservation_id=convert.reservation_id(reservation.reservation_id),
        user=reservation.user,
        acceptance_time=reservation.accept_time,
        reservation_definition=_definition(reservation.definition),
        allocation_requests=[
            wire.ResourceAllocationRequest(
                start_time=segment.start_time, end_time=segment.end_time, resource=convert.resource(segment.resource)
            )
            for segment in (reservation.allocation if with_allocation else ())
        ],
    )
