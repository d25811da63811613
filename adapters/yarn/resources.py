"""Resource vectors in YARN's terms: the names and units of their types, and the amounts that a client may omit."""

from collections.abc import Mapping

from clew.core.queries.base import Query, QueryContext
from clew.core.resources import DEFAULT_CONTAINER, GPUS, MEMORY, VCORES, Resource
from clew.core.scheduling.node_index import node_index

_YARN_NAMES = {MEMORY: "memory-mb", GPUS: "yarn.io/gpu"}
_CLEW_NAMES = {yarn: clew for clew, yarn in _YARN_NAMES.items()}


def yarn_name(resource_type: str) -> str:
    return _YARN_NAMES.get(resource_type, resource_type)


def yarn_units(resource_type: str) -> str:
    return "Mi" if resource_type == MEMORY else ""


def resource_from(memory_mb: int | None, vcores: int | None, by_yarn_name: Mapping[str, int]) -> Resource:
    """Build a resource vector from the fields of YARN's `Resource`, where None means that the field was not sent.

    Memory and vcores have fields of their own, and may be repeated among the named amounts. The fields take precedence.
    If one is given in neither place, it defaults to 1 GiB or 1 vcore.
    """
    named = {_CLEW_NAMES.get(name, name): amount for name, amount in by_yarn_name.items()}
    fields = {name: amount for name, amount in ((MEMORY, memory_mb), (VCORES, vcores)) if amount is not None}
    return Resource.of(DEFAULT_CONTAINER.as_dict() | named | fields)


def container_size(requested: Resource) -> Resource:
    """YARN's clients may ask for no memory, and expect the scheduler's minimum. They get 1 GiB, YARN's default."""
    return requested if requested.memory_mb else requested + Resource(DEFAULT_CONTAINER.memory_mb, 0)


class GetLargestContainer(Query[Resource], frozen=True):
    """YARN's maximum capability: for each type, the root queue's `max_container`, or else the most that a node has."""

    def answer(self, view: QueryContext) -> Resource:
        return Resource.of(node_index(view.cluster).largest().as_dict() | view.cluster.queues.root.max_container())
