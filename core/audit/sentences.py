"""Formats each event as a sentence, using only the event and its actor.

Every type of event needs a formatter, registered at the end of this file.
"""

import shlex
from collections.abc import Callable
from typing import Any, TypeVar

from clew.core.access import events as tokens
from clew.core.applications import events as applications
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.dependency_events import DependenciesEnded, DependenciesMet
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.state import Application
from clew.core.applications.warning_signal import WarningCause
from clew.core.containers import events as containers
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.events import leadership
from clew.core.events.base import Entry, Event
from clew.core.events.clock_steps import ClockStepped
from clew.core.events.refusals import CommandRefused
from clew.core.events.restores import ClusterRestored
from clew.core.nodes import events as nodes
from clew.core.queues import events as queues
from clew.core.request_topic import events as producers
from clew.core.reservations import events as reservations
from clew.core.reservations.definition import Segment
from clew.core.results.events import ResultsChanged, ResultsRemoved
from clew.core.schedules import events as schedules
from clew.core.scheduling.reasons import describe_conditions, some_of
from clew.core.values import bit_sets
from clew.core.values.cluster_ids import same_history
from clew.core.values.units import format_duration, format_time, plural

E = TypeVar("E", bound=Event)
_MAX_QUOTE_LENGTH = 300
_YEAR_10000 = 253_402_300_800_000
_EXIT_NAMES = {status.value: f" ({status.name})" for status in ExitStatus if status < 0}
_WARNING_CAUSES = {
    WarningCause.TIME_LIMIT: "its time limit",
    WarningCause.PREEMPTION: "its preemption",
    WarningCause.DRAIN: "the deadline of its node's drain",
}
_HOLD_REASONS = {
    HoldKind.RESERVATION: "it has a reservation",
    HoldKind.PREEMPTION: "its queue was below its share",
    HoldKind.TURN: "it was next in line",
}

FORMATTERS: dict[type[Event], Callable[[Any, str], str]] = {}


def sentence(entry: Entry) -> str:
    return FORMATTERS[type(entry.event)](entry.event, entry.actor).strip()


def ownership(container: Container, app: Application) -> str:
    """What a container ran, and for whom. Its own events do not say."""
    role = f"a {container.purpose.lower()}" if container.task is None else f"task {container.task}"
    return f'It ran {role} of {app.id} "{_quote(app.name)}", which belongs to {app.user}.'


def _add(kind: type[E], formatter: Callable[[E, str], str]) -> None:
    FORMATTERS[kind] = formatter


def _quote(text: str) -> str:
    """A user's text, shortened to one line. The event itself keeps the full text."""
    line = " ".join(text[: 2 * _MAX_QUOTE_LENGTH].split())
    return line if len(line) <= _MAX_QUOTE_LENGTH else f"{line[:_MAX_QUOTE_LENGTH]}…"


def _time(time: int) -> str:
    return format_time(time) if time < _YEAR_10000 else "the far future"


def _decider(who: str) -> str:
    """Who made a decision. Events that follow from an agent's report have the agent as actor, but are the leader's."""
    return "clew" if who.startswith("agent:") else who


def _until(time: int | None, words: str = "until") -> str:
    return "" if time is None else f" {words} {_time(time)}"


def _submitted(e: applications.ApplicationSubmitted, who: str) -> str:
    spec = e.spec
    what = {
        Kind.TASKS: _tasks(spec),
        Kind.MASTER: f"a master of {spec.resource}",
        Kind.UNMANAGED: "an unmanaged master",
    }[spec.kind]
    name = f' "{_quote(spec.name)}"' if spec.name else ""
    command = f", to run `{_quote(shlex.join(spec.launch.command))}`" if spec.launch.command else ""
    after = f" It was to wait for {describe_conditions(spec.dependencies)}." if spec.has_dependencies else ""
    omitted = f", without {plural(bit_sets.count(e.omitted), 'task')}" if e.omitted else ""
    rerun = f" It reruns {e.rerun_of}{omitted}." if e.rerun_of else ""
    return f"{e.user} submitted {e.application_id}{name}: {what}{command}.{after}{rerun}"


