"""What applications waited for. The log does not say, so it is worked out during replay, from the rules of `why`.

An ask is looked at when it is placed, when its application moves, when nodes or queues change, and then at ages that
grow fourfold. Those moments follow from the state alone, so a replay finds the same wherever it began.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.events import ApplicationMoved, AskPlaced
from clew.core.containers.events import IncreaseRequested
from clew.core.events.base import Event
from clew.core.nodes.events import NodeRecovered, NodeRegistered, NodeResumed
from clew.core.queues.events import QueuesConfigured
from clew.core.resources import Resource, format_amount
from clew.core.scheduling.candidate import Block, Candidate, Obstacle
from clew.core.scheduling.quotas import exceeded
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin
from clew.core.values.units import plural

FIRST_LOOK = 250
_OLDEST = 50
"""How many applications are looked at when nodes or queues change."""
_OPENINGS = {NodeRegistered, NodeRecovered, NodeResumed, QueuesConfigured}


class Wait(NamedTuple):
    """The first four fields name one reason for one wait, which may be found many times."""

    application_id: str
    key: str
    since: int
    code: str
    position: int
    time: int
    sentence: str


class WaitFinder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due: list[tuple[int, str, str]] = []
        for app in cluster.applications.values():
            self._plan(app.asks.values(), cluster.time)

    def before(self, time: int) -> Iterator[Wait]:
        """Call it before applying a decision, with that decision's time."""
        cluster, due, last = self._cluster, self._due, None
        while due and due[0][0] <= time:
            if (look := heapq.heappop(due)) != last:
                when, application_id, key = last = look
                app = cluster.applications.get(application_id)
                ask = app.asks.get(key) if app else None
                if ask and ask.pending and _next_look(ask, cluster.time) == when:
                    yield from self._look(ask, when)
                    self._plan([ask], time)

    def after(self, events: Iterable[Event]) -> Iterator[Wait]:
        """Call it after applying a decision."""
        cluster, apps = self._cluster, self._cluster.applications
        asks: dict[Ask, None] = {}
        for event in events:
            if type(event) is AskPlaced or type(event) is IncreaseRequested:
                placed = self._placed(event)
                asks |= dict.fromkeys(placed)
                self._plan(placed, cluster.time)
            elif type(event) is ApplicationMoved and event.application_id in apps:
                asks |= dict.fromkeys(apps[event.application_id].asks.values())
            elif type(event) in _OPENINGS and cluster.queues.root.pending:
                waiting = (app for app in apps.values() if app.pending)
                asks |= {ask: None for app in islice(waiting, _OLDEST) for ask in app.asks.values()}
        for ask in asks:
            if ask.pending:
                yield from self._look(ask, cluster.time)

    def _placed(self, event: AskPlaced | IncreaseRequested) -> list[Ask]:
        if isinstance(event, AskPlaced):
            application_id, key = event.application_id, event.key
        else:
            application_id, key = self._cluster.container(event.container_id).application_id, event.container_id
        app = self._cluster.applications.get(application_id)
        return [app.asks[key]] if app and key in app.asks else []

    def _plan(self, asks: Iterable[Ask], now: int) -> None:
        for ask in asks:
            if ask.pending:
                heapq.heappush(self._due, (_next_look(ask, now), ask.application_id, ask.key))

    def _look(self, ask: Ask, now: int) -> Iterator[Wait]:
        cluster = self._cluster
        # Another scheduler made that history, and its reasons are not Clew's.
        if cluster.identity and cluster.identity.origin is Origin.IMPORTED:
            return
        candidate = Candidate(cluster, ask, now)
        for obstacle in candidate.obstacles():
            sentence = f"{_wanted(ask)} waited: {_cause(candidate, obstacle)}."
            code = f"{obstacle.block} {obstacle.queue.path if obstacle.queue else ''}"
            yield Wait(ask.application_id, ask.key, ask.since, code, cluster.position, now, sentence)


def _next_look(ask: Ask, now: int) -> int:
    age = FIRST_LOOK
    while ask.since + age <= now:
        age *= 4
    return ask.since + age


def _wanted(ask: Ask) -> str:
    if ask.purpose is Purpose.MASTER:
        return "Its master"
    if ask.purpose is Purpose.INCREASE:
        return f"The growth of {ask.key}"
    return plural(ask.pending, ask.purpose.lower())


def _cause(candidate: Candidate, obstacle: Obstacle) -> str:
    app, leaf, queue = candidate.app, candidate.leaf, obstacle.queue
    if ceiling := obstacle.ceiling:
        who = ceiling.queue.path if ceiling.user is None else f"{ceiling.user} in {ceiling.queue.path}"
        if obstacle.hold:
            return f"what {who} could still use was kept for another application"
        return _over(who, ceiling.most, ceiling.used, candidate.need)
    match obstacle.block:
        case Block.MASTER_SHARE:
            return _over(f"masters in {leaf.path}", candidate.master_limit(), leaf.used_by_masters, candidate.need)
        case Block.QUEUE_RUNNING_APPS if queue:
            return f"{queue.path} could run {plural(queue.settings.max_running_apps or 0, 'application')} at once"
        case Block.USER_RUNNING_APPS:
            return f"{app.user} could run {plural(candidate.user_running_limit(), 'application')} at once"
        case Block.RESERVATION_NOT_STARTED:
            return f"{app.spec.reservation_id} held no room yet"
        case Block.BACKING_OFF:
            return "it was backing off, because its containers kept being interrupted"
        case Block.NO_NODES:
            return "there were no nodes in service"
        case Block.NO_MATCHING_NODE:
            return "no node in service had the labels or the place that were asked for" + (
                " and an agent that was new enough" if candidate.agent_level > 1 else ""
            )
        case Block.TOO_LARGE:
            return f"the nodes were too small for {candidate.need}, even if empty"
        case Block.NO_ROOM if _is_short_of_slots(candidate):
            return "the nodes that had the memory took no more containers with no vcores"
        case Block.NO_ROOM:
            return f"the nodes had no room for {candidate.need}"
    return obstacle.block.replace("_", " ")


def _is_short_of_slots(candidate: Candidate) -> bool:
    size = candidate.size
    nodes = () if size.vcores else candidate.choices(candidate.cluster.vacancies.all(candidate.ask.demand.labels))
    return any(size.fits_in(node.free) and not candidate.slots_on(node) for node in nodes)


def _over(who: str, most: dict[str, int], used: Resource, need: Resource) -> str:
    names = exceeded(most, used, need)
    limit, has, asked = (" and ".join(format_amount(n, each[n]) for n in names) for each in (most, used, need))
    return f"{who} could use {limit}, had {has} in use, and this needed {asked}"
