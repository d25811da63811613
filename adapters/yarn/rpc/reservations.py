"""The client protocol's calls about reservations."""

from clew.adapters.api_contract.requests import NewReservationId
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import Call
from clew.adapters.yarn.rpc.messages import reservations as wire
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.core.reservations.commands import DeleteReservation, SubmitReservation, UpdateReservation
from clew.core.reservations.definition import Interpreter, ReservationDefinition, ReservationStage
from clew.core.reservations.lifecycle import ReservationState
from clew.core.reservations.reports import ListReservations, ReservationReport
from clew.core.reservations.validation import parse_recurrence


async def new(call: Call, request: Empty) -> wire.GetNewReservationResponse:
    return wire.GetNewReservationResponse(reservation_id=convert.reservation_id(await call.send(NewReservationId())))


async def submit(call: Call, request: wire.ReservationSubmissionRequest) -> Empty:
    definition = _definition_of(request.reservation_definition)
    await call.send(SubmitReservation(convert.reservation_text(request.reservation_id), request.queue, definition))
    return Empty()


async def update(call: Call, request: wire.ReservationUpdateRequest) -> Empty:
    definition = _definition_of(request.reservation_definition)
    await call.send(UpdateReservation(convert.reservation_text(request.reservation_id), definition))
    return Empty()


async def delete(call: Call, request: wire.ReservationDeleteRequest) -> Empty:
    await call.send(DeleteReservation(convert.reservation_text(request.reservation_id)))
    return Empty()


async def select(call: Call, request: wire.ReservationListRequest) -> wire.ReservationListResponse:
    query = ListReservations(
        queue=request.queue,
        reservation_id=request.reservation_id or None,
        start=request.start_time,
        end=request.end_time or None,
    )
    # YARN's record has no state, so one that was given up would look as if it still held its room.
    given_up = (ReservationState.DELETED, ReservationState.DROPPED)
    return wire.ReservationListResponse(
        reservations=[
            _report(each, request.include_resource_allocations)
            for each in await call.send(query)
            if each.state not in given_up
        ]
    )


def _definition_of(given: wire.ReservationDefinition) -> ReservationDefinition:
    stages = (
        ReservationStage(
            capability=convert.amounts_of(stage.capability),
            num_containers=stage.num_containers,
            duration_ms=stage.duration,
            concurrency=stage.concurrency,
        )
        for stage in given.reservation_requests.reservation_resources
    )
    return ReservationDefinition(
        arrival=given.arrival,
        deadline=given.deadline,
        stages=tuple(stages),
        interpreter=Interpreter[wire.ReservationRequestInterpreter(given.reservation_requests.interpreter).name],
        name=given.reservation_name,
        period_ms=parse_recurrence(given.recurrence_expression),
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
