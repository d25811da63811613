"""The scheduler: a pass hands out all that can be handed out, and costs what it places.

It keeps indexes and nothing else, so a new one on the same state makes the same promises.
"""

from collections.abc import Iterator

from clew.core import ids
from clew.core.applications.asks import HoldKind, Purpose
from clew.core.applications.events import HoldEnded
from clew.core.cluster import Cluster
from clew.core.containers.events import ContainerGranted, ContainerLaunched, ResizeOrdered
from clew.core.containers.resizing import CONFIRM_WITHIN
from clew.core.event import Event
from clew.core.nodes.state import Node
from clew.core.reservations.follower import shed
from clew.core.resources import NOTHING
from clew.core.scheduling import preemption, turns
from clew.core.scheduling.candidate import Block, Candidate, Obstacle
from clew.core.scheduling.lanes import Lane, Lanes, Signal
from clew.core.units import FOREVER, MINUTE

LAUNCH_WITHIN = 10 * MINUTE
REVIEW_EVERY = 250
"""At most this often, in milliseconds, it looks for room to take back and for holds to move."""

# What parked lanes wait on.
_QUEUE, _USER, _SHARES, _SIZE, _HOLD_ENDS, _OVERTAKEN = "queue", "user", "shares", "size", "hold ends", "overtaken"


class Scheduler:
    def __init__(self, cluster: Cluster) -> None:
        self.due = 0
        """When it wants another pass even if nothing changes."""
        self._cluster = cluster
        self._lanes = Lanes(cluster)
        self._reviewed = -REVIEW_EVERY
        self._review_at = 0
        cluster.changes.everything = True

    def run(self, now: int, most_events: int = FOREVER) -> Iterator[Event]:
        """One pass. Each event must be applied before the next is asked for."""
        cluster = self._cluster
        last = cluster.position + most_events
        if cluster.changes.everything or cluster.changes.plans:
            yield from shed(cluster, now)
        if cluster.changes:
            self._remind(self._reviewed + REVIEW_EVERY)
        yield from self._place(now, last)
        if self._review_at <= now and cluster.position < last:
            self._review_at, self._reviewed = FOREVER, now
            if cluster.queues.root.pending:
                yield from self._review(now)
                yield from self._place(now, last)
        if cluster.preempting:
            yield from preemption.withdraw_needless(cluster)
        self.due = now if cluster.position >= last or cluster.changes else self._review_at

    def _remind(self, time: int) -> None:
        self._review_at = min(self._review_at, time)

    def _review(self, now: int) -> Iterator[Event]:
        cluster = self._cluster
        yield from preemption.claim(cluster, now, self._remind)
        for ask, hold in list(cluster.queues.root.holds.items()):
            if turns.out_of_patience(ask, hold) <= now:
                yield turns.try_elsewhere(Candidate(cluster, ask, now), hold)
            if ask.hold:
                self._remind(turns.out_of_patience(ask, ask.hold))

    def _place(self, now: int, last: int) -> Iterator[Event]:
        cluster = self._cluster
        while cluster.position < last:
            if cluster.changes:
                self._absorb()
            lane = self._lanes.first()
            if lane is None:
                return
            candidate = Candidate(cluster, lane.head, now)
            obstacle = next(candidate.limits(), None)
            if obstacle is None and (nodes := candidate.nodes()):
                if held := self._protect_overtaken(lane, candidate):
                    yield held
                else:
                    yield from _grant(candidate, nodes)
                continue
            obstacle = obstacle or candidate.lack_of_nodes()
            if revision := _revise(candidate, obstacle):
                yield revision
            elif obstacle.block is Block.NO_ROOM and not candidate.ask.hold and not self._anything_fits():
                return
            else:
                self._lanes.park(lane, _signals(candidate, obstacle))

    def _anything_fits(self) -> bool:
        return any(next(self._cluster.vacancies.fitting(size), None) for size in self._lanes.ready_sizes)

    def _protect_overtaken(self, lane: Lane, candidate: Candidate) -> Event | None:
        """Before a grant, hold room for an ask that was passed over for want of the same room."""
        overtakable = self._lanes.parked.get(_OVERTAKEN)
        if not overtakable or lane.urgency is not None:
            return None
        for room in (None, *candidate.ceilings):
            while waiting := overtakable.get(room):
                other = next(iter(waiting))
                if not self._lanes.precedes(other, lane):
                    self._lanes.wake([other])
                elif held := turns.take_turn(Candidate(self._cluster, other.head, candidate.now)):
                    self._remind(candidate.now + turns.LEAST_PATIENCE)
                    return held
                else:
                    signals = [signal for signal in other.signals or () if signal[0] != _OVERTAKEN]
                    self._lanes.park(other, [*signals, (_HOLD_ENDS, None)])
        return None

    def _absorb(self) -> None:
        cluster, changes = self._cluster, self._cluster.changes
        if changes.everything:
            self._lanes = Lanes(cluster)
            changes.clear()
            return
        lanes = self._lanes
        for application_id in changes.applications:
            lanes.file(application_id)
        for path in changes.eased_queues:
            lanes.note_use(cluster.queues[path])
            for queue in cluster.queues[path].chain:
                lanes.signal(_QUEUE, queue)
        for user in changes.eased_users:
            lanes.signal(_USER, user)
        if changes.shares:
            lanes.signal(_SHARES, None)
        if changes.ended_holds:
            lanes.signal(_HOLD_ENDS, None)
        if changes.eased_nodes and (by_size := lanes.parked.get(_SIZE)):
            room = NOTHING
            for name in changes.eased_nodes:
                room = room.upper(cluster.nodes[name].free)
            for waiting in list(by_size.values()):
                first = next(iter(waiting), None)
                if first and first.size.fits_in(room):
                    lanes.wake(waiting)
        for name in changes.eased_nodes:
            for ask in cluster.holds.get(name, ()):
                lanes.file(ask.application_id)
        changes.clear()


def _revise(candidate: Candidate, obstacle: Obstacle) -> Event | None:
    hold = candidate.ask.hold
    if hold is None:
        return None
    if hold.kind is HoldKind.TURN:
        return turns.revise(candidate, hold)
    if hold.kind is HoldKind.PREEMPTION and not obstacle.is_crowding:
        return HoldEnded(candidate.app.id, candidate.ask.key)
    return None


def _signals(candidate: Candidate, obstacle: Obstacle) -> list[Signal]:
    """With none, only a change to the application, its reservation, the nodes or the queues can help."""
    signals: list[Signal] = [(_QUEUE, obstacle.queue)] if obstacle.queue else []
    if obstacle.block is Block.USER_RUNNING_APPS:
        signals.append((_USER, candidate.app.user))
    elif obstacle.block is Block.MASTER_SHARE:
        signals.append((_SHARES, None))
    elif obstacle.block is Block.NO_ROOM:
        signals.append((_SIZE, candidate.size))
    if obstacle.is_crowding and not candidate.ask.hold:
        signals.append((_OVERTAKEN, obstacle.ceiling))
    return signals


def _grant(candidate: Candidate, nodes: list[Node]) -> Iterator[Event]:
    app, ask, now = candidate.app, candidate.ask, candidate.now
    if ask.purpose is Purpose.INCREASE:
        container = app.containers[ask.key]
        target = container.resource + candidate.size
        yield ResizeOrdered(container.id, target, container.version + 1, expires=now + CONFIRM_WITHIN)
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
