"""What happens to schedules and to their occurrences."""

from clew.core.applications.spec import ApplicationSpec
from clew.core.events.base import Event
from clew.core.schedules.definition import Login, SkipCause, Timetable
from clew.core.schedules.lifecycle import SCHEDULE
from clew.core.schedules.state import RECENT_OCCURRENCES, Occurrence, Schedule
from clew.core.state.backlog_memory import submission_size
from clew.core.state.cluster import Cluster


class _ScheduleDefined(Event, frozen=True):
    schedule_id: str
    """`OWNER:NAME`."""
    timetable: Timetable
    spec: ApplicationSpec
    sealed_env: bytes
    """The environment, encrypted under a key that the log does not hold."""
    digest: str
    """A keyed hash of the environment, which distinguishes a retry from a different schedule."""
    login: Login
    queue: str
    """Where its application would have been placed at this time."""
    next_time: int


class ScheduleAdded(_ScheduleDefined, frozen=True):
    """A user added a schedule."""

    def apply(self, cluster: Cluster) -> None:
        schedule = cluster.schedules[self.schedule_id] = Schedule(
            id=self.schedule_id,
            timetable=self.timetable,
            spec=self.spec,
            sealed_env=self.sealed_env,
            digest=self.digest,
            login=self.login,
            queue=self.queue,
            size=submission_size(self.spec, self.sealed_env),
            state=SCHEDULE.initial,
            next_time=self.next_time,
            add_time=cluster.time,
            defined=cluster.position,
        )
        cluster.note_creation(SCHEDULE, schedule.id)
        cluster.index_schedule(schedule)


class ScheduleReplaced(_ScheduleDefined, frozen=True):
    """A schedule's owner gave it a new job and timetable. If it was paused, it still is."""

    def apply(self, cluster: Cluster) -> None:
        schedule = cluster.schedules[self.schedule_id]
        schedule.timetable, schedule.spec, schedule.queue = self.timetable, self.spec, self.queue
        schedule.sealed_env, schedule.digest, schedule.login = self.sealed_env, self.digest, self.login
        schedule.size, schedule.defined = submission_size(self.spec, self.sealed_env), cluster.position
        schedule.next_time, schedule.key_id = self.next_time, None
        cluster.index_schedule(schedule)


class ScheduleReencrypted(Event, frozen=True):
    """A schedule's environment and files were encrypted again with the newest key, so older keys can be removed."""

    schedule_id: str
    key_id: str
    sealed_env: bytes

    def apply(self, cluster: Cluster) -> None:
        schedule = cluster.schedules[self.schedule_id]
        schedule.key_id, schedule.sealed_env = self.key_id, self.sealed_env


class SchedulePaused(Event, frozen=True):
    """A schedule submits nothing until it is resumed. Its applications are not affected."""

    schedule_id: str
    diagnostics: str

    def apply(self, cluster: Cluster) -> None:
        schedule = cluster.schedules[self.schedule_id]
        schedule.state = cluster.transition(SCHEDULE, schedule.id, schedule.state, "pause")
        schedule.diagnostics = self.diagnostics
        cluster.index_schedule(schedule)


class ScheduleResumed(Event, frozen=True):
    """A paused schedule is active again. Any occurrences that it missed were skipped just before this event."""

    schedule_id: str

    def apply(self, cluster: Cluster) -> None:
        schedule = cluster.schedules[self.schedule_id]
        schedule.state = cluster.transition(SCHEDULE, schedule.id, schedule.state, "resume")
        schedule.diagnostics = ""
        cluster.index_schedule(schedule)


class ScheduleRemoved(Event, frozen=True):
    """A schedule was removed, and its name is free. Its applications are not affected."""

    schedule_id: str

    def apply(self, cluster: Cluster) -> None:
        schedule = cluster.schedules.pop(self.schedule_id)
        cluster.note_removal(SCHEDULE, schedule.id, schedule.state)
        cluster.next_occurrences.discard(schedule.id)


class OccurrenceSubmitted(Event, frozen=True):
    """The application that this decision submitted is an occurrence of a schedule."""

    schedule_id: str
    scheduled_time: int
    """The time that the timetable gave, or at which a user asked for the run."""
    application_id: str
    next_time: int | None
    """The schedule's next occurrence. Null if a user asked for this run, which leaves that as it is."""

    def apply(self, cluster: Cluster) -> None:
        schedule, app = cluster.schedules[self.schedule_id], cluster.app_for_update(self.application_id)
        app.schedule_id, app.scheduled_time = schedule.id, self.scheduled_time
        schedule.applications = [each.id for each in cluster.live_applications_of(schedule)] + [app.id]
        schedule.queue = app.queue
        _record(cluster, schedule, Occurrence(self.scheduled_time, app.id, self.next_time is None), self.next_time)


class OccurrenceSkipped(Event, frozen=True):
    """A schedule's occurrences from `scheduled_time` up to, but not including, `next_time` were not submitted."""

    schedule_id: str
    scheduled_time: int
    cause: SkipCause
    message: str
    next_time: int

    def apply(self, cluster: Cluster) -> None:
        occurrence = Occurrence(self.scheduled_time, skip_cause=self.cause, message=self.message)
        _record(cluster, cluster.schedules[self.schedule_id], occurrence, self.next_time)


def _record(cluster: Cluster, schedule: Schedule, occurrence: Occurrence, next_time: int | None) -> None:
    schedule.recent = [*schedule.recent, occurrence][-RECENT_OCCURRENCES:]
    schedule.next_time = next_time or schedule.next_time
    cluster.index_schedule(schedule)
