"""Lists applications and containers for YARN's clients, which expect one reply and have no paging.

Clew's queries are paged, so the pages are fetched and joined here. The filters that YARN has and `ListApplications`
lacks are applied here too.
"""

from collections.abc import AsyncIterator, Collection
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.yarn.calls import YarnCall
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState
from clew.core.applications.reports import MAX_PAGE, ApplicationReport, ListApplications
from clew.core.containers.reports import ContainerReport, ListContainers
from clew.core.values.units import FOREVER

MAX_FINISHED = 1_000
"""How many finished applications a ResourceManager keeps. Its clients do not expect to be sent a whole history."""
MAX_LISTED = 100_000
_PAGE = 5_000


class YarnApplicationFilter(Struct, frozen=True, kw_only=True):
    states: Collection[str] = ()
    """YARN's state names. Empty means all. NEW_SAVING is one that no Clew application is ever in."""
    query: ListApplications = ListApplications()
    """The other filters that Clew's query has too."""
    name: str | None = None
    """Must match exactly."""
    started: tuple[int, int] = (0, FOREVER)
    """The earliest and latest start time, both inclusive."""
    finished: tuple[int, int] = (0, FOREVER)
    """The earliest and latest finish time, both inclusive. A live application's finish time is 0."""
    limit: int | None = None

    @property
    def max_results(self) -> int:
        return min(self.limit or MAX_LISTED, MAX_LISTED)

    def matches(self, app: ApplicationReport) -> bool:
        return (
            self.name in (None, app.name)
            and self.started[0] <= app.start_time <= self.started[1]
            and self.finished[0] <= app.finish_time <= self.finished[1]
        )


async def find_applications(call: YarnCall, filters: YarnApplicationFilter) -> list[ApplicationReport]:
    """Newest first. With no limit, this gives every live match and the newest `MAX_FINISHED` finished ones."""
    found = {app.application_id: app async for page in application_pages(call, filters) for app in page}
    return sorted(found.values(), key=attrgetter("start_time"), reverse=True)[: filters.max_results]


async def application_pages(call: YarnCall, filters: YarnApplicationFilter) -> AsyncIterator[list[ApplicationReport]]:
    """Live applications come first, so one that finishes during the listing may appear twice but is never missed."""
    states = frozenset(state for state in ApplicationState if not filters.states or state in filters.states)
    max_finished = filters.max_results if filters.limit else MAX_FINISHED
    for group, limit in (states & LIVE_STATES, filters.max_results), (states - LIVE_STATES, max_finished):
        if group:
            async for page in _newest_pages(call, filters, group, limit):
                yield page


async def _newest_pages(
    call: YarnCall, filters: YarnApplicationFilter, states: frozenset[ApplicationState], limit: int
) -> AsyncIterator[list[ApplicationReport]]:
    # The query's search and time range only narrow the candidates. `matches` applies YARN's exact rules.
    query = replace(
        filters.query,
        states=tuple(states),
        search=filters.name,
        since=min(max(filters.started[0], filters.finished[0]), FOREVER) or None,
        until=min(filters.started[1], FOREVER if states <= LIVE_STATES else filters.finished[1], FOREVER),
        limit=min(limit, _PAGE),
    )
    while True:
        page = await call.send(query)
        yield (matching := list(filter(filters.matches, page))[:limit])
        limit -= len(matching)
        if not limit or len(page) < query.limit or page[-1].start_time < filters.started[0]:
            return
        query = replace(query, before=page[-1].application_id, limit=_PAGE)


async def all_containers(call: YarnCall, attempt_id: str) -> list[ContainerReport]:
    """Every container of the attempt, live or finished."""
    found: list[ContainerReport] = []
    while True:
        query = ListContainers(attempt_id, skip=len(found), limit=MAX_PAGE)
        found += (page := await call.send(query))
        if len(page) < query.limit:
            return found
