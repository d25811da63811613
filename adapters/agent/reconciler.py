"""Make the containers on a node match the leader's orders, and decide when to send a report.

This module uses no processes, threads or files: the clock and the runtime are arguments. Orders come in through
`receive`, and reports go out through `step`. The caller must call `report_again` if a report may have been lost.

A stray is a container that the node has but the orders do not list. Strays are killed before anything is launched,
because the leader has already given their resources to other containers.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from clew.core.nodes.protocol import (
    REPORT_EVERY_MS,
    ContainerOrder,
    ContainerStatus,
    LaunchOrder,
    NodeStatus,
    Orders,
    OwnLaunch,
)
from clew.core.values.units import SECOND

STRAY_KILL_TIMEOUT_MS = 10 * SECOND


class ContainerKey(NamedTuple):
    """A container's identity on the node. Two clusters can issue the same container id."""

    cluster_id: str
    container_id: str


class ContainerRuntime(Protocol):
    """Runs containers. No method waits for a container, and `update` and `abort` are idempotent."""

    def statuses(self) -> Mapping[ContainerKey, ContainerStatus]:
        """Every container that may have processes, and every ended one that has not been forgotten."""

    def recover(self, key: ContainerKey) -> bool:
        """Load a container into the statuses if the node has any record of it, and return whether it has."""

    def launch(self, key: ContainerKey, order: ContainerOrder, launch: LaunchOrder) -> None:
        """Record the launch so that it outlasts a crash, then start the container."""

    def mark_aborted(self, key: ContainerKey, reason: str) -> None:
        """Record that a container is ABORTED without having started."""

    def update(self, key: ContainerKey, order: ContainerOrder) -> None:
        """Apply the order's size, preemption notice and request to stop."""

    def abort(self, key: ContainerKey, reason: str, grace_ms: int) -> None:
        """Stop a container without an order from the leader."""

    def forget(self, key: ContainerKey) -> None:
        """Drop an ended container from the statuses. Its record stays on disk for as long as its output."""

    def problem(self) -> str | None:
        """Why the node is unhealthy, or None."""


