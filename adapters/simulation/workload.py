"""Reads a log or a trace once, to get the jobs submitted in a period and the metrics of their recorded run."""

from collections.abc import Iterable

from msgspec.structs import replace

from clew.adapters.export_import.log_scanner import LogScanner
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.log.interface import Log
from clew.adapters.progress import ProgressCallback, no_progress
from clew.adapters.simulation.jobs import RecordedJob, WorkerRequest, job_of
from clew.adapters.simulation.metrics import MetricsCollector
from clew.adapters.traces.importing import record_trace
from clew.adapters.traces.trace import Findings, Trace
from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application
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
        self.jobs: list[RecordedJob] = []
        """The jobs submitted from `since` up to `until`, in order of submission."""
        self.skipped = Findings()
        self.nodes: list[NodeDescription] = []
        """The nodes that were running when the cluster was at its largest in the period."""
        self._since, self._until = since, until
        self._largest = ZERO
        self._worker_requests: dict[str, WorkerRequest] = {}
        self._positions: dict[str, int] = {}
        self._killed_by: dict[str, str] = {}
        """For each dependent that never ran because of how another job ended, the job whose end began that."""
        recorder, scanner = Recorder(None), LogScanner(self._observe)
        self._cluster = cluster = recorder.cluster if isinstance(history, Trace) else scanner.cluster
        self._collector = MetricsCollector(cluster, since, until)
        self.config = cluster.queues.config
        """The queue configuration at the end of the period."""
        if isinstance(history, Trace):
            self.skipped, self.digest = history.skipped, history.digest
            for time in record_trace(history, recorder, "Reading jobs", progress):
                self._add_finished(recorder.take_finished())
                self._advance_to(time)
            self._add_finished(recorder.take_finished())
        else:
            self._add_finished(scanner.scan(history, None, progress))
            self.digest = scanner.chain.hex()
        self._advance_to(cluster.time + 1)
        self._add_finished(cluster.applications.values())
        self.jobs.sort(key=lambda job: self._positions[job.id])
        self.metrics = self._collector.metrics()

    def _observe(self, entry: Entry, value: bytes) -> None:
        if entry.time > self._cluster.time:
            self._advance_to(entry.time)
        event = entry.event
        if type(event) is ContainerGranted and (app := self._cluster.applications.get(event.application_id)):
            ask = app.asks.get(event.key)
            if ask and ask.pending and ask.purpose is Purpose.WORKER:
                self._worker_requests[event.container_id] = ask.since, ask.demand

    def _advance_to(self, time: int) -> None:
        cluster = self._cluster
        self._collector.advance_to(time)
        if cluster.time < self._until and time > self._since:
            self.config = cluster.queues.config
            if cluster.capacity.vcores > self._largest.vcores:
                self._largest = cluster.capacity
                self.nodes = [node.description for node in cluster.nodes.values() if node.state is NodeState.RUNNING]

    def _add_finished(self, ended: Iterable[FinishedRecord]) -> None:
        for app, containers in self._collector.add_finished(ended):
            if job := job_of(app, containers, self._worker_requests, self._cluster.time):
                self.jobs.append(self._with_dependencies_that_ran(job))
                self._positions[job.id] = app.position
            else:
                self.skipped.add("it never ran, so how long it takes is unknown", app.id)
                self._note_cause_of_kill(app)
            for container in containers:
                self._worker_requests.pop(container.id, None)

    def _note_cause_of_kill(self, app: Application) -> None:
        if app.dependencies:
            for other in app.dependencies.unmet.keys() & app.dependencies.outcomes.keys():
                self._killed_by[app.id] = self._killed_by.get(other, other)

    def _with_dependencies_that_ran(self, job: RecordedJob) -> RecordedJob:
        """The job ran, so its conditions were met. Simulated jobs never fail, so it just waits for the others' ends."""
        if not job.spec.has_dependencies:
            return job
        others = tuple(dict.fromkeys(self._killed_by.get(other, other) for other in job.spec.dependencies))
        return replace(job, spec=replace(job.spec, after=(), after_failure=(), after_any=others))
