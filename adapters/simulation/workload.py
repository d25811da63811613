"""Goes through recorded history once, for the jobs in a stretch of it and for how they fared."""

from collections.abc import Iterable

from clew.adapters.export_import.log_scanner import LogScanner
from clew.adapters.export_import.progress import ProgressCallback, no_progress
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.log.interface import Log
from clew.adapters.simulation.jobs import Asked, Job, job_of
from clew.adapters.simulation.metrics import Gauge
from clew.adapters.traces.importing import play
from clew.adapters.traces.trace import Findings, Trace
from clew.core.applications.asks import Purpose
from clew.core.containers.events import ContainerGranted
from clew.core.events.base import Entry
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import ZERO
from clew.core.state.finished import FinishedRecord
from clew.core.values.units import FOREVER


class RecordedWorkload:
    def __init__(
        self, history: Log | Trace, since: int = 0, until: int = FOREVER, progress: ProgressCallback = no_progress
    ) -> None:
        self.jobs: list[Job] = []
        """Those submitted from `since` up to `until`, in that order."""
        self.skipped = Findings()
        self.nodes: list[NodeDescription] = []
        """Those in service when the cluster was at its largest in the stretch."""
        self._since, self._until = since, until
        self._largest = ZERO
        self._asked: dict[str, Asked] = {}
        self._positions: dict[str, int] = {}
        recorder, scanner = Recorder(None), LogScanner(self._observe)
        self._cluster = cluster = recorder.cluster if isinstance(history, Trace) else scanner.cluster
        self._gauge = Gauge(cluster, since, until)
        self.config = cluster.queues.config
        """The queues at the end of the stretch."""
        if isinstance(history, Trace):
            self.skipped, self.digest = history.skipped, history.digest
            for time in play(history, recorder, "Reading jobs", progress):
                self._take(recorder.take_finished())
                self._reach(time)
            self._take(recorder.take_finished())
        else:
            self._take(scanner.scan(history, None, progress))
            self.digest = scanner.chain.hex()
        self._reach(cluster.time + 1)
        self._take(cluster.applications.values())
        self.jobs.sort(key=lambda job: self._positions[job.id])
        self.measures = self._gauge.measures()

    def _observe(self, entry: Entry, value: bytes) -> None:
        if entry.time > self._cluster.time:
            self._reach(entry.time)
        event = entry.event
        if type(event) is ContainerGranted and (app := self._cluster.applications.get(event.application_id)):
            ask = app.asks.get(event.key)
            if ask and ask.pending and ask.purpose is Purpose.WORKER:
                self._asked[event.container_id] = ask.since, ask.demand

    def _reach(self, time: int) -> None:
        cluster = self._cluster
        self._gauge.reach(time)
        if cluster.time < self._until and time > self._since:
            self.config = cluster.queues.config
            if cluster.capacity.vcores > self._largest.vcores:
                self._largest = cluster.capacity
                self.nodes = [node.description for node in cluster.nodes.values() if node.state is NodeState.RUNNING]

    def _take(self, ended: Iterable[FinishedRecord]) -> None:
        for app, containers in self._gauge.take(ended):
            if job := job_of(app, containers, self._asked, self._cluster.time):
                self.jobs.append(job)
                self._positions[job.id] = app.position
            else:
                self.skipped.add("it never ran, so how long it takes is unknown", app.id)
            for container in containers:
                self._asked.pop(container.id, None)
