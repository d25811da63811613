"""Submitting or skipping a schedule's occurrence, when its time comes or when a user asks for a run.

One decision holds both the submission and the schedule's next time. So a new leader finds an occurrence either wholly
done or still due.
"""

from collections.abc import Callable, Iterator
from hashlib import sha256
from itertools import chain

from clew.core.access.caller import Caller
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.decisions import end_application
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.state import Application
from clew.core.commands.base import Command
from clew.core.errors import ClewError, ConflictError
from clew.core.events.base import Event
from clew.core.queries.base import QueryContext
from clew.core.schedules.decisions import modifiable, overlap_problem
from clew.core.schedules.definition import Overlap, SkipCause, name_of, owner_of, request_id_of, schedule_id
from clew.core.schedules.events import OccurrenceSkipped, OccurrenceSubmitted
from clew.core.schedules.state import Schedule
from clew.core.state.cluster import Cluster
from clew.core.values.units import format_duration, format_time

Submitter = Callable[[Schedule, int, str], tuple[SubmitApplication, Caller]]
"""Takes a schedule, an occurrence's time and a request id. Returns the submission, and the owner as they are now.

It raises if the occurrence must be refused. Only a server can supply it, since it needs ids, keys and accounts.
"""

_MAX_MESSAGE_LENGTH = 500


class DecideOccurrence(Command[None], frozen=True):
    """Submit or skip the latest occurrence that is due, and skip any before it. Only the leader itself sends this."""

    schedule_id: str
    scheduled_time: int
    next_time: int
    submitter: Submitter

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        schedule, time = cluster.schedules[self.schedule_id], self.scheduled_time
        if schedule.due is None or time < schedule.due:
            return
        if schedule.due < time:
            message = (
                "The cluster had no leader, or its clock jumped. "
                f"Of the times that passed, only the latest counts: {format_time(time)}."
            )
            yield OccurrenceSkipped(schedule.id, schedule.due, SkipCause.MISSED, message, time)
        window = schedule.timetable.start_within_ms
        if window is not None and now - time > window:
            late, allowed = format_duration(now - time), format_duration(window)
            yield self._skipped(SkipCause.LATE, f"It would have been {late} late, and must start within {allowed}.")
        elif problem := overlap_problem(cluster, schedule):
            yield self._skipped(SkipCause.OVERLAP, problem)
        else:
            request_id = request_id_of(schedule.id, time)
            events = _submit(cluster, schedule, self.submitter, request_id, time, self.next_time, now)
            try:
                first = next(events)
            except ClewError as refusal:
                yield self._skipped(SkipCause.REFUSED, str(refusal)[:_MAX_MESSAGE_LENGTH])
            else:
                yield from chain([first], events)

    def _skipped(self, cause: SkipCause, message: str) -> OccurrenceSkipped:
        return OccurrenceSkipped(self.schedule_id, self.scheduled_time, cause, message, self.next_time)


class SubmitExtraOccurrence(Command[str], frozen=True):
    """Submit a schedule's job now, as its owner, even if the schedule is paused. Its timetable is not affected."""

    schedule: str
    request_id: str
    submitter: Submitter

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        schedule = modifiable(cluster, caller, self.schedule)
        if self.earlier(cluster, caller):
            return
        if problem := overlap_problem(cluster, schedule):
            raise ConflictError(f"{problem} Wait for it, or kill it.")
        yield from _submit(cluster, schedule, self.submitter, self._key(caller), now, None, now)

    def reply(self, view: QueryContext) -> str:
        app = self.earlier(view.cluster, view.caller)
        assert app
        return app.id

    def earlier(self, cluster: Cluster, caller: Caller) -> Application | None:
        """The application that this request has already submitted."""
        return cluster.find_by_request_id(owner_of(schedule_id(self.schedule, caller.user)), self._key(caller))

    def _key(self, caller: Caller) -> str:
        """The application's request id, which is among the owner's. Different callers' requests must not clash."""
        unique = sha256(f"{caller.user} {self.request_id}".encode()).hexdigest()[:24]
        return f"schedule:{name_of(self.schedule)}@{unique}"


def _submit(
    cluster: Cluster,
    schedule: Schedule,
    submitter: Submitter,
    request_id: str,
    time: int,
    next_time: int | None,
    now: int,
) -> Iterator[Event]:
    if earlier := cluster.find_by_request_id(schedule.user, request_id):
        raise ConflictError(f'{earlier.id} already has its request id, "{request_id}".')
    submission, owner = submitter(schedule, time, request_id)
    replaced = cluster.live_applications_of(schedule) if schedule.timetable.overlap is Overlap.REPLACE else []
    # It submits before it kills, so that a refusal leaves the earlier application running.
    yield from submission.decide(cluster, owner, now)
    yield OccurrenceSubmitted(schedule.id, time, submission.application_id, next_time)
    for app in replaced:
        why = f"The schedule {schedule.id} replaced it with {submission.application_id}."
        yield from end_application(cluster, app, ApplicationState.KILLED, why, now)
