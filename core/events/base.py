"""Events, and the header that each one has in the log."""

from typing import Any

from msgspec import Struct

from clew.core.state.cluster import Cluster


class Event(Struct, frozen=True, gc=False):
    """A logged fact. It carries every value that was decided, so that replay never has to decide again.

    Its first field is the id of its subject. Its docstring and those of its fields become its schema's documentation.
    """

    @property
    def subject(self) -> str:
        return str(getattr(self, self.__struct_fields__[0]))

    def apply(self, cluster: Cluster) -> None:
        """Update the state, whose position and time are already this event's. By default nothing changes."""


class Entry(Struct, frozen=True, gc=False):
    """An event as the log holds it. The event's own fields can be read from the entry too."""

    position: int
    """Counts the log's events from 1, with no gaps."""
    epoch: int
    """Rises by one with each new leader."""
    time: int
    """Epoch milliseconds. Never goes back."""
    actor: str
    """The user, `agent:NODE`, `master:ATTEMPT`, `container:ID`, or `clew` for the cluster's own decisions."""
    request_id: str | None
    """The request that led to the event, if its sender named one."""
    ends_decision: bool
    """Whether this is the last event of its decision. Show a state only after such an event."""
    event: Event

    @property
    def type(self) -> str:
        return type(self.event).__name__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.event, name)
