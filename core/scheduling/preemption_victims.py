"""Chooses the containers to preempt so that an ask fits. It frees only what the ask can use."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain

from clew.core.applications.ask_state import rank_of_new
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.spec import STOP_GRACE
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.state import Node
from clew.core.queues.state import Queue
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.backfill import total_held
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.quotas import Quota
from clew.core.scheduling.tasks_per_node import blocks_of
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER

EvictionRule = Callable[[Queue, Resource, Resource, list[str]], bool]
"""Whether a queue may lose containers. It takes the queue, what it still uses, the loss, and the short types."""


def evicted_together(cluster: Cluster, container: Container) -> list[Container]:
    """The containers that are lost with this one, itself included."""
    app = cluster.applications[container.application_id]
    takes_all = app.spec.gang or (container.purpose is Purpose.MASTER and not app.spec.keep_containers)
    return list(app.containers.values()) if takes_all and not container.stop else [container]


class Eviction:
    """A plan to free enough, by `start`, for some of an ask's containers."""

    def __init__(self, candidate: Candidate, kind: HoldKind, start: int, kill_at: int, rule: EvictionRule) -> None:
        self.nodes: dict[str, int] = {}
        self.victims: dict[Container, str | None] = {}
        """Each with the node on which it frees resources, or None if it frees part of a queue's maximum."""
        self._candidate, self._cluster = candidate, candidate.cluster
        self._rank = rank_of_new(kind, candidate.cluster.position)
        self._kind, self._start, self._kill_at, self._rule = kind, start, kill_at, rule
        self._lost: dict[str, Resource] = {}
        """What each queue and each reservation would lose."""

    def plan(self, count: int) -> bool:
        """Plan for `count` containers, or for fewer if that cannot be done. False if not even one grant fits."""
        candidate = self._candidate
        while count >= candidate.ask.batch:
            self.nodes, self.victims, self._lost = {}, {}, {}
            for container in self._cluster.preempting.values():
                if self._is_leaving(container):
                    self._count_loss(container, 1)
            if not all(self._clear_under(quota, count) for quota in candidate.quotas if quota.user is None):
                count //= 2
            elif (placed := self._clear_nodes(count)) == count:
                return True
            else:
                count = placed
        return False

    def _clear_under(self, quota: Quota, count: int) -> bool:
        need = self._candidate.size * count + total_held(self._candidate.held_under(quota, self._rank))
        if not quota.shortfall(need, quota.used):
            return True
        containers = list(quota.containers())
        return self._free(quota.shortfall(need, quota.used - self._leaving(containers)), containers, None)

    def _clear_nodes(self, wanted: int) -> int:
        """How many containers get a node."""
        if block := self._candidate.block:
            return sum(self._place(size * nodes, size) for size, nodes in blocks_of(wanted, block))
        return self._place(wanted, 1)

    def _place(self, wanted: int, together: int) -> int:
        """Place containers, some at a time. What is free or about to be is used first, and only then is more taken."""
        candidate, placed = self._candidate, 0
        for taking in (False, True):
            for node in candidate.preferred(self._nodes_to_try(taking)):
                containers = candidate.containers_on(node)
                kept = total_held(candidate.held_on(node, self._rank))
                most = min(candidate.allowed_on(node), together if candidate.block else FOREVER)
                while placed < wanted and (count := self.nodes.get(node.name, 0) + together) <= most:
                    missing = (kept + candidate.size * count).shortfall(node.free + self._leaving(containers))
                    if not self._free(missing, containers if taking else [], node.name):
                        break
                    self.nodes[node.name] = count
                    placed += together
                if placed == wanted:
                    return placed
        return placed

    def _nodes_to_try(self, taking: bool) -> Iterator[Node]:
        cluster, candidate = self._cluster, self._candidate
        if not taking:
            yield from candidate.index.fitting(candidate.size, candidate.ask.demand.labels)
        containers = self._takeable if taking else chain(list(self.victims), cluster.preempting.values())
        for name in dict.fromkeys(container.node for container in containers):
            if name is not None and cluster.nodes[name].state is NodeState.RUNNING:
                yield cluster.nodes[name]

    @cached_property
    def _takeable(self) -> list[Container]:
        types = [name for name, amount in self._candidate.size.as_dict().items() if amount]
        leaves = (leaf for leaf in self._cluster.queues.root.leaves() if self._rule(leaf, leaf.used, ZERO, types))
        apps = (app for leaf in leaves for app in leaf.applications.values())
        return self._cheapest_first(container for app in apps for container in app.containers.values())

    def _cheapest_first(self, containers: Iterable[Container]) -> list[Container]:
        """Those that are stopping, then the newest. Gangs and masters are last, since others die with them."""
        apps = self._cluster.applications

        def cost(each: Container) -> tuple[bool, bool, int]:
            return not each.stop, each.purpose is Purpose.MASTER or apps[each.application_id].spec.gang, -each.position

        return sorted(containers, key=cost)

    def _free(self, missing: Resource, containers: list[Container], node: str | None) -> bool:
        """Add victims among the containers until nothing is missing. If that cannot be done, add none."""
        if not missing:
            return True
        here, left = set(containers), missing
        units: list[tuple[list[Container], Resource]] = []
        for container in self._cheapest_first(containers):
            if self._is_leaving(container) or not left.min(container.resource):
                continue
            unit = [each for each in evicted_together(self._cluster, container) if not self._is_leaving(each)]
            if self._may_take(self._cluster.applications[container.application_id], unit, left):
                self._mark(unit, node)
                units.append((unit, Resource.total(each.resource for each in unit if each in here)))
                if not (left := left.shortfall(units[-1][1])):
                    break
        freed = Resource.total(amount for _, amount in units)
        for unit, amount in units:
            # A large victim may have made an earlier, smaller one needless.
            if left or missing.fits_in(freed - amount):
                freed -= amount
                self._spare(unit)
        return not left

    def _may_take(self, app: Application, unit: list[Container], missing: Resource) -> bool:
        reservation = self._cluster.reservation_of(app)
        if reservation is not None:
            kept = reservation.used - self._lost.get(reservation.id, ZERO)
            if kept.fits_in(reservation.booking.reserved_at(self._start)):
                return False
        leaf, amount = self._cluster.queues[app.queue], Resource.total(each.resource for each in unit)
        types = [name for name, lacking in missing.as_dict().items() if lacking and amount[name]]
        used = leaf.used - self._lost.get(leaf.path, ZERO)
        return app is not self._candidate.app and self._rule(leaf, used, amount, types)

    def _is_leaving(self, container: Container) -> bool:
        """One with a long grace is counted on only as a victim: a reservation cuts its grace, and a queue waits."""
        if container.stop and container.stop.grace_ms <= STOP_GRACE:
            return True
        if container.preemption and self._kind is HoldKind.PREEMPTION:
            return True
        return container in self.victims or container.ends_by <= self._kill_at

    def _leaving(self, containers: list[Container]) -> Resource:
        return Resource.total(container.resource for container in containers if self._is_leaving(container))

    def _mark(self, unit: list[Container], node: str | None) -> None:
        for container in unit:
            self.victims[container] = node
            self._count_loss(container, 1)

    def _spare(self, unit: list[Container]) -> None:
        for container in unit:
            del self.victims[container]
            self._count_loss(container, -1)

    def _count_loss(self, container: Container, sign: int) -> None:
        app = self._cluster.applications[container.application_id]
        for owner in (app.queue, app.spec.reservation_id or ""):
            self._lost[owner] = self._lost.get(owner, ZERO) + container.resource * sign
