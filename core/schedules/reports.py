"""Queries about schedules, and the reports that they return."""

from collections.abc import Iterator

from msgspec import Struct

from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.queries.base import LongQuery, Query, QueryContext
from clew.core.resources import Resource
from clew.core.schedules.decisions import may_modify, may_view, overlap_problem, owner_token, viewable
from clew.core.schedules.definition import Credential, Overlap, SkipCause
from clew.core.schedules.lifecycle import ScheduleState
from clew.core.schedules.state import Occurrence, Schedule
from clew.core.scheduling.reasons import Reason
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.steps import Steps
from clew.core.values.units import format_time

SKIPS_EXPLAINED = 5


class OccurrenceReport(Struct, frozen=True, kw_only=True):
    """One of a schedule's times. It has either an application, or the cause for which it was skipped."""

    scheduled_time: int
    manual: bool
    """Whether a user asked for this run."""
    application_id: str | None
    state: ApplicationState | None
    final_status: FinalStatus | None
    skip_cause: SkipCause | None
    """After MISSED or PAUSED, the times up to the next report's were skipped too."""
    message: str
    """Why it was skipped."""

    @property
    def outcome(self) -> str:
        """In one word: SKIPPED, or the application's state, or its final status once it has one."""
        if self.state is None:
            return "SKIPPED"
        return str(self.state if self.final_status is FinalStatus.UNDEFINED else self.final_status)


class ScheduleReport(Struct, frozen=True, kw_only=True):
    schedule_id: str
    """`OWNER:NAME`."""
    name: str
    user: str
    state: ScheduleState
    diagnostics: str
    """Why it is paused."""
    cron: str
    timezone: str
    overlap: Overlap
    start_within_ms: int | None
    queue: str
    """Where its last application was placed, or else where its first would have been."""
    command: tuple[str, ...]
    image: str | None
    tasks: int
    array: str | None
    resource: Resource
    """The size of each task, or of the master."""
    files: tuple[str, ...]
    """The names of the shipped files."""
    add_time: int
    next_time: int | None
    """Null while it is paused."""
    last_occurrence: OccurrenceReport | None
    live_applications: tuple[str, ...]


class GetSchedule(Query[ScheduleReport], frozen=True):
    """One schedule."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the caller's own."""

    def answer(self, view: QueryContext) -> ScheduleReport:
        return report(view.cluster, viewable(view.cluster, view.caller, self.schedule))


class ListSchedules(LongQuery[list[ScheduleReport]], frozen=True):
    """The schedules that the caller may view, in the order of their ids."""

    users: tuple[str, ...] = ()

    def steps(self, view: QueryContext) -> Steps[list[ScheduleReport]]:
        limits.require_count(self.users, "values in a filter", 100)
        cluster, found = view.cluster, []
        for _, schedule in sorted(cluster.schedules.items()):
            if (not self.users or schedule.user in self.users) and may_view(cluster, view.caller, schedule):
                found.append(report(cluster, schedule))
            yield
        return found


class ListOccurrences(Query[list[OccurrenceReport]], frozen=True):
    """A schedule's last 20 occurrences, newest first. Its audit trail has them all."""

    schedule: str

    def answer(self, view: QueryContext) -> list[OccurrenceReport]:
        schedule = viewable(view.cluster, view.caller, self.schedule)
        return [_occurrence_report(view.cluster, each) for each in reversed(schedule.recent)]


class MayModifySchedule(Query[bool], frozen=True):
    """Whether the caller may run, pause, resume and remove a schedule that they may view."""

    schedule: str

    def answer(self, view: QueryContext) -> bool:
        return may_modify(view.cluster, view.caller, viewable(view.cluster, view.caller, self.schedule))


class ScheduleExplanation(Struct, frozen=True):
    schedule_id: str
    state: ScheduleState
    summary: str
    reasons: list[Reason]
    """What would keep its next occurrence from running."""
    skips: list[Reason]
    """Why its latest skipped occurrences did not run, oldest first."""


class ExplainSchedule(Query[ScheduleExplanation], frozen=True):
    """When a schedule runs next, what would prevent that, and why its latest skipped occurrences did not run."""

    schedule: str

    def answer(self, view: QueryContext) -> ScheduleExplanation:
        cluster = view.cluster
        schedule = viewable(cluster, view.caller, self.schedule)
        skips = [
            Reason(each.skip_cause.lower(), f"It skipped {format_time(each.scheduled_time)}. {each.message}")
            for each in schedule.recent
            if each.skip_cause
        ]
        reasons = list(_obstacles(cluster, schedule, view.now))
        return ScheduleExplanation(
            schedule.id, schedule.state, _summary(cluster, schedule), reasons, skips[-SKIPS_EXPLAINED:]
        )


def report(cluster: Cluster, schedule: Schedule) -> ScheduleReport:
    timetable, spec, launch = schedule.timetable, schedule.spec, schedule.spec.launch
    return ScheduleReport(
        schedule_id=schedule.id,
        name=schedule.name,
        user=schedule.user,
        state=schedule.state,
        diagnostics=schedule.diagnostics,
        cron=timetable.cron,
        timezone=timetable.timezone,
        overlap=timetable.overlap,
        start_within_ms=timetable.start_within_ms,
        queue=schedule.queue,
        command=launch.command,
        image=launch.image,
        tasks=len(spec.task_indexes),
        array=spec.array,
        resource=spec.resource,
        files=tuple(file.name for file in launch.files),
        add_time=schedule.add_time,
        next_time=schedule.due,
        last_occurrence=_occurrence_report(cluster, schedule.recent[-1]) if schedule.recent else None,
        live_applications=tuple(app.id for app in cluster.live_applications_of(schedule)),
    )


def _occurrence_report(cluster: Cluster, occurrence: Occurrence) -> OccurrenceReport:
    app = cluster.find_application(occurrence.application_id) if occurrence.application_id else None
    return OccurrenceReport(
        scheduled_time=occurrence.scheduled_time,
        manual=occurrence.manual,
        application_id=occurrence.application_id,
        state=app.state if app else None,
        final_status=app.final_status if app else None,
        skip_cause=occurrence.skip_cause,
        message=occurrence.message,
    )


def _summary(cluster: Cluster, schedule: Schedule) -> str:
    when = f", and is next due at {format_time(schedule.due)}" if schedule.due else ""
    summary = f"The schedule {schedule.id} is {schedule.state}{when}."
    if not schedule.applications:
        return f"{summary} It has not run since it was added, at {format_time(schedule.add_time)}."
    app = cluster.application(schedule.applications[-1])
    return f"{summary} Its last run, {app.id} for {format_time(app.scheduled_time or 0)}, is {app.state}."


def _obstacles(cluster: Cluster, schedule: Schedule, now: int) -> Iterator[Reason]:
    if schedule.state is ScheduleState.PAUSED:
        yield Reason("paused", f"Nothing runs until `clew schedule resume {schedule.id}`. {schedule.diagnostics}")
    if problem := overlap_problem(cluster, schedule):
        yield Reason("overlap", f"{problem} Until it has, occurrences are skipped.")
    if schedule.login.credential is Credential.TOKEN and not owner_token(
        cluster, schedule, max(schedule.next_time, now)
    ):
        yield Reason(
            "no_token",
            f"{schedule.user} has no token that will be valid at its next time, so it would be refused. "
            "Ask an administrator for a new one.",
        )
