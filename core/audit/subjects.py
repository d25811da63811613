"""Maps an event to the subjects that it is about, and a name that a user typed to its subject."""

from enum import StrEnum

from clew.core import ids
from clew.core.applications.events import ApplicationAccepted, ApplicationMoved
from clew.core.applications.reports import viewable, viewable_attempt
from clew.core.containers.events import ContainerGranted, PreemptionWarned
from clew.core.errors import QueueNotFoundError
from clew.core.events.base import Event
from clew.core.events.refusals import CommandRefused
from clew.core.queries.base import QueryContext
from clew.core.queues.validation import full_path
from clew.core.request_topic.events import RequestAccepted
from clew.core.reservations.events import ReservationAccepted
from clew.core.schedules.definition import schedule_id
from clew.core.schedules.events import OccurrenceSubmitted


class SubjectKind(StrEnum):
    APPLICATION = "application"
    CONTAINER = "container"
    NODE = "node"
    QUEUE = "queue"
    RESERVATION = "reservation"
    SCHEDULE = "schedule"
    OTHER = "other"


def subjects_of(event: Event) -> list[str]:
    """The subjects whose audit trails include the event. A container's events are filed under its application."""
    subject = event.subject
    found = [ids.application_of(subject) or subject]
    if type(event) is PreemptionWarned:
        found.append(event.preemption.for_application)
    elif type(event) is ApplicationMoved:
        found += event.source, event.target
    elif type(event) is ReservationAccepted:
        found.append(event.queue)
    elif type(event) is OccurrenceSubmitted:
        found.append(event.application_id)
    elif type(event) is RequestAccepted:
        found += filter(None, (event.application_id, event.reservation_id))
    return found


def placement_of(event: Event) -> str | None:
    """The queue that accepted an application, or the node that was given a container.

    These events far outnumber the queue's or the node's own, so they are indexed separately.
    """
    if type(event) is ContainerGranted:
        return event.node
    return event.queue if type(event) is ApplicationAccepted else None


def application_in(event: Event) -> str | None:
    """The application whose ACL guards the event."""
    if isinstance(event, RequestAccepted):
        return event.application_id
    if isinstance(event, CommandRefused) or event.__struct_fields__[0] in ("application_id", "container_id"):
        return ids.application_of(event.subject)
    return None


def identify(view: QueryContext, name: str) -> tuple[SubjectKind, str]:
    """The kind and the full form of an id or a name. Raises if an id is unknown, or the caller may not view it."""
    cluster = view.cluster
    if name in cluster.nodes:
        return SubjectKind.NODE, name
    match name.partition("_")[0] if name[-1:].isdigit() else None:
        case "application":
            return SubjectKind.APPLICATION, viewable(view, name).id
        case "appattempt":
            return SubjectKind.APPLICATION, viewable_attempt(view, name)[0].id
        case "container":
            container = cluster.container(name)
            viewable(view, container.application_id)
            return SubjectKind.CONTAINER, container.id
        case "reservation":
            return SubjectKind.RESERVATION, cluster.reservation(name).id
    try:
        return SubjectKind.QUEUE, cluster.queues.named(name).path
    except QueueNotFoundError:
        if (schedule := schedule_id(name, view.caller.user)) in cluster.schedules:
            return SubjectKind.SCHEDULE, schedule
        # The queue may have been removed, and still have a history.
        return SubjectKind.QUEUE if name == full_path(name) else SubjectKind.OTHER, name
