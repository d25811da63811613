"""Listing as a YARN client does: all in one reply, under filters of which Clew's own lack a few."""

from collections.abc import AsyncIterator
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState
from clew.core.applications.reports import MAX_PAGE, ApplicationReport, ListApplications
from clew.core.containers.reports import ContainerReport, ListContainers
from clew.core.values.units import FOREVER

REMEMBERED = 1_000
"""The finished applications that a ResourceManager keeps. Its clients do not expect to be sent a whole history."""
MAX_LISTED = 100_000
_PAGE = 5_000


class Selection(Struct, frozen=True, kw_only=True):
    wanted: ListApplications = ListApplications()
    name: str | None = None
    started: tuple[int, int] = (0, FOREVER)
    finished: tuple[int, int] = (0, FOREVER)
    """Both ends are included. An application that has not ended counts as having finished at 0."""
    limit: int | None = None

    @property
    def most(self) -> int:
        return min(self.limit or MAX_LISTED, MAX_LISTED)

    def admits(self, app: ApplicationReport) -> bool:
        return (
            self.name in (None, app.name)
            and self.started[0] <= app.start_time <= self.started[1]
            and self.finished[0] <= app.finish_time <= self.finished[1]
        )


async def select(service: Service, caller: Caller, selection: Selection) -> list[ApplicationReport]:
    """Newest first. With no limit, every live application that matches and the newest of the finished ones."""
    found = {app.application_id: app async for page in pages(service, caller, selection) for app in page}
    return sorted(found.values(), key=attrgetter("start_time"), reverse=True)[: selection.most]


async def pages(service: Service, caller: Caller, selection: Selection) -> AsyncIterator[list[ApplicationReport]]:
    """An application that ends meanwhile may come twice."""
    states, limit = frozenset(selection.wanted.states or ApplicationState), selection.most
    # The live ones go first, so that one which ends meanwhile is not missed.
    for group, most in (states & LIVE_STATES, limit), (states - LIVE_STATES, limit if selection.limit else REMEMBERED):
        if group:
            async for page in _newest(service, caller, selection, group, most):
                yield page


async def _newest(
    service: Service, caller: Caller, selection: Selection, states: frozenset[ApplicationState], most: int
) -> AsyncIterator[list[ApplicationReport]]:
    query = replace(
        selection.wanted,
        states=tuple(states),
        search=selection.name,
        since=min(max(selection.started[0], selection.finished[0]), FOREVER) or None,
        until=min(selection.started[1], FOREVER if states <= LIVE_STATES else selection.finished[1], FOREVER),
        limit=min(most, _PAGE),
    )
    while True:
        page = await service.call(query, caller)
        yield (admitted := list(filter(selection.admits, page))[:most])
        most -= len(admitted)
        if not most or len(page) < query.limit or page[-1].start_time < selection.started[0]:
            return
        query = replace(query, before=page[-1].application_id, limit=_PAGE)


async def containers(service: Service, caller: Caller, attempt_id: str) -> list[ContainerReport]:
    found: list[ContainerReport] = []
    while True:
        query = ListContainers(attempt_id, skip=len(found), limit=MAX_PAGE)
        found += (page := await service.call(query, caller))
        if len(page) < query.limit:
            return found
