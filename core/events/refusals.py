"""The record of commands that were not obeyed, kept to a rate at which it cannot flood the log."""

from clew.core.errors import ClewError
from clew.core.events.base import Event
from clew.core.values.units import MINUTE

PER_ACTOR = 10
IN_ALL = 100
_LONGEST_TEXT = 1_000


class CommandRefused(Event, frozen=True):
    """A command was denied or could not be obeyed. Nothing changed."""

    subject_id: str
    """The application, container, node, queue or reservation that it named, if any."""
    command: str
    error: str
    """The name of the error's class."""
    message: str
    omitted: int = 0
    """How many refusals since the last of these went unrecorded."""


class RefusalBudget:
    """Lets through so many refusals a minute from each actor, and so many in all."""

    def __init__(self) -> None:
        self._minute = 0
        self._counts: dict[str, int] = {}
        self._omitted = 0

    def event(self, subject: str, command: str, error: ClewError, actor: str, now: int) -> CommandRefused | None:
        if now // MINUTE != self._minute:
            self._minute, self._counts = now // MINUTE, {}
        if self._counts.get(actor, 0) >= PER_ACTOR or sum(self._counts.values()) >= IN_ALL:
            self._omitted += 1
            return None
        self._counts[actor] = self._counts.get(actor, 0) + 1
        omitted, self._omitted = self._omitted, 0
        return CommandRefused(_short(subject), command, type(error).__name__, _short(str(error)), omitted)


def _short(text: str) -> str:
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()
