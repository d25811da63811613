"""The records of the requests topic, and their encoding: Avro's single-object encoding, as for events.

A server that has a schema registry also reads Confluent's wire format.

The docstrings of the records and their fields are part of the released schemas.
"""

from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from msgspec import Struct

from clew.adapters.avro.registry import MARKER, PREFIX_BYTES, SchemaVersion, in_use_at, versions_in
from clew.adapters.schema_registry import framing
from clew.adapters.serialization import from_plain, to_plain
from clew.core.applications.spec import ApplicationSpec
from clew.core.errors import InvalidRequestError
from clew.core.formats.compatibility import level_needed
from clew.core.reservations.definition import ReservationDefinition
from clew.core.resources import Resource
from clew.core.schedules.definition import Timetable


class PlainRequest(Struct, frozen=True, kw_only=True):
    request_id: str
    """Chosen by the sender: 1 to 256 characters. The same request under the same id is obeyed once."""
    user: str = ""
    """Who sends it, under `--auth simple`. In a sealed request, empty or the token's user."""


class SubmitRequest(PlainRequest, frozen=True, kw_only=True):
    """Submit an application. The outcome gives its id."""

    spec: ApplicationSpec
    env: dict[str, str] = {}


class KillRequest(PlainRequest, frozen=True, kw_only=True):
    """End an application and stop its containers."""

    application_id: str
    reason: str = ""


class KillTaskRequest(PlainRequest, frozen=True, kw_only=True):
    """End one independent task of an application, and let the others go on."""

    application_id: str
    task: int
    reason: str = ""


class RerunRequest(PlainRequest, frozen=True, kw_only=True):
    """Submit one of the sender's applications again. The outcome gives the new one's id."""

    application_id: str
    failed: bool = False
    """Run only the tasks that did not succeed."""


class MoveRequest(PlainRequest, frozen=True, kw_only=True):
    """Charge an application to another queue."""

    application_id: str
    queue: str


class ResizeRequest(PlainRequest, frozen=True, kw_only=True):
    """Give a running container another size. `ContainerResized` follows once its node has done so."""

    container_id: str
    resource: Resource
    version: int | None = None
    """If set, the request is refused unless the container is still at this version."""
    force: bool = False
    """Decrease even below what the container is using, which then ends it."""


class SubmitReservationRequest(PlainRequest, frozen=True, kw_only=True):
    """Reserve room in a queue's plan. The outcome gives the reservation's id."""

    queue: str
    definition: ReservationDefinition


class UpdateReservationRequest(PlainRequest, frozen=True, kw_only=True):
    """Replace a reservation's definition. If the new one does not fit, the old one stands."""

    reservation_id: str
    definition: ReservationDefinition


class DeleteReservationRequest(PlainRequest, frozen=True, kw_only=True):
    """Give up a reservation."""

    reservation_id: str


class AddScheduleRequest(PlainRequest, frozen=True, kw_only=True):
    """Add a schedule, which submits an application at the times of a cron expression."""

    schedule: str
    """A name that none of the sender's other schedules has."""
    timetable: Timetable
    spec: ApplicationSpec
    env: dict[str, str] = {}
    replace: bool = False
    """If the sender has a different schedule with this name, replace it."""


class PauseScheduleRequest(PlainRequest, frozen=True, kw_only=True):
    """Submit nothing until the schedule is resumed."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the sender's own."""
    reason: str = ""


class ResumeScheduleRequest(PlainRequest, frozen=True, kw_only=True):
    """Resume a paused schedule. The occurrences that it missed do not run."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the sender's own."""


class RunScheduleRequest(PlainRequest, frozen=True, kw_only=True):
    """Submit a schedule's job now, as its owner. The outcome gives the application's id."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the sender's own."""


class RemoveScheduleRequest(PlainRequest, frozen=True, kw_only=True):
    """Remove a schedule. Its applications keep running."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the sender's own."""


class SealedRequest(Struct, frozen=True, kw_only=True):
    """Another request, encrypted under a key that only a token's holder and the servers can derive."""

    token_id: str
    """What stands between the token's first dot and its last."""
    sent_time: int
    """Epoch milliseconds."""
    expiry_time: int
    """From then on the request is refused. At most a day after `sent_time`."""
    nonce: bytes
    """12 random bytes, new for each record."""
    payload: bytes
    """The request's single-object encoding under AES-256-GCM, followed by the 16-byte tag."""