class Reconciler:
    def __init__(self, runtime: ContainerRuntime, clock: Callable[[], int], cluster_id: str | None, epoch: int) -> None:
        """`cluster_id` and `epoch` are those of the last orders that the node accepted, even before a restart."""
        self._runtime = runtime
        self._clock = clock
        self._cluster_id = cluster_id
        self._newest = (epoch, 0)
        self._orders: dict[ContainerKey, ContainerOrder] | None = None
        self._launches: dict[ContainerKey, tuple[OwnLaunch, LaunchOrder]] = {}
        """Paged orders send each launch only once, so it is kept here until the leader knows that it has started."""
        self._dying_since: dict[ContainerKey, int] = {}
        """When each stray was first killed. It still uses resources that the leader counts as free."""
        self._reported: NodeStatus | None = None
        self._reported_at = 0
        self._report_every_ms = REPORT_EVERY_MS

    def receive(self, orders: Orders) -> bool:
        """Accept orders. Returns False, and ignores them, if they are older than orders already accepted."""
        if orders.cluster_id == self._cluster_id and (orders.epoch, orders.position) < self._newest:
            return False
        if orders.containers is not None:
            if (orders.cluster_id, orders.epoch) != (self._cluster_id, self._newest[0]):
                self.report_again()
            self._cluster_id, self._newest = orders.cluster_id, (orders.epoch, orders.position)
            self._orders = {ContainerKey(orders.cluster_id, order.container_id): order for order in orders.containers}
            self._keep_launches(orders, self._orders)
        self._report_every_ms = orders.report_every_ms
        if self._leader_is_behind():
            self.report_again()
        return True

    def report_again(self) -> None:
        self._reported = None

    def step(self) -> NodeStatus | None:
        """Act on the orders and the current statuses. Returns a report if one is due."""
        if self._orders is None:
            return None
        self._kill_strays(self._orders)
        for key, order in self._orders.items():
            self._reconcile(key, order)
        return self._report(self._orders)

    def unfinished(self) -> set[ContainerKey]:
        """The containers that may yet write output."""
        statuses = self._runtime.statuses()
        keys = {*statuses, *(self._orders or ())}
        return {key for key in keys if key not in statuses or statuses[key].exit_status is None}

    def _keep_launches(self, orders: Orders, containers: Mapping[ContainerKey, ContainerOrder]) -> None:
        launches = self._launches | {
            ContainerKey(orders.cluster_id, container_id): (own, shared.launch)
            for shared in orders.launches
            for container_id, own in shared.containers.items()
        }
        self._launches = {
            key: each for key, each in launches.items() if key in containers and containers[key].launching
        }

    def _kill_strays(self, orders: Mapping[ContainerKey, ContainerOrder]) -> None:
        statuses = self._runtime.statuses()
        strays = [key for key in statuses if key not in orders]
        for key in strays:
            if statuses[key].exit_status is None:
                self._runtime.abort(key, "Killed, because the leader no longer counts it as on this node.", 0)
        statuses, now = self._runtime.statuses(), self._clock()
        dying = [key for key in strays if statuses[key].exit_status is None]
        self._dying_since = {key: self._dying_since.get(key, now) for key in dying}
        for key in strays:
            if key not in self._dying_since:
                self._runtime.forget(key)

    def _problem(self) -> str | None:
        for key, since in self._dying_since.items():
            if self._clock() - since >= STRAY_KILL_TIMEOUT_MS:
                return f"The processes of {key.container_id} do not die when killed. Look for a hung disk or driver."
        return self._runtime.problem()

    def _reconcile(self, key: ContainerKey, order: ContainerOrder) -> None:
        if self._runtime.recover(key):
            self._runtime.update(key, order)
        elif order.stop_grace_ms is not None:
            self._runtime.mark_aborted(key, "Stopped before it started.")
        elif not _is_launching(order):
            self._runtime.mark_aborted(key, "The node has no record of this container. Its work directory may be new.")
        elif not self._dying_since and (launch := order.launch or self._launch(key)):
            self._runtime.launch(key, order, launch)

    def _launch(self, key: ContainerKey) -> LaunchOrder | None:
        """The container's launch, or None if it is in a page of orders that has not arrived."""
        if key not in self._launches:
            return None
        own, shared = self._launches[key]
        return own.complete(shared)

    def _leader_is_behind(self) -> bool:
        statuses = self._runtime.statuses()
        return any(
            status.exit_status is not None or (status.started and _is_launching(order))
            for key, order in (self._orders or {}).items()
            if (status := statuses.get(key))
        )

    def _report(self, orders: Mapping[ContainerKey, ContainerOrder]) -> NodeStatus | None:
        statuses = self._runtime.statuses()
        known = (statuses[key] for key in orders if key in statuses)
        containers = tuple(status for status in known if status.started or status.exit_status is not None)
        report = NodeStatus(containers=containers, problem=self._problem())
        now = self._clock()
        periodic = bool(containers) and now - self._reported_at >= self._report_every_ms
        if self._reported is not None and not periodic and not _has_changed(report, self._reported):
            return None
        self._reported, self._reported_at = report, now
        return report


def next_after(orders: Orders, after: int, previous: Orders | None) -> int:
    """The `after` for the next poll. `orders` answered a poll with `after`, and `previous` answered the one before."""
    # A leader omits what it assumes the agent knows. A new leader may have a different history, so ask it for
    # everything.
    if after and (previous is None or (previous.cluster_id, previous.epoch) != (orders.cluster_id, orders.epoch)):
        return 0
    return orders.position if orders.more_after is None else orders.more_after


def _is_launching(order: ContainerOrder) -> bool:
    return order.launching or order.launch is not None


def _has_changed(report: NodeStatus, earlier: NodeStatus) -> bool:
    """Whether to report at once. Memory and CPU figures change constantly, so they wait for the periodic report."""

    def without_metrics(status: NodeStatus) -> set[ContainerStatus]:
        return {replace(container, memory_mb=0, peak_memory_mb=0, cpu_ms=None) for container in status.containers}

    return report.problem != earlier.problem or not without_metrics(report) <= without_metrics(earlier)
