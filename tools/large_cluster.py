"""Writes the log of a cluster at the documented limits. For speed, its decisions are scripted and not scheduled."""

from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from clew.adapters.api_contract.timestamps import now
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.log.interface import Writer
from clew.adapters.log.urls import open_log
from clew.core import ids
from clew.core.access.caller import Caller, Role
from clew.core.applications.asks import TASKS_KEY, Demand
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.events import ApplicationFinished, ApplicationStarted, AttemptFinished
from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
from clew.core.applications.spec import ApplicationSpec, Kind, Launch
from clew.core.containers.events import ContainerFinished, ContainerGranted, ContainerLaunched, ContainerStarted
from clew.core.events.base import Event
from clew.core.events.leadership import LeaderElected, LeaderResigned
from clew.core.formats.versions import VERSION
from clew.core.masters.commands import AskUpdate, PlaceAsks, RegisterMaster
from clew.core.nodes.events import NodeRegistered
from clew.core.nodes.protocol import NodeDescription
from clew.core.queues.config import QueueConfig, SharingConfig
from clew.core.queues.config_decisions import configuration_events
from clew.core.queues.validation import MAX_QUEUES
from clew.core.resources import DEFAULT_CONTAINER
from clew.core.state.leadership import Origin
from clew.core.values import limits

SLOTS = 10
"""How many default containers fit on one node."""
_LAUNCH = Launch(("python", "train.py"))
_ID_TIMESTAMP = 1_700_000_000_000
FINISHED, HOLDER, WAITING = (ids.ApplicationId.text(_ID_TIMESTAMP, number) for number in (1, 2, 100))
"""In a busy cluster: a finished job of tasks, a master that runs a container in every slot, and a job that waits."""


class Size(NamedTuple):
    nodes: int
    queues: int
    containers: int
    applications: int

    @staticmethod
    def at(scale: float) -> "Size":
        """A scale of 1 gives the limits."""
        nodes = int(limits.MAX_TASKS // SLOTS * scale)
        return Size(nodes, int(MAX_QUEUES * scale), nodes * SLOTS, int(100_000 * scale))


def write_large_cluster(url: str, size: Size, *, busy: bool) -> None:
    """Without `busy`, the cluster has its nodes and queues, and no applications."""
    with closing(open_log(url, create=True)) as log, closing(log.fence()) as writer:
        script = _ScriptedCluster(writer, size)
        if busy:
            script.finish_a_job()
            script.fill_every_slot()
            script.add_a_backlog()
        script.resign()


class _ScriptedCluster:
    def __init__(self, writer: Writer, size: Size) -> None:
        self._recorder, self._size, self._time = Recorder(writer), size, now()
        self._cluster = cluster = self._recorder.cluster
        self._nodes = [f"node{number}" for number in range(size.nodes)]
        self._leaves = ["root.default", *(f"root.team{number}" for number in range(size.queues - 2))]
        self._recorder.begin(Origin.LIVE, "a large cluster", self._time)
        self._decide([LeaderElected(cluster.id, 1, "http://127.0.0.1:1", _ID_TIMESTAMP, "")])
        self._decide(
            configuration_events(SharingConfig(queues=(QueueConfig("root", True), *map(QueueConfig, self._leaves))))
        )
        for name in self._nodes:
            description = NodeDescription(
                name=name, instance=name, host=name, capacity=DEFAULT_CONTAINER * SLOTS, version=VERSION
            )
            self._decide([NodeRegistered(name, description)])

    def finish_a_job(self) -> None:
        self._submit(FINISHED, ApplicationSpec(launch=_LAUNCH, tasks=self._size.containers))
        for task in range(self._size.containers):
            container = self._start(FINISHED, task, TASKS_KEY)
            self._decide([*([] if task else [ApplicationStarted(FINISHED)]), ContainerFinished(container, 0)])
        self._decide(
            [
                AttemptFinished(FINISHED, ids.attempt_id(FINISHED, 1), AttemptState.FINISHED),
                ApplicationFinished(FINISHED, ApplicationState.FINISHED, FinalStatus.SUCCEEDED, "", 0),
            ]
        )

    def fill_every_slot(self) -> None:
        self._submit(HOLDER, ApplicationSpec(kind=Kind.UNMANAGED))
        master = Caller("ann", role=Role.MASTER, subject=ids.attempt_id(HOLDER, 1), application_id=HOLDER)
        for command in RegisterMaster(), PlaceAsks((AskUpdate("work", Demand(), self._size.containers),)):
            self._recorder.engine.execute(command, master, self._time)
        for number in range(self._size.containers):
            self._start(HOLDER, number, "work")

    def add_a_backlog(self) -> None:
        for number in range(3, self._size.applications + 2):
            spec = ApplicationSpec(launch=_LAUNCH, queue=self._leaves[number % len(self._leaves)])
            self._submit(ids.ApplicationId.text(_ID_TIMESTAMP, number), spec, f"user{number % 100}")

    def resign(self) -> None:
        self._decide([LeaderResigned(self._cluster.id)])
        self._recorder.finish()

    def _submit(self, app: str, spec: ApplicationSpec, user: str = "ann") -> None:
        self._decide(SubmitApplication(app, spec).decide(self._cluster, Caller(user), self._time))

    def _start(self, app: str, number: int, key: str) -> str:
        container, is_task = ids.container_id(app, 1, number + 1), key == TASKS_KEY
        granted = ContainerGranted(
            container, app, key, self._nodes[number // SLOTS], DEFAULT_CONTAINER, number if is_task else None
        )
        self._decide([granted, ContainerLaunched(container, None if is_task else _LAUNCH), ContainerStarted(container)])
        return container

    def _decide(self, events: Iterable[Event]) -> None:
        self._recorder.engine.record(events, self._time)
        self._recorder.take_finished()
        self._cluster.changes.clear()
