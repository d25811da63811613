"""Who may see each type of event.

An event is visible to administrators, to the caller who caused it, and to whoever may read the report that it changes.
`_RULES` names that last group for every type. Importing this module fails if a type has no rule, or has two.
"""

from enum import Enum, auto

from clew.core.access import events as tokens
from clew.core.access.caller import CLEW
from clew.core.access.decisions import may_view
from clew.core.applications import dependency_events
from clew.core.applications import events as applications
from clew.core.audit.subjects import application_in
from clew.core.containers import events as containers
from clew.core.events import clock_steps, leadership, refusals, restores
from clew.core.events.base import Entry, Event
from clew.core.events.catalog import EVENTS
from clew.core.nodes import events as nodes
from clew.core.nodes.lifecycle import NODE
from clew.core.queries.base import QueryContext
from clew.core.queries.transitions import Transition
from clew.core.queues import events as queues
from clew.core.queues.lifecycle import QUEUE
from clew.core.request_topic import events as request_topic
from clew.core.reservations import events as reservations
from clew.core.reservations.lifecycle import RESERVATION
from clew.core.reservations.reports import may_see
from clew.core.results import events as results
from clew.core.schedules import events as schedules
from clew.core.schedules.decisions import may_view_history
from clew.core.schedules.lifecycle import SCHEDULE


class VisibleTo(Enum):
    EVERYONE = auto()
    APPLICATION_VIEWERS = auto()
    """Those who may view the application that the event names. Nobody, if it names none."""
    RESERVATION_VIEWERS = auto()
    SCHEDULE_VIEWERS = auto()
    TOKEN_OWNER = auto()
    ADMINISTRATORS = auto()


_RULES: dict[VisibleTo, list[type[Event]]] = {
    VisibleTo.EVERYONE: [
        leadership.ClusterCreated,
        leadership.FormatLevelRaised,
        leadership.LeaderElected,
        leadership.LeaderResigned,
        leadership.ChainMarked,
        nodes.NodeRegistered,
        nodes.NodeFellIll,
        nodes.NodeRecovered,
        nodes.NodeSuspended,
        nodes.NodeSuspensionEnded,
        nodes.NodeDrainStarted,
        nodes.NodeDrainTimedOut,
        nodes.NodeDrained,
        nodes.NodeResumed,
        nodes.NodeLost,
        nodes.NodeRebooted,
        nodes.NodeShutDown,
        nodes.NodeRemoved,
        queues.QueueCreated,
        restores.ClusterRestored,
        clock_steps.ClockStepped,
    ],
    VisibleTo.APPLICATION_VIEWERS: [
        applications.ApplicationSubmitted,
        applications.ApplicationAccepted,
        applications.AttemptStarted,
        applications.ApplicationStarted,
        applications.MasterRegistered,
        applications.MasterUnregistered,
        applications.ProgressReported,
        applications.CheckpointSaved,
        applications.AskPlaced,
        applications.BlacklistChanged,
        applications.RoomHeld,
        applications.HoldEnded,
        applications.TaskRequeued,
        applications.TaskFailed,
        applications.TaskKilled,
        applications.RetryDelayed,
        applications.RetryDelayEnded,
        applications.NodeAvoided,
        applications.NodeAvoidanceEnded,
        applications.ApplicationMoved,
        applications.PriorityChanged,
        applications.DeadlineChanged,
        applications.AttemptFinished,
        applications.ApplicationFinished,
        applications.CleaningOrdered,
        dependency_events.DependenciesEnded,
        dependency_events.DependenciesMet,
        containers.ContainerGranted,
        containers.ContainerLaunched,
        containers.ContainerStarted,
        containers.ContainerStartIgnored,
        containers.ContainerStopOrdered,
        containers.GraceShortened,
        containers.ContainerWarned,
        containers.PreemptionWarned,
        containers.PreemptionWithdrawn,
        containers.IncreaseRequested,
        containers.IncreaseWithdrawn,
        containers.ResizeOrdered,
        containers.ContainerResized,
        containers.ResizeRolledBack,
        containers.ContainerFinished,
        results.ResultsChanged,
        results.ResultsRemoved,
        refusals.CommandRefused,
        request_topic.RequestAccepted,
        request_topic.ApplicationUnchanged,
    ],
    VisibleTo.RESERVATION_VIEWERS: [
        reservations.ReservationAccepted,
        reservations.ReservationUpdated,
        reservations.ReservedRoomChanged,
        reservations.ReservationExpired,
        reservations.ReservationRetired,
        reservations.ReservationDeleted,
        reservations.ReservationDropped,
    ],
    VisibleTo.SCHEDULE_VIEWERS: [
        schedules.ScheduleAdded,
        schedules.ScheduleReplaced,
        schedules.ScheduleReencrypted,
        schedules.SchedulePaused,
        schedules.ScheduleResumed,
        schedules.ScheduleRemoved,
        schedules.OccurrenceSubmitted,
        schedules.OccurrenceSkipped,
    ],
    VisibleTo.TOKEN_OWNER: [tokens.TokenIssued],
    VisibleTo.ADMINISTRATORS: [
        queues.QueueConfigPart,
        queues.QueuesConfigured,
        tokens.TokenRenewed,
        tokens.TokenCancelled,
        tokens.TokenExpired,
        request_topic.RequestTopicOpened,
        request_topic.RequestRefused,
        request_topic.RecordsRefused,
    ],
}