def _dependencies_ended(e: DependenciesEnded, who: str) -> str:
    ended = some_of([f"{other} ({outcome})" for other, outcome in e.outcomes.items()], "application")
    return f"{ended}, on which {e.application_id} depended, had ended."


def _tasks(spec: ApplicationSpec) -> str:
    kind = "a gang of " if spec.gang else "" if spec.array is None else f"the array {_quote(spec.array)}, of "
    cap = f", at most {spec.max_parallel:,} at once" if spec.max_parallel else ""
    return f"{kind}{plural(len(spec.task_indexes), 'task')} of {spec.resource}{cap}"


def _asked(e: applications.AskPlaced, who: str) -> str:
    if e.purpose is Purpose.TASK and e.count > 1:
        total = f"{e.count:,} task containers so far, counting retries"
        return f"{e.application_id} has asked for {total}, each of {e.demand.resource}."
    what = "a master" if e.purpose is Purpose.MASTER else plural(e.count, e.purpose.lower())
    under = f' in all under "{_quote(e.key)}"' if e.purpose is Purpose.WORKER else ""
    return f"{e.application_id} asked for {what} of {e.demand.resource}{under}."


def _held(e: applications.RoomHeld, who: str) -> str:
    where = f"on {plural(len(e.nodes), 'node')}" if e.nodes else f"in {e.queue or 'its queues'}"
    start = f" It was expected to start by {_time(e.expected_start)}." if e.expected_start else ""
    return f"Capacity {where} was held for {e.application_id}, because {_HOLD_REASONS[e.kind]}.{start}"


def _finished(e: applications.ApplicationFinished, who: str) -> str:
    if e.state == "KILLED":
        return f"{_decider(who)} killed {e.application_id}. {_quote(e.diagnostics)}"
    return f"{e.application_id} {e.state.lower()}, with final status {e.final_status}. {_quote(e.diagnostics)}"


def _granted(e: containers.ContainerGranted, who: str) -> str:
    where, task = f" on {e.node}" if e.node else "", "" if e.task is None else f" for task {e.task}"
    return f"{e.container_id} was granted {e.resource}{where}{task}."


def _accepted(e: applications.ApplicationAccepted, who: str) -> str:
    return f"{e.queue} accepted {e.application_id}{_with_time_limit(e.default_time_limit_ms)}."


def _moved(e: applications.ApplicationMoved, who: str) -> str:
    return f"{who} moved {e.application_id} from {e.source} to {e.target}{_with_time_limit(e.time_limit_ms)}."


def _with_time_limit(limit_ms: int | None) -> str:
    return f", and gave it a time limit of {format_duration(limit_ms)}" if limit_ms else ""


def _signalled(e: containers.ContainerWarned, who: str) -> str:
    return f"{e.container_id} was warned with {e.signal} of {_WARNING_CAUSES[e.cause]}{_until(e.stop_at, 'at')}."


def _warned(e: containers.PreemptionWarned, who: str) -> str:
    warning = e.preemption
    when = _until(warning.stop_at, "at")
    return f"{e.container_id} was to be preempted for {warning.for_application}{when}. {_quote(warning.reason)}"


def _ended(e: containers.ContainerFinished, who: str) -> str:
    status = f"{e.exit_status}{_EXIT_NAMES.get(e.exit_status, '')}"
    ran = "" if e.run_ms is None else f", having run for {format_duration(e.run_ms)}"
    return f"{e.container_id} ended with status {status}{ran}. {_quote(e.diagnostics)}"


def _drain_started(e: nodes.NodeDrainStarted, who: str) -> str:
    what = f"{e.node} stayed drained" if who.startswith("agent:") else f"{who} began to drain {e.node}"
    reason = f' Reason: "{_quote(e.reason)}"' if e.reason else ""
    return f"{what}{_until(e.deadline, 'with a deadline of')}.{reason}"


def _restored(e: ClusterRestored, who: str) -> str:
    source = "a backup" if same_history(e.cluster_id, e.former_id) else "an export"
    return f"The cluster {e.former_id} was restored from {source}, as {e.cluster_id}."


