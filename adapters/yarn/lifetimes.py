"""YARN's LIFETIME timeout, which is an application's deadline in Clew."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import ApplicationReport
from clew.core.errors import InvalidRequestError
from clew.core.values.units import SECOND


class Lifetime(NamedTuple):
    expiry_time: str
    """In ISO 8601, or `UNLIMITED`."""
    remaining_seconds: int
    """-1 if the lifetime is unlimited, and otherwise 0 once the application has finished."""


def lifetime_of(app: ApplicationReport, now: int) -> Lifetime:
    if app.deadline is None:
        return Lifetime("UNLIMITED", -1)
    expiry = datetime.fromtimestamp(app.deadline // SECOND, UTC)
    remaining = max(app.deadline - now, 0) // SECOND if app.state in LIVE_STATES else 0
    return Lifetime(f"{expiry:%Y-%m-%dT%H:%M:%S}.{app.deadline % SECOND:03}+0000", remaining)


def parse_expiry_time(text: str) -> int:
    """Return the deadline in epoch milliseconds."""
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return round(time.timestamp() * SECOND)
    raise InvalidRequestError(f"{text[:80]!r} is not a time with its zone, such as 2030-01-01T09:00:00.000+0000.")