def _rule_of(event_type: type[Event]) -> VisibleTo:
    rules = [rule for rule, event_types in _RULES.items() if event_type in event_types]
    if len(rules) != 1:
        raise TypeError(f"List {event_type.__name__} under exactly one rule in core/audit/visibility.py.")
    return rules[0]


VISIBILITY = {event_type: _rule_of(event_type) for event_type in EVENTS.values()}


class Audience:
    """Applies the rules for one caller, and caches the ACL check of each application."""

    def __init__(self, view: QueryContext) -> None:
        self._view = view
        self._applications: dict[str, bool] = {}

    def may_see(self, entry: Entry) -> bool:
        caller, event = self._view.caller, entry.event
        # The cluster's own decisions are logged under a name that a user could have too.
        if caller.admin or entry.actor == caller.actor != CLEW.actor:
            return True
        match VISIBILITY[type(event)]:
            case VisibleTo.EVERYONE:
                return True
            case VisibleTo.APPLICATION_VIEWERS:
                application_id = application_in(event)
                return application_id is not None and self._may_view(application_id)
            case VisibleTo.RESERVATION_VIEWERS:
                return may_see(self._view, self._view.cluster.reservation(event.subject))
            case VisibleTo.SCHEDULE_VIEWERS:
                return may_view_history(self._view.cluster, caller, event.subject, entry.position)
            case VisibleTo.TOKEN_OWNER:
                return isinstance(event, tokens.TokenIssued) and event.grant.is_for_user(caller.user)
            case VisibleTo.ADMINISTRATORS:
                return False

    def may_see_transition(self, transition: Transition) -> bool:
        """A transition describes its subject, so causing it is not enough. Everyone may see nodes and queues."""
        if transition.application_id is not None:
            return self._may_view(transition.application_id)
        if transition.kind == RESERVATION.name:
            return may_see(self._view, self._view.cluster.reservation(transition.id))
        if transition.kind == SCHEDULE.name:
            return may_view_history(self._view.cluster, self._view.caller, transition.id, transition.position)
        return transition.kind in (NODE.name, QUEUE.name)

    def _may_view(self, application_id: str) -> bool:
        if application_id not in self._applications:
            cluster = self._view.cluster
            app = cluster.find_application(application_id)
            self._applications[application_id] = app is not None and may_view(cluster, self._view.caller, app)
        return self._applications[application_id]
