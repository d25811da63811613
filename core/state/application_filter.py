"""The filter and the sort order of a list of applications. Memory and the archive both apply them."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState, FinalStatus
from clew.core.applications.state import Application
from clew.core.values.units import FOREVER

SortKey = tuple[int, int]


class ApplicationOrder(StrEnum):
    """What a list of applications is sorted by."""

    SUBMITTED = "SUBMITTED"
    """Newest first."""
    WAIT = "WAIT"
    """Longest `wait_ms` first."""
    FINISHED = "FINISHED"
    """Live applications first, and then the most recently finished."""


class ApplicationSort(Struct, frozen=True):
    order: ApplicationOrder = ApplicationOrder.SUBMITTED
    reverse: bool = False
    now: int = 0

    def key(self, app: Application) -> SortKey:
        """Applications are listed in ascending order of this. No two have the same key."""
        if self.order is ApplicationOrder.WAIT:
            # Of two equal waits, the application that was submitted first is listed first.
            value, tie = app.wait_ms(self.now), -app.position
        elif self.order is ApplicationOrder.FINISHED:
            value, tie = FOREVER if app.live else app.finish_time, app.position
        else:
            value, tie = app.position, 0
        return (value, tie) if self.reverse else (-value, -tie)


class ApplicationFilter(Struct, frozen=True, kw_only=True):
    """An application matches if it passes every test that is set."""

    states: tuple[ApplicationState, ...] = ()
    final_statuses: tuple[FinalStatus, ...] = ()
    types: tuple[str, ...] = ()
    """In lower case."""
    users: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    """Full paths. A parent queue includes its descendants."""
    tags: tuple[str, ...] = ()
    """In lower case. The application must have at least one of them."""
    node: str | None = None
    """It has had a container on this node at some time."""
    running: frozenset[str] | None = None
    """It is one of these, each of which has a live container."""
    waiting: bool = False
    search: str | None = None
    """In lower case: part of the name or the id."""
    since: int | None = None
    until: int | None = None
    """With `since`, a time range that the application's life must overlap."""
    name: str | None = None
    """In lower case: the whole name."""
    number: int | None = None
    """The last part of the id."""
    live_and: Callable[[Application], bool] | None = None
    """It is live, and passes this test."""

    @property
    def can_match_retired(self) -> bool:
        """False if only an application that is live, or that still has containers, can match."""
        only_live_states = bool(self.states) and LIVE_STATES.issuperset(self.states)
        return not (only_live_states or self.waiting or self.running is not None or self.live_and is not None)

    def matches(self, app: Application) -> bool:
        return (
            (not self.states or app.state in self.states)
            and (not self.final_statuses or app.final_status in self.final_statuses)
            and (not self.types or app.spec.application_type.lower() in self.types)
            and (not self.users or app.user in self.users)
            and (not self.queues or any(f"{app.queue}.".startswith(f"{queue}.") for queue in self.queues))
            and (not self.tags or any(tag.lower() in self.tags for tag in app.spec.tags))
            and (self.node is None or self.node in app.nodes)
            and (self.running is None or app.id in self.running)
            and (not self.waiting or app.waiting_since is not None)
            and (self.search is None or self.search in app.name.lower() or self.search in app.id)
            and (self.since is None or app.live or app.finish_time >= self.since)
            and (self.until is None or app.start_time <= self.until)
            and (self.name is None or self.name == app.name.lower())
            and (self.number is None or app.id.endswith(f"_{self.number:04}"))
            and (self.live_and is None or (app.live and self.live_and(app)))
        )
