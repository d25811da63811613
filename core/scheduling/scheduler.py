"""One scheduling pass. The package's docstring describes its steps.

The scheduler itself keeps only indexes. Holds and preemption warnings are logged, so a new leader honours them.
"""

from collections.abc import Iterator
from functools import reduce

from msgspec.structs import replace

from clew.core import ids
from clew.core.applications.ask_state import UNHELD, Ask
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.events import AskPlaced
from clew.core.containers.decisions import RESIZE_TIMEOUT
from clew.core.containers.events import ContainerGranted, ContainerLaunched, ResizeOrdered
from clew.core.events.base import Event
from clew.core.nodes.state import Node
from clew.core.nodes.suspension_decisions import end_suspensions_for_others
from clew.core.queues.size_decisions import counts_vcores, granted_size
from clew.core.queues.state import Queue
from clew.core.reservations.decisions import drop_overbooked
from clew.core.resources import Resource
from clew.core.scheduling import preemption, starvation, starvation_holds
from clew.core.scheduling.ask_limits import AskLimit, blocking_among
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.node_obstacles import node_obstacle
from clew.core.scheduling.obstacles import Wake
from clew.core.scheduling.pending import AskClass, PendingAsks
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER, MINUTE

LAUNCH_WITHIN = 10 * MINUTE
"""A worker's grant expires unless its master launches it in this time."""
PERIODIC_INTERVAL = 250
"""The shortest time, in milliseconds, between two passes that preempt and that revise holds."""
HOLDS_REVISED_PER_PASS = 8
INDEXED_PER_PASS = 250
"""How many applications a bounded pass indexes, after a change of leader or of the queue tree."""


