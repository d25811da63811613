"""What is told of queues."""

from enum import StrEnum

from msgspec import Struct

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.access.decisions import may_administer, may_submit, require_admin
from clew.core.queries.base import LongQuery, Query, QueryContext
from clew.core.queues.config import Order, SharingConfig
from clew.core.queues.lifecycle import QueueState
from clew.core.queues.state import Queue, QueueTree
from clew.core.resources import Resource
from clew.core.scheduling.queue_shares import instantaneous_share, steady_share
from clew.core.values.steps import Steps, map_in_steps


class QueueInfo(Struct, frozen=True, kw_only=True):
    """A queue, with its bounds worked out for the cluster's present size. Amounts cover everything beneath it."""

    name: str
    state: QueueState
    is_parent: bool
    children: tuple[str, ...]
    weight: float
    order: Order
    min: Resource
    max: Resource
    """The whole cluster, in each type that it does not limit."""
    user_max: Resource
    max_container: dict[str, int]
    used: Resource
    pending: Resource
    used_by_masters: Resource
    fair_share: Resource
    """Among the queues that have applications."""
    steady_fair_share: Resource
    """Among all queues."""
    running_applications: int
    waiting_applications: int
    """Those that have yet to be given a container."""
    max_running_apps: int | None
    max_apps: int | None
    labels: tuple[str, ...] | None
    """The node labels that it may use. None means all."""
    preemptable: bool
    reservable: bool


class QueueOperation(StrEnum):
    SUBMIT_APPLICATIONS = "SUBMIT_APPLICATIONS"
    ADMINISTER_QUEUE = "ADMINISTER_QUEUE"


class QueueAcls(Struct, frozen=True):
    queue: str
    operations: tuple[QueueOperation, ...]


class GetQueue(Query[QueueInfo], frozen=True):
    """One queue."""

    queue: str
    roles = USERS_AND_JOBS

    def answer(self, view: QueryContext) -> QueueInfo:
        return report(view.cluster.queues, view.cluster.queues.named(self.queue))


class ListQueues(LongQuery[list[QueueInfo]], frozen=True):
    """The children of a queue, or with none named the whole tree, each parent just before its children."""

    parent: str | None = None

    def steps(self, view: QueryContext) -> Steps[list[QueueInfo]]:
        queues = view.cluster.queues
        listed = queues.values() if self.parent is None else queues.named(self.parent).children
        return map_in_steps(
            lambda queue: report(queues, queue), sorted(listed, key=lambda queue: queue.path.split("."))
        )


class ListQueueAcls(Query[list[QueueAcls]], frozen=True):
    """What the caller may do in each queue."""

    def answer(self, view: QueryContext) -> list[QueueAcls]:
        tests = {QueueOperation.SUBMIT_APPLICATIONS: may_submit, QueueOperation.ADMINISTER_QUEUE: may_administer}
        return [
            QueueAcls(path, tuple(operation for operation, may in tests.items() if may(view.caller, queue)))
            for path, queue in sorted(view.cluster.queues.items())
        ]


class GetQueueConfig(Query[SharingConfig], frozen=True):
    """The queue configuration in force."""

    def answer(self, view: QueryContext) -> SharingConfig:
        require_admin(view.caller, "read the whole queue configuration")
        return view.cluster.queues.config


def report(queues: QueueTree, queue: Queue) -> QueueInfo:
    settings, bounds = queue.settings, queue.bounds
    most = queues.capacity.as_dict() | bounds.max
    return QueueInfo(
        name=queue.path,
        state=queue.state,
        is_parent=queue.is_parent,
        children=tuple(sorted(child.path for child in queue.children)),
        weight=settings.weight,
        order=settings.order,
        min=bounds.min,
        max=Resource.of(most),
        user_max=Resource.of(most | bounds.user_max),
        max_container=queue.max_container(),
        used=queue.used,
        pending=queue.pending,
        used_by_masters=Resource.total(leaf.used_by_masters for leaf in queue.leaves()),
        fair_share=instantaneous_share(queues, queue),
        steady_fair_share=steady_share(queues, queue),
        running_applications=queue.running_apps,
        waiting_applications=queue.live_apps - queue.running_apps,
        max_running_apps=settings.max_running_apps,
        max_apps=settings.max_apps,
        labels=settings.labels,
        preemptable=settings.preemptable,
        reservable=settings.plan is not None,
    )
