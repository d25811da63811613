"""What a user says about a schedule besides its job: its name, its times, and what to do when it cannot run on time."""

from enum import StrEnum

from msgspec import Struct

from clew.core.errors import AccessDeniedError
from clew.core.values import limits
from clew.core.values.units import SECOND, format_time

MAX_NAME = 64
MIN_START_WINDOW = 10 * SECOND
_SEPARATOR = ":"


class Overlap(StrEnum):
    """What an occurrence does while the application of an earlier one has not ended."""

    SKIP = "SKIP"
    ALLOW = "ALLOW"
    REPLACE = "REPLACE"


class Timetable(Struct, frozen=True, forbid_unknown_fields=True):
    """When a schedule runs."""

    cron: str
    """Five fields: the minute, hour, day of the month, month and day of the week. Or a name such as `@daily`."""
    timezone: str = "UTC"
    """An IANA name, such as `Europe/Berlin`."""
    overlap: Overlap = Overlap.SKIP
    start_within_ms: int | None = None
    """An occurrence that cannot be submitted within this long of its time is skipped. Null sets no limit."""

    def require_valid(self) -> None:
        """Only a server can check the meaning of the expression and of the zone."""
        limits.require_length(self.cron, "The cron expression")
        limits.require_length(self.timezone, "The time zone")
        limits.require_range(
            self.start_within_ms, "The time to start within, in milliseconds,", MIN_START_WINDOW, limits.MAX_DURATION
        )


class Credential(StrEnum):
    """How a schedule's owner had authenticated: with a user's token, the key file's token, or a claimed name."""

    TOKEN = "TOKEN"
    KEY_FILE = "KEY_FILE"
    NAME = "NAME"


class Login(Struct, frozen=True):
    """How a schedule's owner had authenticated when they defined it. Their rights are looked up again at each run."""

    credential: Credential
    token_id: str | None
    admin: bool


class SkipCause(StrEnum):
    """Why an occurrence was not submitted."""

    OVERLAP = "OVERLAP"
    MISSED = "MISSED"
    LATE = "LATE"
    PAUSED = "PAUSED"
    REFUSED = "REFUSED"


def schedule_id(name: str, user: str) -> str:
    """A schedule's id is `OWNER:NAME`. A name without an owner is that of one of the user's own."""
    return name if _SEPARATOR in name else f"{user}{_SEPARATOR}{name}"


def new_schedule_id(name: str, user: str) -> str:
    """The id of a schedule that the user defines. Raises if the name is invalid, or is another user's."""
    new_id = schedule_id(name, user)
    limits.require_length(name_of(new_id), "The schedule's name", MAX_NAME)
    limits.require_word(name_of(new_id), "The schedule's name")
    if owner_of(new_id) != user:
        raise AccessDeniedError(f"A schedule runs as whoever adds it, so {user} cannot add {new_id[:200]}.")
    return new_id


def owner_of(schedule_id: str) -> str:
    return schedule_id.rpartition(_SEPARATOR)[0]


def name_of(schedule_id: str) -> str:
    return schedule_id.rpartition(_SEPARATOR)[2]


def request_id_of(schedule_id: str, scheduled_time: int) -> str:
    """The request id of an occurrence. A user's request id names one application for ever, so none runs twice."""
    return f"schedule:{name_of(schedule_id)}@{format_time(scheduled_time)}"