def _booked(allocation: tuple[Segment, ...]) -> str:
    if not allocation:
        return "no capacity"
    most = allocation[0].resource
    for segment in allocation:
        most = most.max(segment.resource)
    start, end = min(each.start_time for each in allocation), max(each.end_time for each in allocation)
    return f"{'up to ' if len(allocation) > 1 else ''}{most} from {_time(start)} to {_time(end)}"


def _defined(e: schedules.ScheduleAdded | schedules.ScheduleReplaced, who: str) -> str:
    verb = "added" if isinstance(e, schedules.ScheduleAdded) else "replaced"
    times = f'"{_quote(e.timetable.cron)}" in {e.timetable.timezone}, first at {_time(e.next_time)}'
    return f"{who} {verb} the schedule {e.schedule_id}: {times}, to run `{_quote(shlex.join(e.spec.launch.command))}`."


def _occurred(e: schedules.OccurrenceSubmitted, who: str) -> str:
    if e.next_time is None:
        return f"{who} ran the schedule {e.schedule_id}, as {e.application_id}."
    return f"The schedule {e.schedule_id} submitted {e.application_id} for {_time(e.scheduled_time)}."


def _issued(e: tokens.TokenIssued, who: str) -> str:
    holder = f"{'the agent of ' if e.grant.agent else 'the administrator ' if e.grant.admin else ''}{e.grant.name}"
    return f"{who} issued the token {e.token_id} to {holder}{_until(e.expiry_time, 'to last until')}."


def _refused(e: CommandRefused, who: str) -> str:
    verdict = "denied" if e.error == "AccessDeniedError" else "refused"
    subject = f" on {_quote(e.subject_id)}" if e.subject_id else ""
    omitted = f" {plural(e.omitted, 'earlier refusal')} went unrecorded." if e.omitted else ""
    return f"{who} was {verdict} {e.command}{subject}: {_quote(e.message)}{omitted}"


_add(leadership.ClusterCreated, lambda e, who: f"The {e.origin.lower()} cluster {e.cluster_id} was created.")
_add(leadership.LeaderElected, lambda e, who: f"{e.url} became the leader, as epoch {e.leader_epoch}.")
_add(leadership.FormatLevelRaised, lambda e, who: f"{who} raised the format level to {e.format_level}.")
_add(leadership.LeaderResigned, lambda e, who: "The leader shut down cleanly.")
_add(leadership.ChainMarked, lambda e, who: f"The events so far have the hash {e.chain}.")
_add(ClusterRestored, _restored)
_add(
    ClockStepped,
    lambda e, who: f"The cluster's time stepped forward by {format_duration(e.step_ms)}, to follow the leader's clock.",
)