AnyRequest = PlainRequest | SealedRequest
_KINDS: list[type[AnyRequest]] = [*PlainRequest.__subclasses__(), SealedRequest]
MESSAGES = {each.__name__: each for each in _KINDS}
UNKNOWN_SCHEMA = "Its fingerprint is not that of a schema in schemas/requests."
"""Producers recognise this reason in `RecordsRefused`, so its words must stay as they are."""


class UnreadableError(InvalidRequestError):
    """A record is not a valid request. The message quotes nothing from it, so many such records share few reasons."""


class UnknownField(NamedTuple):
    default: Any


UnknownFields = dict[str, "UnknownField | UnknownFields"]
"""By name, the fields of a record that Clew's schema lacks, and the nested records that have such fields."""


class WriterSchema(NamedTuple):
    """The schema that a request was written in."""

    kind: type[AnyRequest]
    parsed: Any
    unknown_fields: UnknownFields = {}


RegisteredSchemas = Callable[[int], WriterSchema]
"""Gives the schema that has an id in the registry."""


@cache
def _formats() -> dict[bytes, WriterSchema]:
    """Every version of every request's schema, by its ten-byte prefix."""
    versions = versions_in("requests").values()
    return {each.prefix: WriterSchema(MESSAGES[each.name], parse_schema(each.schema)) for each in versions}


@cache
def _oldest_version(kind: type[AnyRequest], level: int) -> SchemaVersion:
    """The oldest version of a request's schema that has every field of this format level."""
    versions = [each for each in versions_in("requests").values() if each.name == kind.__name__]
    return in_use_at(versions, level).get(kind.__name__, versions[0])


def version_for(message: AnyRequest) -> SchemaVersion:
    """The oldest schema that can hold the message, so that older servers can read it unless it uses something new."""
    return _oldest_version(type(message), level_needed(message))


def encode(message: AnyRequest) -> bytes:
    prefix = version_for(message).prefix
    kind, schema, _ = _formats()[prefix]
    out = BytesIO()
    try:
        # Avro's writer is lax, and would write 1.9 as 1.
        fields = to_plain(from_plain(to_plain(message), kind))
        schemaless_writer(out, schema, fields, disable_tuple_notation=True)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequestError(f"The request is malformed: {error}.") from None
    return prefix + out.getvalue()


def schema_of(value: bytes, registered: RegisteredSchemas | None = None) -> tuple[WriterSchema, int]:
    """The schema that a value's prefix names, and the length of that prefix."""
    if (schema_id := framing.schema_id_of(value)) is not None:
        if registered is None:
            raise UnreadableError(
                "It is in Confluent's wire format, and the leader has no schema registry. "
                "Start every server with --registry URL, or use Avro's single-object encoding."
            )
        return registered(schema_id), framing.PREFIX_BYTES
    if not value.startswith(MARKER):
        raise UnreadableError(
            "It is not in Avro's single-object encoding, which begins with C3 01, "
            "nor in Confluent's wire format, which begins with 00 and a schema's id."
        )
    if value[:PREFIX_BYTES] not in _formats():
        raise UnreadableError(UNKNOWN_SCHEMA)
    return _formats()[value[:PREFIX_BYTES]], PREFIX_BYTES


def decode(value: bytes, registered: RegisteredSchemas | None = None) -> AnyRequest:
    """No schema that is used here is recursive or has items of no width, so the work follows the value's size."""
    schema, start = schema_of(value, registered)
    source = BytesIO(value)
    source.seek(start)
    try:
        fields = schemaless_reader(source, schema.parsed)
        loses_value = _drop_unknown(fields, schema.unknown_fields)
        message = from_plain(fields, schema.kind)
    except (EOFError, ValueError, IndexError, OverflowError, MemoryError):
        message = None
    if message is None or source.tell() != len(value):
        raise UnreadableError(f"Its bytes do not fit its schema, {schema.kind.__name__}.")
    # Avro would ignore the field. But it may be a misspelt limit, or one that only a later release enforces.
    if loses_value:
        raise UnreadableError(
            f"It sets a field that the leader's {schema.kind.__name__} lacks. "
            "Leave such fields null or at their defaults, or upgrade the servers."
        )
    return message


def _drop_unknown(value: Any, unknown: UnknownFields) -> bool:
    """Delete the unknown fields from a decoded value. Returns True if one was neither null nor its default."""
    lost = False
    if unknown and isinstance(value, list):
        for item in value:
            lost |= _drop_unknown(item, unknown)
    elif isinstance(value, dict):
        for name in unknown.keys() & value.keys():
            if isinstance(field := unknown[name], UnknownField):
                lost |= value.pop(name) not in (None, field.default)
            else:
                lost |= _drop_unknown(value[name], field)
    return lost
