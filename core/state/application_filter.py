"""Which applications a listing is about."""

from msgspec import Struct

from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.applications.state import Application


class ApplicationFilter(Struct, frozen=True, kw_only=True):
    """An application matches if it passes every test that is set."""

    states: tuple[ApplicationState, ...] = ()
    final_statuses: tuple[FinalStatus, ...] = ()
    types: tuple[str, ...] = ()
    """In lower case."""
    users: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()
    """Full paths. A parent stands for all beneath it."""
    tags: tuple[str, ...] = ()
    """In lower case. Any one of them will do."""
    node: str | None = None
    search: str | None = None
    """In lower case: part of the name or the id."""
    since: int | None = None
    until: int | None = None
    """With `since`, a span of time during some part of which the application existed."""

    def matches(self, app: Application) -> bool:
        return (
            (not self.states or app.state in self.states)
            and (not self.final_statuses or app.final_status in self.final_statuses)
            and (not self.types or app.spec.application_type.lower() in self.types)
            and (not self.users or app.user in self.users)
            and (not self.queues or any(f"{app.queue}.".startswith(f"{queue}.") for queue in self.queues))
            and (not self.tags or any(tag.lower() in self.tags for tag in app.spec.tags))
            and (self.node is None or self.node in app.nodes)
            and (self.search is None or self.search in app.name.lower() or self.search in app.id)
            and (self.since is None or app.live or app.finish_time >= self.since)
            and (self.until is None or app.start_time <= self.until)
        )
