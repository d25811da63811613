"""Answers `ListLostContainers` from the index."""

from itertools import islice

from clew.adapters.api_contract.history import MAX_EVENTS_PAGE, ListLostContainers
from clew.adapters.history.events import MAX_SCANNED, decode_entries
from clew.adapters.history.index import LOST, Index
from clew.core.audit.visibility import Audience
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.queries.base import QueryContext
from clew.core.values import limits


def lost_containers(request: ListLostContainers, index: Index, view: QueryContext) -> list[ContainerReport]:
    limits.require_range(request.limit, "The limit", 1, MAX_EVENTS_PAGE)
    limits.require_length(request.node, "The node's name", limits.MAX_URL)
    audience = Audience(view)
    found = islice(index.find([[LOST + request.node]], 0, view.cluster.position + 1, newest=True), MAX_SCANNED)
    visible = (entry for entry, _ in decode_entries(found) if audience.may_see(entry))
    return [GetContainer(entry.event.subject).answer(view) for entry in islice(visible, request.limit)]
