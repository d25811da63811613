"""Writes a long log quickly: a full cluster with a backlog, whose decisions are made by rote and not scheduled."""

import random
from collections import deque
from collections.abc import Iterator
from contextlib import closing

from clew.adapters.api_contract.timestamps import now
from clew.adapters.avro.journal import AvroJournal
from clew.adapters.history.replica import Replica
from clew.adapters.log.urls import open_log
from clew.core import ids
from clew.core.applications import events as applications
from clew.core.applications.asks import TASKS_KEY, Demand, Purpose
from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.applications.state import Application
from clew.core.commands.engine import Engine
from clew.core.containers import events as containers
from clew.core.events.base import Event
from clew.core.events.leadership import ChainMarked, ClusterCreated, LeaderElected, LeaderResigned
from clew.core.formats.versions import FORMAT_LEVEL
from clew.core.nodes.events import NodeRegistered, NodeShutDown
from clew.core.nodes.protocol import NodeDescription
from clew.core.queues.config import QueueConfig, SharingConfig
from clew.core.queues.events import QueuesConfigured
from clew.core.resources import DEFAULT_CONTAINER
from clew.core.state.leadership import Origin
from clew.core.values.units import DAY

NODES, SLOTS, USERS, BACKLOG = 25, 20, 100, 100
QUEUES = ["root.default", *(f"root.team{number}" for number in range(9))]
_MARK_EVERY = 10_000


def write_long_log(url: str, *, applications: int, most_tasks: int = 4) -> list[str]:
    """Add so many finished applications to a log, new or not, and give some of their ids from all along it."""
    with closing(open_log(url, create=True)) as log, closing(log.fence()) as writer, closing(log.reader()) as reader:
        replica = Replica()
        while values := reader.read():
            replica.feed(values)
        rote = _Rote(replica, most_tasks)
        for _ in rote.live(applications):
            writer.append(rote.journal.take())
        return [ids.ApplicationId.text(rote.stamp, number) for number in range(1, applications, 1 + applications // 50)]


class _Rote:
    def __init__(self, replica: Replica, most_tasks: int) -> None:
        self.cluster = cluster = replica.cluster
        self.journal = AvroJournal(cluster, replica.chain)
        # A log that is added to is about to be served, so its clock may not run ahead.
        self._time, self._pace = (cluster.time, 0) if cluster.position else (now() - 90 * DAY, 1)
        self.stamp = max(self._time, cluster.leader.id_timestamp + 1 if cluster.leader else 0)
        self._engine, self._chance, self._most_tasks = Engine(cluster, self.journal), random.Random(0), most_tasks
        self._nodes = [f"rote{number}" for number in range(NODES)]
        self._free = deque(self._nodes * SLOTS)
        self._waiting: deque[Application] = deque()
        self._running: deque[Application] = deque()

    def live(self, count: int) -> Iterator[None]:
        """Pauses whenever there is a group of events to take."""
        cluster = self.cluster
        self._begin()
        marked = cluster.position
        for number in range(1, count + 1):
            self._submit(ids.ApplicationId.text(self.stamp, number))
            if len(self._waiting) > BACKLOG:
                self._start_next()
            if cluster.position - marked >= _MARK_EVERY:
                marked = self._mark()
                cluster.finished_store.forget(cluster.finished_store.unarchived)
                cluster.finished_store.unarchived.clear()
                cluster.changed_subjects.clear()
                cluster.changes.clear()
                yield
        while self._waiting:
            self._start_next()
        while self._running:
            self._finish_next()
        self._decide("clew", *map(NodeShutDown, self._nodes), LeaderResigned(cluster.id))
        self._mark()
        yield

    def _decide(self, actor: str, *events: Event) -> None:
        self._time += self._pace * self._chance.randrange(200)
        self._engine.record(events, self._time, actor)

    def _mark(self) -> int:
        self._decide("clew", ChainMarked(self.cluster.id, self.journal.chain.hex()))
        return self.cluster.position

    def _begin(self) -> None:
        cluster = self.cluster
        if not cluster.position:
            self._decide("clew", ClusterCreated("00000000-0000-4000-8000-000000000000", FORMAT_LEVEL, Origin.LIVE))
        key_id = cluster.leader.key_id if cluster.leader else ""
        config = SharingConfig(queues=(QueueConfig("root", True), *map(QueueConfig, QUEUES)))
        self._decide("clew", LeaderElected(cluster.id, cluster.epoch + 1, "http://127.0.0.1:1", self.stamp, key_id))
        self._decide("clew", QueuesConfigured(config))
        for name in self._nodes:
            offer = NodeDescription(name=name, instance=name, host=name, capacity=DEFAULT_CONTAINER * SLOTS)
            self._decide(f"agent:{name}", NodeRegistered(name, offer))

    def _submit(self, app: str) -> None:
        chance = self._chance
        user, tasks = f"user{chance.randrange(USERS)}", chance.randint(1, self._most_tasks)
        spec = ApplicationSpec(launch=Launch(("python", "train.py", f"--seed={chance.randrange(1000)}")), tasks=tasks)
        self._decide(
            user,
            applications.ApplicationSubmitted(app, user, spec, b"", chance.randbytes(12).hex()),
            applications.ApplicationAccepted(app, chance.choice(QUEUES), 0, 1),
            applications.AttemptStarted(app, ids.attempt_id(app, 1)),
            applications.AskPlaced(app, TASKS_KEY, Purpose.TASK, Demand(), tasks),
        )
        self._waiting.append(self.cluster.applications[app])

    def _start_next(self) -> None:
        app = self._waiting.popleft()
        while len(self._free) < app.spec.tasks:
            self._finish_next()
        for task in range(app.spec.tasks):
            container, node = ids.container_id(app.id, 1, task + 1), self._free.popleft()
            granted = containers.ContainerGranted(container, app.id, TASKS_KEY, node, DEFAULT_CONTAINER, task)
            self._decide("clew", granted, containers.ContainerLaunched(container))
            first = [] if task else [applications.ApplicationStarted(app.id)]
            self._decide(f"agent:{node}", containers.ContainerStarted(container), *first)
        self._running.append(app)

    def _finish_next(self) -> None:
        app = self._running.popleft()
        for container in list(app.containers.values()):
            self._free.append(container.node or "")
            ending: list[Event] = [containers.ContainerFinished(container.id, 0)]
            if len(app.containers) == 1:
                ending += (
                    applications.AttemptFinished(app.id, app.attempt.id, AttemptState.FINISHED),
                    applications.ApplicationFinished(app.id, ApplicationState.FINISHED, FinalStatus.SUCCEEDED, "", 0),
                )
            self._decide(f"agent:{container.node}", *ending)
