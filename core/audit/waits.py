"""Finds what applications waited for. The log does not record that, so replay works it out with the scheduler's tests.

An ask is tested when it is placed, when its application moves, when nodes or queues change, and whenever its age has
grown fourfold. Those moments follow from the state alone, so a replay finds the same waits wherever it began.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.dependency_events import DependenciesMet
from clew.core.applications.events import ApplicationMoved, AskPlaced
from clew.core.containers.events import ContainerGranted, IncreaseRequested
from clew.core.events.base import Event
from clew.core.nodes.events import NodeRecovered, NodeRegistered, NodeResumed
from clew.core.queues.events import QueuesConfigured
from clew.core.scheduling.candidate import Candidate
from clew.core.scheduling.node_obstacles import obstacles
from clew.core.scheduling.reasons import Reason
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin
from clew.core.values.units import format_duration, plural

FIRST_TEST_AFTER = 250
GRANTED = "granted"
"""The code of the record that ends a wait: the ask has been granted all its containers."""
_APPLICATIONS_TESTED = 50
"""How many of the oldest waiting applications are tested when nodes or queues change."""
_CLUSTER_CHANGES = {NodeRegistered, NodeRecovered, NodeResumed, QueuesConfigured}


class Wait(NamedTuple):
    """The first four fields identify one cause of one wait. If it is found more than once, the first record counts."""

    application_id: str
    key: str
    since: int
    code: str
    """The obstacle's code, a space, and its scope."""
    position: int
    time: int
    sentence: str


class WaitFinder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due: list[tuple[int, str, str]] = []
        """A heap of times, each with the application and the key of an ask to test then."""
        self._found: dict[tuple[str, str], set[tuple[int, str]]] = {}
        """The causes already found for each waiting ask. It only saves writing their sentences again."""
        for app in cluster.applications.values():
            self._schedule(app.asks.values(), cluster.time)

    def before(self, time: int) -> Iterator[Wait]:
        """Call it before applying a decision, with that decision's time."""
        cluster, due, last = self._cluster, self._due, None
        while due and due[0][0] <= time:
            if (entry := heapq.heappop(due)) != last:
                when, application_id, key = last = entry
                ask = self._ask(application_id, key)
                if ask is None or not ask.pending:
                    self._found.pop((application_id, key), None)
                elif _next_test(ask, cluster.time) == when:
                    yield from self._test(ask, when)
                    self._schedule([ask], time)

    def after(self, events: Iterable[Event]) -> Iterator[Wait]:
        """Call it after applying a decision."""
        cluster, apps = self._cluster, self._cluster.applications
        asks: dict[Ask, None] = {}
        for event in events:
            if type(event) is ContainerGranted:
                ask = self._ask(event.application_id, event.key)
                if ask and not ask.pending and ask.since < cluster.time - FIRST_TEST_AFTER:
                    yield Wait(ask.application_id, ask.key, ask.since, GRANTED, cluster.position, cluster.time, "")
            elif type(event) is AskPlaced or type(event) is IncreaseRequested:
                if ask := self._placed_by(event):
                    asks[ask] = None
                    self._schedule([ask], cluster.time)
                    yield from _kept_back_by_cap(cluster, ask)
            elif type(event) is DependenciesMet and (app := apps.get(event.application_id)):
                if waited := cluster.time - app.start_time:
                    sentence = f"It waited {format_duration(waited)} for its dependencies."
                    yield Wait(app.id, "", app.start_time, "dependency", cluster.position, cluster.time, sentence)
            elif type(event) is ApplicationMoved and event.application_id in apps:
                asks |= dict.fromkeys(apps[event.application_id].asks.values())
            elif type(event) in _CLUSTER_CHANGES and cluster.queues.root.pending:
                waiting = (app for app in apps.values() if app.pending)
                asks |= {ask: None for app in islice(waiting, _APPLICATIONS_TESTED) for ask in app.asks.values()}
        for ask in asks:
            if ask.pending:
                yield from self._test(ask, cluster.time)

    def _ask(self, application_id: str, key: str) -> Ask | None:
        app = self._cluster.applications.get(application_id)
        return app.asks.get(key) if app else None

    def _placed_by(self, event: AskPlaced | IncreaseRequested) -> Ask | None:
        if isinstance(event, AskPlaced):
            return self._ask(event.application_id, event.key)
        return self._ask(self._cluster.container(event.container_id).application_id, event.container_id)

    def _schedule(self, asks: Iterable[Ask], now: int) -> None:
        for ask in asks:
            if ask.pending:
                heapq.heappush(self._due, (_next_test(ask, now), ask.application_id, ask.key))

    def _test(self, ask: Ask, now: int) -> Iterator[Wait]:
        cluster = self._cluster
        # Another scheduler made imported history, so Clew's tests do not explain it.
        if cluster.identity and cluster.identity.origin is Origin.IMPORTED:
            return
        candidate = Candidate(cluster, ask, now)
        for obstacle in obstacles(candidate):
            code, found = (
                f"{obstacle.code} {obstacle.scope}",
                self._found.setdefault((ask.application_id, ask.key), set()),
            )
            if (ask.since, code) not in found:
                found.add((ask.since, code))
                sentence = f"{_what_waited(ask)} waited: {obstacle.past_cause(candidate)}."
                yield Wait(ask.application_id, ask.key, ask.since, code, cluster.position, now, sentence)


def _kept_back_by_cap(cluster: Cluster, ask: Ask) -> Iterator[Wait]:
    """Tasks beyond `max_parallel` are not asked for, so their wait is recorded when the first ones are."""
    app = cluster.applications[ask.application_id]
    if (cap := app.spec.max_parallel) and not app.launch_time and (rest := app.task_counts().waiting - cap) > 0:
        sentence = f"{plural(rest, 'task')} waited: it could run {cap:,} at once."
        yield Wait(app.id, "", app.start_time, "max_parallel", cluster.position, cluster.time, sentence)


def past_reasons(waits: list[Wait]) -> list[Reason]:
    """One application's waits as the reasons of `why`. The last cause of each wait says how long the wait lasted."""
    granted = {(each.key, each.since): each.time for each in waits if each.code == GRANTED}
    causes = [each for each in waits if each.code != GRANTED]
    last_cause = {(each.key, each.since): each for each in causes}
    found = []
    for each in causes:
        message, wait = each.sentence, (each.key, each.since)
        if wait in granted and last_cause[wait] is each:
            message += f" The wait lasted {format_duration(granted[wait] - each.since)}."
        found.append(Reason(each.code.partition(" ")[0], message, ask=each.key or None))
    return found


def _next_test(ask: Ask, now: int) -> int:
    age = FIRST_TEST_AFTER
    while ask.since + age <= now:
        age *= 4
    return ask.since + age


def _what_waited(ask: Ask) -> str:
    if ask.purpose is Purpose.MASTER:
        return "Its master"
    if ask.purpose is Purpose.INCREASE:
        return f"The growth of {ask.key}"
    return plural(ask.pending, ask.purpose.lower())
