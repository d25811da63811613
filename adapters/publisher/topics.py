"""The published topics, and the Avro schema of each, which `make schemas` derives from the report that it holds."""

import re
from typing import Any, NamedTuple

import msgspec

from clew.adapters.avro.schema_builder import Schema, record_schema
from clew.core.applications.reports import ApplicationReport
from clew.core.containers.reports import ContainerReport
from clew.core.nodes.reports import NodeReport
from clew.core.queries.transitions import Transition
from clew.core.queues.reports import QueueInfo
from clew.core.reservations.reports import ReservationReport
from clew.core.schedules.reports import ScheduleReport

NAMESPACE = "clew.published"
UNPUBLISHED_FIELDS = ("client_token",)

_TIME_FIELD = re.compile(r"(.*_)?(time|deadline|since|until|at|arrival|heard)")
_POSITION = {"name": "position", "type": "long", "doc": "The report is as of this position in the log."}
_TRUNCATED = {
    "name": "truncated",
    "type": "boolean",
    "doc": "Whether its longest lists were emptied to fit in a Kafka record, or a sum was capped to fit in a long.",
    "default": False,
}


class Topic(NamedTuple):
    suffix: str
    schema_name: str
    record: type[msgspec.Struct]


TRANSITIONS = Topic("transitions", "Transition", Transition)
REPORT_TOPICS = {
    "application": Topic("applications", "Application", ApplicationReport),
    "container": Topic("containers", "Container", ContainerReport),
    "node": Topic("nodes", "Node", NodeReport),
    "queue": Topic("queues", "Queue", QueueInfo),
    "reservation": Topic("reservations", "Reservation", ReservationReport),
    "schedule": Topic("schedules", "Schedule", ScheduleReport),
}
"""The compacted topics, by the kind of their keys."""
TOPICS = (TRANSITIONS, *REPORT_TOPICS.values())


def topic_schema(topic: Topic) -> Schema:
    """The record's own schema, with times as timestamps and enums as strings. A new state then breaks no consumer."""
    schema = record_schema(topic.record)
    fields = [each for each in _published(schema, set())["fields"] if each["name"] not in UNPUBLISHED_FIELDS]
    if topic is not TRANSITIONS:
        fields = [_POSITION, _TRUNCATED, *fields]
    about = schema["doc"] if topic is TRANSITIONS else f"One {topic.schema_name.lower()}, as the JSON API reports it."
    return {"namespace": NAMESPACE, "type": "record", "name": topic.schema_name, "doc": about, "fields": fields}


def _published(schema: Any, enums: set[str], *, is_time: bool = False) -> Any:
    match schema:
        case list():
            return [_published(each, enums, is_time=is_time) for each in schema]
        case {"type": "enum", "name": name}:
            enums.add(name)
            return "string"
        case {"type": "record", "fields": fields}:
            converted = [
                each | {"type": _published(each["type"], enums, is_time=bool(_TIME_FIELD.fullmatch(each["name"])))}
                for each in fields
            ]
            return schema | {"fields": converted}
        case {"type": "array" | "map"}:
            return {key: _published(value, enums) if key != "type" else value for key, value in schema.items()}
        case "long" if is_time:
            return {"type": "long", "logicalType": "timestamp-millis"}
        case _:
            return "string" if schema in enums else schema