class Scheduler:
    def __init__(self, cluster: Cluster) -> None:
        self.due = 0
        """When the next pass is needed, even if nothing changes."""
        self._cluster = cluster
        self._pending = PendingAsks(cluster)
        self._replaced: list[PendingAsks] = []
        """Indexes of earlier queue trees, which are freed a part at a time."""
        self._next_periodic_pass = 0
        self._last_periodic_pass = self._last_neglect_check = -FOREVER
        self._served: dict[Queue, int] = {}
        """For each leaf queue, the lowest priority that was granted a container since the last check for neglect."""
        self._revised_at: dict[Ask, int] = {}
        """The position at which each starvation hold was last revised."""
        self._freed_nodes: set[str] = set()
        """The nodes on which a preemption warning may have become needless."""
        cluster.changes.everything = True

    def run(self, now: int, max_events: int = FOREVER) -> Iterator[Event]:
        """Make one pass. Apply each event before taking the next. If the pass is cut short, `due` is set to `now`."""
        cluster = self._cluster
        last_position = cluster.position + max_events
        if cluster.changes.everything or cluster.changes.plans or self._next_periodic_pass <= now:
            yield from drop_overbooked(cluster, now)
        if cluster.changes:
            self._wake_at(self._last_periodic_pass + PERIODIC_INTERVAL)
        if indexed := self._index(INDEXED_PER_PASS if max_events < FOREVER else FOREVER):
            yield from self._allocate(now, last_position)
        if indexed and self._next_periodic_pass <= now and cluster.position < last_position:
            self._next_periodic_pass, self._last_periodic_pass, before = FOREVER, now, cluster.position
            yield from self._periodic_pass(now)
            yield from self._allocate(now, last_position)
            if cluster.position > before:
                self._wake_at(now + PERIODIC_INTERVAL)
        if cluster.preempting:
            yield from preemption.withdraw_needless(cluster, self._freed_nodes.union(cluster.changes.freed_nodes))
        self._freed_nodes.clear()
        unfinished = not indexed or cluster.position >= last_position or cluster.changes
        self.due = now if unfinished else self._next_periodic_pass

    def _allocate(self, now: int, last_position: int) -> Iterator[Event]:
        """Grant containers in fair order, until no ask is ready."""
        cluster = self._cluster
        while cluster.position < last_position:
            if cluster.changes:
                self._apply_changes()
            pending = self._pending
            ask_class = pending.first()
            if ask_class is None:
                return
            candidate = Candidate(cluster, ask_class.head, now, ask_class.requirement.filters)
            nodes = candidate.find_nodes()
            if nodes is None:
                self._wait_for_nodes(ask_class, candidate)
            elif ask_class.limits and (limit := next(blocking_among(ask_class.limits, candidate), None)):
                self._wait_for_limit(ask_class, candidate, limit)
            elif not candidate.size.vcores and (resized := _round_up(candidate)):
                yield resized
            elif ask_class.urgency is not UNHELD or not (
                yield from starvation.hold_for_overtaken(pending, ask_class, candidate, last_position)
            ):
                leaf = ask_class.leaf
                self._served[leaf] = min(candidate.app.priority, self._served.get(leaf, FOREVER))
                yield from _grant(candidate, nodes)

    def _wait_for_nodes(self, ask_class: AskClass, candidate: Candidate) -> None:
        requirement = ask_class.requirement
        if requirement.obstacle is None:
            requirement.obstacle = node_obstacle(candidate)
        if requirement.obstacle.is_contention:
            self._pending.mark_nodes_full(ask_class)
        else:
            self._pending.park(ask_class, [])

    def _wait_for_limit(self, ask_class: AskClass, candidate: Candidate, limit: AskLimit) -> None:
        pending, quota = self._pending, limit.quota
        starvation.park(pending, ask_class, candidate, limit)
        if quota and quota.user is None and not any(quota.admits(size) for size in pending.ready_sizes()):
            pending.mark_at_maximum(quota.queue)

    def _periodic_pass(self, now: int) -> Iterator[Event]:
        """The work that is too costly to do after every change."""
        cluster = self._cluster
        if not cluster.queues.root.pending:
            return
        yield from end_suspensions_for_others(cluster)
        if self._served and self._last_neglect_check + starvation.SERVED_WITHIN <= now:
            served, self._served, self._last_neglect_check = self._served, {}, now
            yield from starvation.hold_for_neglected(self._pending, cluster, served, now)
            self._pending.signal(Wake.PERIODIC)
        yield from preemption.preempt(cluster, now, self._wake_at)
        yield from self._revise_holds(now)

    def _revise_holds(self, now: int) -> Iterator[Event]:
        """Revise a few starvation holds, least recently revised first. Hundreds at once would stall the leader."""
        cluster = self._cluster
        holds = {ask: hold for ask, hold in cluster.queues.root.holds.items() if hold.kind is HoldKind.TURN}
        revised_at = self._revised_at = {ask: self._revised_at.get(ask, 0) for ask in holds}
        stale = [
            ask
            for ask, hold in holds.items()
            if revised_at[ask] < cluster.position or starvation_holds.replan_time(ask, hold) <= now
        ]
        for ask in sorted(stale, key=lambda ask: (revised_at[ask], ask.rank))[:HOLDS_REVISED_PER_PASS]:
            yield from filter(None, [starvation_holds.revise(Candidate(cluster, ask, now), holds[ask])])
            revised_at[ask] = cluster.position
        if len(stale) > HOLDS_REVISED_PER_PASS:
            self._wake_at(now + PERIODIC_INTERVAL)
        else:
            times = (starvation_holds.replan_time(ask, ask.hold) for ask in holds if ask.hold)
            self._wake_at(min(times, default=FOREVER))

    def _wake_at(self, time: int) -> None:
        self._next_periodic_pass = min(self._next_periodic_pass, time)

    def _index(self, max_applications: int) -> bool:
        """Bring the index of waiting asks up to date. False if another pass is needed to finish that."""
        if self._cluster.changes:
            self._apply_changes()
        # Freeing the index of a large backlog all at once would be a long pause too.
        self._replaced = [each for each in self._replaced if each.free_some(max_applications)]
        self._pending.index_backlog(max_applications)
        return not self._pending.unindexed and not self._replaced

    def _apply_changes(self) -> None:
        """Index again the applications that events have changed, and send the signals that those events imply."""
        cluster, changes = self._cluster, self._cluster.changes
        on_any_node = cluster.preempting and (changes.everything or changes.nodes)
        self._freed_nodes.update(cluster.nodes if on_any_node else changes.freed_nodes)
        if changes.everything:
            self._replaced.append(self._pending)
            self._pending = PendingAsks(cluster)
            changes.clear()
            return
        pending, queues = self._pending, cluster.queues
        pending.on_asks_changed(changes.asks)
        for application_id, containers_only in changes.applications.items():
            pending.reindex(application_id, bool(containers_only))
        if changes.nodes:
            pending.on_nodes_changed()
        for path, user in changes.freed_queues:
            pending.on_release(queues[path], user)
        for path, user in changes.ended_applications:
            for subject in (user, *queues[path].chain):
                pending.signal(Wake.APPLICATION_ENDS, subject)
        for path in changes.ended_holds:
            pending.signal(Wake.HOLD_ENDS, queues[path])
        if changes.shares:
            pending.signal(Wake.SHARES)
        if changes.freed_nodes:
            pending.on_node_freed(reduce(Resource.max, (cluster.nodes[name].free for name in changes.freed_nodes)))
        changes.clear()


def _round_up(candidate: Candidate) -> AskPlaced | None:
    """Raise an ask from 0 vcores if its queue now counts vcores, as it may after a move or a new configuration."""
    ask, queues = candidate.ask, candidate.cluster.queues
    if ask.purpose is Purpose.INCREASE or not counts_vcores(queues, candidate.leaf):
        return None
    demand = replace(ask.demand, resource=granted_size(queues, candidate.leaf, candidate.size))
    return AskPlaced(ask.application_id, ask.key, ask.purpose, demand, ask.count)


def _grant(candidate: Candidate, nodes: list[Node]) -> Iterator[Event]:
    app, ask, now = candidate.app, candidate.ask, candidate.now
    if ask.purpose is Purpose.INCREASE:
        container = app.containers[ask.key]
        target = container.resource + candidate.size
        yield ResizeOrdered(container.id, target, container.version + 1, expires=now + RESIZE_TIMEOUT)
        return
    attempt, deadline = app.attempt, candidate.deadline
    expires = now + LAUNCH_WITHIN if ask.purpose is Purpose.WORKER else None
    for node in nodes:
        task = app.tasks.next_index(app.spec.task_indexes) if ask.purpose is Purpose.TASK else None
        container_id = ids.container_id(app.id, attempt.number, attempt.granted + 1)
        yield ContainerGranted(container_id, app.id, ask.key, node.name, candidate.size, task, expires, deadline)
        # The rest of a gang are launched once task 0's node has said which port is free.
        if ask.purpose is not Purpose.WORKER and not (ask.demand.gang and task):
            yield ContainerLaunched(container_id)
