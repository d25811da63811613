"""Queries about queues, and the reports that they return."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import force_setattr

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.access.decisions import may_administer, may_submit, require_admin
from clew.core.queries.base import LongQuery, Query, QueryContext
from clew.core.queues.config import Order, SharingConfig
from clew.core.queues.job_limit_decisions import default_time_limit
from clew.core.queues.lifecycle import QueueState
from clew.core.queues.state import Queue
from clew.core.resources import Resource
from clew.core.scheduling.queue_shares import instantaneous_share, steady_share
from clew.core.state.cluster import Cluster
from clew.core.values.steps import Steps, map_in_steps


class QueueInfo(Struct, frozen=True, kw_only=True):
    """A queue, with its percentages resolved for the cluster's present size. Amounts include its descendants."""

    name: str
    state: QueueState
    is_parent: bool
    children: tuple[str, ...]
    weight: float
    order: Order
    min: Resource
    max: Resource
    """Its own setting, and the cluster's capacity for each type that it does not limit. See `effective_max`."""
    user_max: Resource
    max_container: dict[str, int]
    used: Resource
    pending: Resource
    used_by_masters: Resource
    fair_share: Resource
    """Its share when the cluster is divided among the queues that have applications."""
    steady_fair_share: Resource
    """Its share when the cluster is divided among all queues."""
    running_applications: int
    waiting_applications: int
    """The live applications that have not been granted a container yet."""
    max_running_apps: int | None
    max_apps: int | None
    labels: tuple[str, ...] | None
    """The node labels that it may use. None means all."""
    preemptable: bool
    reservable: bool
    effective_max: dict[str, int] = {}
    """The most that it can really use: the lowest of its own maximum, its ancestors' and the cluster's capacity.

    It names every resource type that the cluster has or that one of those maxima limits. 0 means none may be used.
    """
    effective_user_max: dict[str, int] = {}
    """The most that one user can really use in it, given `effective_max` and its own and its ancestors' `user_max`."""
    max_inherited_from: dict[str, str] = {}
    """For each resource type whose `effective_max` is set by an ancestor's maximum, the path of that ancestor."""
    default_time_limit_ms: int | None = None
    """The time limit that it gives to an application that asks for none."""
    max_time_limit_ms: int | None = None
    max_priority: int | None = None
    max_kill_grace_ms: int | None = None
    """The longest time from TERM to KILL that an application may ask for. Null only from a 0.1.0 server."""

    def __post_init__(self) -> None:
        if not self.effective_max:
            # A 0.1.0 server reports only the queue's own settings.
            force_setattr(self, "effective_max", self.max.as_dict())
            force_setattr(self, "effective_user_max", self.user_max.as_dict())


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
        return report(view.cluster, view.cluster.queues.named(self.queue))


class ListQueues(LongQuery[list[QueueInfo]], frozen=True):
    """The children of a queue, or the whole tree if no parent is named. Each parent comes just before its children."""

    parent: str | None = None

    def steps(self, view: QueryContext) -> Steps[list[QueueInfo]]:
        queues = view.cluster.queues
        listed = queues.values() if self.parent is None else queues.named(self.parent).children
        return map_in_steps(
            lambda queue: report(view.cluster, queue), sorted(listed, key=lambda queue: queue.path.split("."))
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


def report(cluster: Cluster, queue: Queue) -> QueueInfo:
    queues, settings, bounds = cluster.queues, queue.settings, queue.bounds
    most = queues.capacity.as_dict() | bounds.max
    effective_max, set_by = _lowest_limits(queue, queues.capacity.as_dict(), lambda each: each.bounds.max)
    effective_user_max, _ = _lowest_limits(queue, effective_max, lambda each: each.bounds.user_max)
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
        fair_share=instantaneous_share(cluster, queue),
        steady_fair_share=steady_share(cluster, queue),
        running_applications=queue.running_apps,
        waiting_applications=queue.live_apps - queue.dependent_apps - queue.running_apps,
        max_running_apps=settings.max_running_apps,
        max_apps=settings.max_apps,
        labels=settings.labels,
        preemptable=settings.preemptable,
        reservable=settings.plan is not None,
        effective_max=effective_max,
        effective_user_max=effective_user_max,
        default_time_limit_ms=default_time_limit(queue),
        max_time_limit_ms=settings.max_time_limit_ms,
        max_priority=settings.max_priority,
        max_kill_grace_ms=queue.max_kill_grace_ms,
        max_inherited_from={name: path for name, path in set_by.items() if path != queue.path},
    )


def _lowest_limits(
    queue: Queue, available: dict[str, int], limits_of: Callable[[Queue], dict[str, int]]
) -> tuple[dict[str, int], dict[str, str]]:
    """By resource type, the lowest of `available` and the limits from the queue up to the root, and who sets it."""
    lowest, set_by = dict(available), {}
    for each in queue.chain:
        for name, limit in limits_of(each).items():
            if limit < lowest.setdefault(name, 0):
                lowest[name], set_by[name] = limit, each.path
    return lowest, set_by
