"""The requests about schedules that only a server can turn into commands: it has the keys, ids and time zones."""

from clew.core.applications.spec import ApplicationSpec
from clew.core.schedules.definition import Timetable
from clew.core.schedules.reports import ScheduleReport
from clew.core.values.request import Request


class AddSchedule(Request[ScheduleReport], frozen=True):
    """Add a schedule under a name that the caller is not using. Adding the same one again does nothing."""

    schedule: str
    """Its name."""
    timetable: Timetable
    spec: ApplicationSpec
    env: dict[str, str] = {}
    replace: bool = False
    """If the caller has a different schedule with this name, replace it."""
    changes_state = True


class ResumeSchedule(Request[None], frozen=True):
    """Resume a paused schedule. The occurrences that it missed do not run."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the caller's own."""
    changes_state = True


class RunSchedule(Request[str], frozen=True):
    """Submit a schedule's job now, as its owner, and return the application's id."""

    schedule: str
    """`OWNER:NAME`, or the name of one of the caller's own."""
    request_id: str | None = None
    """Retrying with the same id returns the same application."""
    changes_state = True
