"""The client protocol's messages for reservations."""

from google.protobuf.message import Message

from clew.adapters.yarn.rpc.messages.records import ReservationId, Resource
from clew.adapters.yarn.rpc.messages.schema import Int32, Int64, ProtoEnum, field, message


@message
class ReservationRequest(Message):
    capability: Resource = field(1)
    num_containers: Int32 = field(2, unset=1)
    concurrency: Int32 = field(3, unset=1)
    duration: Int64 = field(4, unset=-1)


class ReservationRequestInterpreter(ProtoEnum):
    R_ANY = 0
    R_ALL = 1
    R_ORDER = 2
    R_ORDER_NO_GAP = 3


@message
class ReservationRequests(Message):
    reservation_resources: list[ReservationRequest] = field(1)
    interpreter: ReservationRequestInterpreter = field(2, unset=ReservationRequestInterpreter.R_ALL)


@message
class ReservationDefinition(Message):
    reservation_requests: ReservationRequests = field(1)
    arrival: Int64 = field(2)
    deadline: Int64 = field(3)
    reservation_name: str = field(4)
    recurrence_expression: str = field(5)


@message
class GetNewReservationResponse(Message):
    reservation_id: ReservationId = field(1)


@message
class ReservationSubmissionRequest(Message):
    queue: str = field(1)
    reservation_definition: ReservationDefinition = field(2)
    reservation_id: ReservationId = field(3)


@message
class ReservationUpdateRequest(Message):
    reservation_definition: ReservationDefinition = field(1)
    reservation_id: ReservationId = field(2)


@message
class ReservationDeleteRequest(Message):
    reservation_id: ReservationId = field(1)


@message
class ReservationListRequest(Message):
    queue: str = field(1)
    reservation_id: str = field(3)
    start_time: Int64 = field(4)
    end_time: Int64 = field(5)
    include_resource_allocations: bool = field(6)


@message
class ResourceAllocationRequest(Message):
    start_time: Int64 = field(1)
    end_time: Int64 = field(2)
    resource: Resource = field(3)


@message
class ReservationAllocationState(Message):
    reservation_definition: ReservationDefinition = field(1)
    allocation_requests: list[ResourceAllocationRequest] = field(2)
    user: str = field(5)
    acceptance_time: Int64 = field(7)
    reservation_id: ReservationId = field(8)


@message
class ReservationListResponse(Message):
    reservations: list[ReservationAllocationState] = field(1)
