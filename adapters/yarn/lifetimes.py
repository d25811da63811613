"""An application's deadline, as YARN writes its LIFETIME timeout."""

from contextlib import suppress
from datetime import UTC, datetime

from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import ApplicationReport
from clew.core.errors import InvalidRequestError
from clew.core.values.units import SECOND


def lifetime_of(app: ApplicationReport, now: int) -> tuple[str, int]:
    """When it expires, and the seconds that remain."""
    if app.deadline is None:
        return "UNLIMITED", -1
    expiry = datetime.fromtimestamp(app.deadline // SECOND, UTC)
    remaining = max(app.deadline - now, 0) // SECOND if app.state in LIVE_STATES else 0
    return f"{expiry:%Y-%m-%dT%H:%M:%S}.{app.deadline % SECOND:03}+0000", remaining


def deadline_of(expiry: str) -> int:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(expiry)).tzinfo:
            return round(time.timestamp() * SECOND)
    raise InvalidRequestError(f"{expiry[:80]!r} is not a time with its zone, such as 2030-01-01T09:00:00.000+0000.")
