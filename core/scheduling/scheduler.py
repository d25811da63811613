"""The scheduler: a pass hands out all that can be handed out, and costs what it places.

It keeps indexes and nothing else, so a new one on the same state makes the same promises.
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
from clew.core.scheduling.candidate import Block, Candidate, Obstacle
from clew.core.scheduling.pending import Lane, Lanes, Wake
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER, MINUTE

LAUNCH_WITHIN = 10 * MINUTE
REVIEW_EVERY = 250
"""At most this often, in milliseconds, it looks for room to take back and for holds to move."""
REVISIONS_AT_ONCE = 8
FILED_AT_ONCE = 250
"""Applications, in a bounded pass that follows a new leader or a new queue tree."""


class Scheduler:
    def __init__(self, cluster: Cluster) -> None:
        self.due = 0
        """When it wants another pass even if nothing changes."""
        self._cluster = cluster
        self._lanes = Lanes(cluster)
        self._replaced: list[Lanes] = []
        self._reviewed = self._surveyed = -FOREVER
        self._review_at = 0
        self._served: dict[Queue, int] = {}
        self._revised: dict[Ask, int] = {}
        self._eased: set[str] = set()
        """The nodes on which a warning may have become needless."""
        cluster.changes.everything = True

    def run(self, now: int, max_events: int = FOREVER) -> Iterator[Event]:
        """One pass. Each event must be applied before the next is asked for. A bounded one may leave work `due`."""
        cluster = self._cluster
        last = cluster.position + max_events
        if cluster.changes.everything or cluster.changes.plans or self._review_at <= now:
            yield from drop_overbooked(cluster, now)
        if cluster.changes:
            self._remind(self._reviewed + REVIEW_EVERY)
        if indexed := self._index(FILED_AT_ONCE if max_events < FOREVER else FOREVER):
            yield from self._place(now, last)
        if indexed and self._review_at <= now and cluster.position < last:
            self._review_at, self._reviewed, before = FOREVER, now, cluster.position
            yield from self._review(now)
            yield from self._place(now, last)
            if cluster.position > before:
                self._remind(now + REVIEW_EVERY)
        if cluster.preempting:
            yield from preemption.withdraw_needless(cluster, self._eased.union(cluster.changes.freed_nodes))
        self._eased.clear()
        self.due = now if not indexed or cluster.position >= last or cluster.changes else self._review_at

    def _index(self, most: int) -> bool:
        """Bring the lanes up to date. False if that takes more than `most` applications, and so another pass."""
        if self._cluster.changes:
            self._absorb()
        # Freeing a large backlog's lanes all at once would be a long pause too.
        self._replaced = [lanes for lanes in self._replaced if lanes.shrink(most)]
        self._lanes.file_backlog(most)
        return not self._lanes.unfiled and not self._replaced

    def _remind(self, time: int) -> None:
        self._review_at = min(self._review_at, time)

    def _review(self, now: int) -> Iterator[Event]:
        cluster = self._cluster
        if not cluster.queues.root.pending:
            return
        yield from end_suspensions_for_others(cluster)
        if self._served and self._surveyed + starvation.SERVED_WITHIN <= now:
            served, self._served, self._surveyed = self._served, {}, now
            yield from starvation.protect_neglected(self._lanes, cluster, served, now)
            self._lanes.signal(Wake.LATER)
        yield from preemption.claim(cluster, now, self._remind)
        yield from self._revise_turns(now)

    def _revise_turns(self, now: int) -> Iterator[Event]:
        """A few at a time, those revised longest ago first, so that hundreds of holds cannot stall the leader."""
        cluster = self._cluster
        holds = {ask: hold for ask, hold in cluster.queues.root.holds.items() if hold.kind is HoldKind.TURN}
        revised = self._revised = {ask: self._revised.get(ask, 0) for ask in holds}
        stale = [
            ask
            for ask, hold in holds.items()
            if revised[ask] < cluster.position or starvation_holds.out_of_patience(ask, hold) <= now
        ]
        for ask in sorted(stale, key=lambda ask: (revised[ask], ask.rank))[:REVISIONS_AT_ONCE]:
            yield from filter(None, [starvation_holds.revise(Candidate(cluster, ask, now), holds[ask])])
            revised[ask] = cluster.position
        if len(stale) > REVISIONS_AT_ONCE:
            self._remind(now + REVIEW_EVERY)
        else:
            self._remind(
                min((starvation_holds.out_of_patience(ask, ask.hold) for ask in holds if ask.hold), default=FOREVER)
            )

    def _place(self, now: int, last: int) -> Iterator[Event]:
        cluster = self._cluster
        while cluster.position < last:
            if cluster.changes:
                self._absorb()
            lanes = self._lanes
            lane = lanes.first()
            if lane is None:
                return
            candidate = Candidate(cluster, lane.head, now)
            nodes = candidate.nodes()
            if nodes is None:
                self._lacks_nodes(lane, candidate)
            elif obstacle := next(candidate.limits(), None):
                self._is_limited(lane, candidate, obstacle)
            elif not candidate.size.vcores and (resized := _round_up(candidate)):
                yield resized
            elif lane.urgency is not UNHELD or not (yield from starvation.protect(lanes, lane, candidate, last)):
                self._served[lane.leaf] = min(candidate.app.priority, self._served.get(lane.leaf, FOREVER))
                yield from _grant(candidate, nodes)

    def _lacks_nodes(self, lane: Lane, candidate: Candidate) -> None:
        want = lane.want
        if want.lack is None:
            want.lack = candidate.lack_of_nodes()
        if want.lack.block is Block.NO_ROOM:
            self._lanes.note_no_room(lane)
        else:
            self._lanes.park(lane, [])

    def _is_limited(self, lane: Lane, candidate: Candidate, obstacle: Obstacle) -> None:
        lanes, ceiling = self._lanes, obstacle.ceiling
        starvation.park(lanes, lane, candidate, obstacle)
        if ceiling and ceiling.user is None and not any(ceiling.admits(size) for size in lanes.ready_sizes()):
            lanes.close(ceiling.queue)

    def _absorb(self) -> None:
        cluster, changes = self._cluster, self._cluster.changes
        anywhere = cluster.preempting and (changes.everything or changes.nodes)
        self._eased.update(cluster.nodes if anywhere else changes.freed_nodes)
        if changes.everything:
            self._replaced.append(self._lanes)
            self._lanes = Lanes(cluster)
            changes.clear()
            return
        lanes, queues = self._lanes, cluster.queues
        lanes.note_changed(changes.asks)
        for application_id in changes.applications:
            lanes.file(application_id)
        if changes.nodes:
            lanes.note_other_nodes()
        for path, user in changes.freed_queues:
            lanes.note_release(queues[path], user)
        for path, user in changes.ended_applications:
            for whose in (user, *queues[path].chain):
                lanes.signal(Wake.APPLICATION_ENDS, whose)
        for path in changes.ended_holds:
            lanes.signal(Wake.HOLD_ENDS, queues[path])
        if changes.shares:
            lanes.signal(Wake.SHARES)
        if changes.freed_nodes:
            lanes.note_room(reduce(Resource.max, (cluster.nodes[name].free for name in changes.freed_nodes)))
        changes.clear()


def _round_up(candidate: Candidate) -> AskPlaced | None:
    """An ask for no vcores may have been placed before it moved to this queue, or before the queue limited them."""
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
    attempt, deadline = app.attempt, candidate.ends_by if candidate.ends_by < FOREVER else None
    expires = now + LAUNCH_WITHIN if ask.purpose is Purpose.WORKER else None
    for node in nodes:
        task = (app.tasks.again[0] if app.tasks.again else app.tasks.fresh) if ask.purpose is Purpose.TASK else None
        container_id = ids.container_id(app.id, attempt.number, attempt.granted + 1)
        yield ContainerGranted(container_id, app.id, ask.key, node.name, candidate.size, task, expires, deadline)
        # The rest of a gang are launched once task 0's node has said which port is free.
        if ask.purpose is not Purpose.WORKER and not (ask.demand.gang and task):
            yield ContainerLaunched(container_id)
