"""Adding, pausing, resuming and removing schedules. `occurrence_commands.py` runs them."""

from collections.abc import Iterator

from clew.core.access.caller import Caller
from clew.core.applications.commands import SubmitApplication, queue_for
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.commands.base import Command
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.events.base import Event
from clew.core.queries.base import QueryContext
from clew.core.schedules.decisions import login_of, modifiable, require_room
from clew.core.schedules.definition import SkipCause, Timetable, new_schedule_id
from clew.core.schedules.events import (
    OccurrenceSkipped,
    ScheduleAdded,
    SchedulePaused,
    ScheduleRemoved,
    ScheduleReplaced,
    ScheduleResumed,
)
from clew.core.schedules.lifecycle import ScheduleState
from clew.core.schedules.reports import GetSchedule, ScheduleReport
from clew.core.state.backlog_memory import submission_size
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.units import format_time


class DefineSchedule(Command[ScheduleReport], frozen=True, kw_only=True):
    """Add a schedule, or replace one. The server has already encrypted its environment and found its first time."""

    schedule: str
    timetable: Timetable
    spec: ApplicationSpec
    next_time: int
    sealed_env: bytes = b""
    digest: str = ""
    replace: bool = False
    mends: bool = False
    """Whether the schedule's stored environment can no longer be decrypted, so that even the same one replaces it."""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        cluster.require_level(2, "A schedule")
        self.timetable.require_valid()
        require_repeatable(self.spec)
        new_id, login = new_schedule_id(self.schedule, caller.user), login_of(cluster, caller)
        next_time, earlier = self.next_time, cluster.schedules.get(new_id)
        if earlier:
            is_same = (earlier.timetable, earlier.spec, earlier.digest) == (self.timetable, self.spec, self.digest)
            if is_same and not (self.replace and (self.mends or earlier.login != login)):
                return
            if not self.replace:
                raise ConflictError(f"A different schedule {new_id} exists. Give --replace, or choose another name.")
            if (earlier.timetable.cron, earlier.timetable.timezone) == (self.timetable.cron, self.timetable.timezone):
                # An occurrence may be due this very moment.
                next_time = earlier.next_time
        # A command raises its refusal before its first event, so this checks the job and submits nothing.
        next(SubmitApplication("", self.spec, id_is_new=True).decide(cluster, caller, now))
        require_room(cluster, new_id, caller.user, submission_size(self.spec, self.sealed_env))
        event, queue = ScheduleReplaced if earlier else ScheduleAdded, queue_for(cluster, caller, self.spec)
        yield event(new_id, self.timetable, self.spec, self.sealed_env, self.digest, login, queue, next_time)

    def reply(self, view: QueryContext) -> ScheduleReport:
        return GetSchedule(self.schedule).answer(view)


class PauseSchedule(Command[None], frozen=True):
    """Submit nothing until the schedule is resumed. Its applications keep running."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the caller's own."""
    reason: str = ""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        schedule = modifiable(cluster, caller, self.schedule)
        limits.require_length(self.reason, "The reason")
        if schedule.state is ScheduleState.ACTIVE:
            yield SchedulePaused(
                schedule.id, f"Paused by {caller.actor}" + (f": {self.reason}" if self.reason else ".")
            )


class ActivateSchedule(Command[None], frozen=True):
    """Resume a schedule. The server has already found its first time after now."""

    schedule: str
    next_time: int

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        schedule = modifiable(cluster, caller, self.schedule)
        if schedule.state is ScheduleState.ACTIVE:
            return
        if schedule.next_time <= now:
            message = f"The schedule was paused until {format_time(now)}. {schedule.diagnostics}"
            yield OccurrenceSkipped(schedule.id, schedule.next_time, SkipCause.PAUSED, message, self.next_time)
        yield ScheduleResumed(schedule.id)


class RemoveSchedule(Command[None], frozen=True):
    """Remove a schedule. Its applications keep running, and its history stays. Removing it again does nothing."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the caller's own."""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        yield ScheduleRemoved(modifiable(cluster, caller, self.schedule).id)


def require_repeatable(spec: ApplicationSpec) -> None:
    if spec.kind is Kind.UNMANAGED:
        raise InvalidRequestError("A schedule cannot start an unmanaged master. Give it a command.")
    if spec.has_dependencies:
        raise InvalidRequestError(
            "An application ends only once, so a schedule cannot wait for one: leave out --after, --after-failure and "
            "--after-any."
        )
