"""Writes a long log quickly: a full cluster with a backlog, whose decisions are scripted and not scheduled."""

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
_CHECKSUM_EVERY = 10_000


def write_long_log(url: str, *, applications: int, max_tasks: int = 4) -> list[str]:
    """Append finished applications to a new or existing log. Returns a sample of their ids, spread over it."""
    with closing(open_log(url, create=True)) as log, closing(log.fence()) as writer, closing(log.reader()) as reader:
        replica = Replica()
        while values := reader.read():
            replica.feed(values)
        script = _ScriptedCluster(replica, max_tasks)
        for _ in script.run(applications):
            writer.append(script.journal.take())
        return [
            ids.ApplicationId.text(script.id_timestamp, number)
            for number in range(1, applications, 1 + applications // 50)
        ]


class _ScriptedCluster:
    def __init__(self, replica: Replica, max_tasks: int) -> None:
        self.cluster = cluster = replica.cluster
        self.journal = AvroJournal(cluster, replica.chain)
        # An existing log is about to be served, so its time must not run ahead of the clock.
        self._time, self._pace = (cluster.time, 0) if cluster.position else (now() - 90 * DAY, 1)
        self.id_timestamp = max(self._time, cluster.leader.id_timestamp + 1 if cluster.leader else 0)
        self._engine, self._random, self._max_tasks = Engine(cluster, self.journal), random.Random(0), max_tasks
        self._nodes = [f"scripted{number}" for number in range(NODES)]
        self._free = deque(self._nodes * SLOTS)
        self._waiting: deque[Application] = deque()
        self._running: deque[Application] = deque()

    def run(self, count: int) -> Iterator[None]:
        """Run `count` applications, yielding whenever the journal has a group of events to append."""
        cluster = self.cluster
        self._begin()
        checksummed = cluster.position
        for number in range(1, count + 1):
            self._submit(ids.ApplicationId.text(self.id_timestamp, number))
            if len(self._waiting) > BACKLOG:
                self._start_next()
            if cluster.position - checksummed >= _CHECKSUM_EVERY:
                checksummed = self._log_checksum()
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
        self._log_checksum()
        yield

    def _decide(self, actor: str, *events: Event) -> None:
        self._time += self._pace * self._random.randrange(200)
        self._engine.record(events, self._time, actor)

    def _log_checksum(self) -> int:
        self._decide("clew", ChainMarked(self.cluster.id, self.journal.chain.hex()))
        return self.cluster.position

    def _begin(self) -> None:
        cluster = self.cluster
        if not cluster.position:
            self._decide("clew", ClusterCreated("00000000-0000-4000-8000-000000000000", FORMAT_LEVEL, Origin.LIVE))
        key_id = cluster.leader.key_id if cluster.leader else ""
        config = SharingConfig(queues=(QueueConfig("root", True), *map(QueueConfig, QUEUES)))
        self._decide(
            "clew", LeaderElected(cluster.id, cluster.epoch + 1, "http://127.0.0.1:1", self.id_timestamp, key_id)
        )
        self._decide("clew", QueuesConfigured(config))
        for name in self._nodes:
            description = NodeDescription(name=name, instance=name, host=name, capacity=DEFAULT_CONTAINER * SLOTS)
            self._decide(f"agent:{name}", NodeRegistered(name, description))

    def _submit(self, app: str) -> None:
        rng = self._random
        user, tasks = f"user{rng.randrange(USERS)}", rng.randint(1, self._max_tasks)
        spec = ApplicationSpec(launch=Launch(("python", "train.py", f"--seed={rng.randrange(1000)}")), tasks=tasks)
        self._decide(
            user,
            applications.ApplicationSubmitted(app, user, spec, b"", rng.randbytes(12).hex()),
            applications.ApplicationAccepted(app, rng.choice(QUEUES), 0, 1),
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
