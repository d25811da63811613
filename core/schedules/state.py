"""The state of a schedule. Only events change it."""

from msgspec import Struct

from clew.core.applications.spec import ApplicationSpec
from clew.core.schedules.definition import Login, SkipCause, Timetable, name_of, owner_of
from clew.core.schedules.lifecycle import ScheduleState

RECENT_OCCURRENCES = 20


class Occurrence(Struct, frozen=True, omit_defaults=True):
    scheduled_time: int
    application_id: str | None = None
    manual: bool = False
    skip_cause: SkipCause | None = None
    message: str = ""


class Schedule(Struct, eq=False, kw_only=True):
    id: str
    timetable: Timetable
    spec: ApplicationSpec
    sealed_env: bytes
    digest: str
    login: Login
    queue: str
    """Where its last application was placed, or else where its first would have been."""
    size: int
    """About how many bytes of memory its job's command and environment take."""
    state: ScheduleState
    next_time: int
    """The first occurrence that has not been decided. It stays as it is while the schedule is paused."""
    add_time: int
    defined: int
    """The position at which it was added, or last replaced."""
    key_id: str | None = None
    """The key with which its environment and files were last encrypted again."""
    diagnostics: str = ""
    applications: list[str] = []
    """Its last application, and the earlier ones that were live when that was submitted."""
    recent: list[Occurrence] = []
    """Oldest first."""

    @property
    def user(self) -> str:
        return owner_of(self.id)

    @property
    def name(self) -> str:
        return name_of(self.id)

    @property
    def due(self) -> int | None:
        return self.next_time if self.state is ScheduleState.ACTIVE else None
