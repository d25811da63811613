"""The event that records a refused command."""

from clew.core.events.base import Event


class CommandRefused(Event, frozen=True):
    """A command was denied, or failed a check. Nothing changed."""

    subject_id: str
    """The application, container, node, queue or reservation that it named, if any."""
    command: str
    error: str
    """The name of the error's class."""
    message: str
    omitted: int = 0
    """How many refusals the rate limit has left out of the log since the last of these events."""
