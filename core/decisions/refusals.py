"""Limits the rate at which refused commands are logged, so that a caller cannot flood the log with them."""

from clew.core.errors import ClewError
from clew.core.events.refusals import CommandRefused
from clew.core.values.units import MINUTE

MAX_PER_ACTOR = 10
MAX_IN_TOTAL = 100
_MAX_TEXT_LENGTH = 1_000


class RefusalBudget:
    """Allows `MAX_PER_ACTOR` refusals a minute from each actor, and `MAX_IN_TOTAL` from all of them together."""

    def __init__(self) -> None:
        self._minute = 0
        self._counts: dict[str, int] = {}
        self._omitted = 0

    def event(self, subject: str, command: str, error: ClewError, actor: str, now: int) -> CommandRefused | None:
        """The event that records a refusal, or None if this minute's budget is used up."""
        if now // MINUTE != self._minute:
            self._minute, self._counts = now // MINUTE, {}
        if self._counts.get(actor, 0) >= MAX_PER_ACTOR or sum(self._counts.values()) >= MAX_IN_TOTAL:
            self._omitted += 1
            return None
        self._counts[actor] = self._counts.get(actor, 0) + 1
        omitted, self._omitted = self._omitted, 0
        return CommandRefused(_truncate(subject), command, type(error).__name__, _truncate(str(error)), omitted)


def _truncate(text: str) -> str:
    return text[:_MAX_TEXT_LENGTH].encode(errors="replace").decode()