_add(applications.ApplicationSubmitted, _submitted)
_add(applications.ApplicationAccepted, _accepted)
_add(applications.AttemptStarted, lambda e, who: f"{e.attempt_id} began.")
_add(applications.ApplicationStarted, lambda e, who: f"{e.application_id} began to run.")
_add(applications.MasterRegistered, lambda e, who: f"The master of {e.application_id} registered.")
_add(applications.MasterUnregistered, lambda e, who: f"The master of {e.application_id} unregistered.")
_add(applications.ProgressReported, lambda e, who: f"{e.application_id} was {e.progress:.0%} done. {_quote(e.note)}")
_add(applications.CheckpointSaved, lambda e, who: f"{e.application_id} saved a checkpoint. {_quote(e.note)}")
_add(applications.AskPlaced, _asked)
_add(
    applications.BlacklistChanged,
    lambda e, who: f"{e.application_id} chose to avoid {_quote(', '.join(e.blacklist)) or 'no node'}.",
)
_add(applications.RoomHeld, _held)
_add(applications.HoldEnded, lambda e, who: f"Capacity was no longer held for {e.application_id}.")
_add(applications.TaskRequeued, lambda e, who: f"Task {e.task} of {e.application_id} was requeued.")
_add(applications.TaskFailed, lambda e, who: f"Task {e.task} of {e.application_id} failed, and will not be retried.")
_add(
    applications.TaskKilled, lambda e, who: f"{who} killed task {e.task} of {e.application_id}. {_quote(e.diagnostics)}"
)
_add(applications.RetryDelayed, lambda e, who: f"{e.application_id} backed off{_until(e.until)}. {_quote(e.reason)}")
_add(applications.RetryDelayEnded, lambda e, who: f"{e.application_id} stopped backing off.")
_add(applications.NodeAvoided, lambda e, who: f"{e.application_id} began to avoid {e.node}{_until(e.until)}.")
_add(applications.NodeAvoidanceEnded, lambda e, who: f"{e.application_id} stopped avoiding {e.node}.")
_add(applications.ApplicationMoved, _moved)
_add(applications.PriorityChanged, lambda e, who: f"{who} gave {e.application_id} the priority {e.priority}.")
_add(
    applications.DeadlineChanged, lambda e, who: f"{who} set the deadline of {e.application_id} to {_time(e.deadline)}."
)
_add(applications.AttemptFinished, lambda e, who: f"{e.attempt_id} ended as {e.state}. {_quote(e.diagnostics)}")
_add(applications.ApplicationFinished, _finished)
_add(
    applications.CleaningOrdered,
    lambda e, who: f"{who} had the output and files of {e.application_id} removed from its nodes.",
)
_add(DependenciesEnded, _dependencies_ended)
_add(DependenciesMet, lambda e, who: f"The dependencies of {e.application_id} were met.")

_add(ResultsChanged, lambda e, who: f"The results of {e.container_id} {e.results.predicate}. {_quote(e.results.note)}")
_add(ResultsRemoved, lambda e, who: f"The results of {e.application_id} were removed from the store. {e.note}")

_add(containers.ContainerGranted, _granted)
_add(containers.ContainerLaunched, lambda e, who: f"{e.container_id} was launched.")
_add(containers.ContainerStarted, lambda e, who: f"{e.container_id} started.")
_add(
    containers.ContainerStartIgnored,
    lambda e, who: f"{e.container_id} was reported to have started after it was told to stop. That was ignored.",
)
_add(
    containers.ContainerStopOrdered,
    lambda e, who: f"{_decider(who)} told {e.container_id} to stop. {_quote(e.diagnostics)}",
)
_add(
    containers.GraceShortened,
    lambda e, who: f"{e.container_id} was left {format_duration(e.grace_ms)} to stop, for {e.for_application}.",
)
_add(containers.ContainerWarned, _signalled)
_add(containers.PreemptionWarned, _warned)
_add(containers.PreemptionWithdrawn, lambda e, who: f"The preemption of {e.container_id} was cancelled.")
_add(containers.IncreaseRequested, lambda e, who: f"{who} asked for {e.container_id} to grow to {e.target}.")
_add(containers.IncreaseWithdrawn, lambda e, who: f"The request for {e.container_id} to grow was withdrawn.")
_add(containers.ResizeOrdered, lambda e, who: f"{who} ordered {e.container_id} to be resized to {e.target}.")
_add(containers.ContainerResized, lambda e, who: f"{e.container_id} was resized to {e.resource}.")
_add(containers.ResizeRolledBack, lambda e, who: f"{e.container_id} stayed at {e.resource}. {_quote(e.reason)}")
_add(containers.ContainerFinished, _ended)

_add(nodes.NodeRegistered, lambda e, who: f"{e.node} registered with {e.description.capacity}.")
_add(nodes.NodeFellIll, lambda e, who: f"{e.node} became unhealthy. {_quote(e.problem)}")
_add(nodes.NodeRecovered, lambda e, who: f"{e.node} was healthy again.")
_add(nodes.NodeSuspended, lambda e, who: f"{e.node} was suspended{_until(e.until)}. {_quote(e.reason)}")
_add(nodes.NodeSuspensionEnded, lambda e, who: f"{_decider(who)} ended the suspension of {e.node}.")
_add(nodes.NodeDrainStarted, _drain_started)
_add(
    nodes.NodeDrainTimedOut,
    lambda e, who: f"The drain of {e.node} reached its deadline, so its containers were stopped.",
)
_add(nodes.NodeDrained, lambda e, who: f"{e.node} was drained.")
_add(nodes.NodeResumed, lambda e, who: f"{who} put {e.node} back in service.")
_add(nodes.NodeLost, lambda e, who: f"{e.node} was lost: no heartbeat for {format_duration(e.silent_ms)}.")
_add(nodes.NodeRebooted, lambda e, who: f"{e.node} restarted with a new work directory, so its containers were lost.")
_add(nodes.NodeShutDown, lambda e, who: f"{e.node} shut down.")
_add(nodes.NodeRemoved, lambda e, who: f"{who} removed {e.node}.")

_add(queues.QueueConfigPart, lambda e, who: f"{who} sent part of a configuration: {plural(len(e.queues), 'queue')}.")
_add(
    queues.QueuesConfigured,
    lambda e, who: (
        f"{who} configured the queues of the {plural(e.parts, 'part')} before."
        if e.parts
        else f"{who} configured {plural(len(e.config.queues), 'queue')}."
    ),
)
_add(queues.QueueCreated, lambda e, who: f"A placement rule made {e.queue} for {who}.")

_add(
    reservations.ReservationAccepted,
    lambda e, who: f"{e.user} booked {e.reservation_id} in {e.queue}: {_booked(e.allocation)}.",
)
_add(reservations.ReservationUpdated, lambda e, who: f"{who} changed {e.reservation_id} to {_booked(e.allocation)}.")
_add(reservations.ReservedRoomChanged, lambda e, who: f"{e.reservation_id} began to hold {e.room}.")
_add(reservations.ReservationExpired, lambda e, who: f"{e.reservation_id} expired.")
_add(reservations.ReservationRetired, lambda e, who: f"{e.reservation_id} left the plan.")
_add(reservations.ReservationDeleted, lambda e, who: f"{who} deleted {e.reservation_id}.")
_add(reservations.ReservationDropped, lambda e, who: f"{e.reservation_id} was dropped. {_quote(e.reason)}")

_add(schedules.ScheduleAdded, _defined)
_add(schedules.ScheduleReplaced, _defined)
_add(schedules.ScheduleReencrypted, lambda e, who: f"The schedule {e.schedule_id} was encrypted with key {e.key_id}.")
_add(schedules.SchedulePaused, lambda e, who: f"The schedule {e.schedule_id} was paused. {_quote(e.diagnostics)}")
_add(schedules.ScheduleResumed, lambda e, who: f"{who} resumed the schedule {e.schedule_id}.")
_add(schedules.ScheduleRemoved, lambda e, who: f"{who} removed the schedule {e.schedule_id}.")
_add(schedules.OccurrenceSubmitted, _occurred)
_add(
    schedules.OccurrenceSkipped,
    lambda e, who: f"The schedule {e.schedule_id} skipped {_time(e.scheduled_time)}. {_quote(e.message)}",
)

_add(tokens.TokenIssued, _issued)
_add(tokens.TokenRenewed, lambda e, who: f"{who} renewed the token {e.token_id}{_until(e.expiry_time)}.")
_add(tokens.TokenCancelled, lambda e, who: f"{who} cancelled the token {e.token_id}.")
_add(tokens.TokenExpired, lambda e, who: f"The token {e.token_id} expired.")

_add(CommandRefused, _refused)
_add(producers.RequestTopicOpened, lambda e, who: f"The leader began to read {e.topic}. {_quote(e.problem or '')}")
_add(producers.RequestAccepted, lambda e, who: f'{e.user} sent "{_quote(e.request_key)}" ({e.request}) through Kafka.')
_add(
    producers.ApplicationUnchanged,
    lambda e, who: f'The request "{_quote(e.request_key)}" changed nothing: {e.application_id} is {e.state}.',
)
_add(
    producers.RequestRefused,
    lambda e, who: f'{e.user} was refused "{_quote(e.request_key)}" ({e.request}): {_quote(e.message)}',
)
_add(
    producers.RecordsRefused,
    lambda e, who: f"{plural(sum(e.reasons.values()), 'record')} on {e.topic} could not be read as requests.",
)
