"""Drives a real engine through a simulation, by acting as the users, nodes and masters on a virtual clock."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count

from msgspec.structs import replace

from clew.adapters.export_import.recorder import Recorder
from clew.adapters.progress import ProgressCallback
from clew.adapters.simulation.jobs import RecordedJob
from clew.adapters.simulation.masters import SimulatedMaster
from clew.adapters.simulation.metrics import MetricsCollector
from clew.adapters.traces.trace import Findings
from clew.core.access.caller import CLEW, Caller
from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.commands import KillApplication, SubmitApplication
from clew.core.applications.decisions import container_ended, container_started
from clew.core.applications.events import ApplicationAccepted, ApplicationSubmitted
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.state import Application
from clew.core.containers.events import ContainerGranted, ContainerLaunched, ContainerStopOrdered
from clew.core.containers.lifecycle import GRANTED, LAUNCHING
from clew.core.containers.state import Container
from clew.core.errors import ClewError, QueueNotFoundError
from clew.core.events.base import Event
from clew.core.queues.config import DEFAULT_QUEUE
from clew.core.resources import ZERO
from clew.core.scheduling.candidate import Candidate
from clew.core.state.cluster import Cluster
from clew.core.values.units import DAY, FOREVER

STALL_TIMEOUT = DAY
"""How long the scheduler may make no progress, when nothing is due to end or be submitted, before jobs are killed."""


class _SubmitRecordedJob(SubmitApplication, frozen=True):
    """The queue judges the time limit that the job asked for. The job then has its recorded overrun as well."""

    overrun_ms: int = 0

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        for event in super().decide(cluster, caller, now):
            if isinstance(event, ApplicationSubmitted) and self.spec.time_limit_ms:
                yield replace(event, spec=replace(self.spec, time_limit_ms=self.spec.time_limit_ms + self.overrun_ms))
            elif isinstance(event, ApplicationAccepted) and event.default_time_limit_ms:
                yield replace(event, default_time_limit_ms=event.default_time_limit_ms + self.overrun_ms)
            else:
                yield event


class SimulationDriver:
    def __init__(self, recorder: Recorder, skipped: Findings) -> None:
        self.collector = MetricsCollector(recorder.cluster)
        self.unfinished = Findings()
        self.now = recorder.cluster.time
        self._recorder, self._engine, self._cluster = recorder, recorder.engine, recorder.cluster
        self._skipped = skipped
        self._jobs: dict[str, RecordedJob] = {}
        self._masters: dict[str, SimulatedMaster] = {}
        self._timers: list[tuple[int, int, Callable[[], None]]] = []
        self._timer_sequence = count()

    def call_at(self, time: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time, next(self._timer_sequence), action))

    def run(self, jobs: list[RecordedJob], progress: ProgressCallback) -> None:
        unsubmitted, timers, engine = deque(jobs), self._timers, self._engine
        last_action = self.now
        while unsubmitted or self._cluster.applications:
            next_action = min(
                unsubmitted[0].submit_time if unsubmitted else FOREVER, timers[0][0] if timers else FOREVER
            )
            if next_action == FOREVER and engine.due > last_action + STALL_TIMEOUT:
                self._break_stall()
            else:
                self.now = max(self.now, min(next_action, engine.due))
                self.collector.advance_to(self.now)
            while timers and timers[0][0] <= self.now:
                heapq.heappop(timers)[2]()
                last_action = self.now
            while unsubmitted and unsubmitted[0].submit_time <= self.now:
                self._submit(unsubmitted.popleft())
                last_action = self.now
                progress("Simulating", len(jobs) - len(unsubmitted), len(jobs))
            engine.advance(self.now)
            self._react()
            self._collect_finished()

    def _submit(self, job: RecordedJob) -> None:
        """Submit to the recorded queue if that leaf exists here, and otherwise let the placement rules choose."""
        keeps_queue = job.queue != DEFAULT_QUEUE and self._cluster.queues.is_parent.get(job.queue) is False
        # Submit as an administrator. The log does not record users' groups, so ACLs cannot be checked.
        caller = Caller(job.user, admin=True)
        spec = self._with_live_dependencies(replace(job.spec, queue=job.queue) if keeps_queue else job.spec)
        submission = _SubmitRecordedJob(job.id, spec, overrun_ms=job.overrun_ms)
        try:
            try:
                self._engine.execute(submission, caller, self.now)
            except QueueNotFoundError:
                self._engine.execute(replace(submission, spec=replace(spec, queue=None)), caller, self.now)
        except ClewError as refusal:
            self._skipped.add(f"it was refused: {refusal}".removesuffix("."), job.id)
            return
        self._jobs[job.id] = job
        app = self._cluster.applications[job.id]
        if job.spec.kind is Kind.UNMANAGED:
            self._start_master(job, None)
        elif any(self._exceeds_queue_limits(ask) for ask in app.asks.values()):
            # It can never run. If left waiting, it would count as unmet demand for the whole simulation.
            self._kill(app)

    def _with_live_dependencies(self, spec: ApplicationSpec) -> ApplicationSpec:
        """Leave out those that have ended, and those that are not simulated."""
        if not spec.has_dependencies:
            return spec
        return replace(spec, after_any=tuple(other for other in spec.after_any if other in self._cluster.applications))

    def _exceeds_queue_limits(self, ask: Ask) -> bool:
        """Whether the ask could never be granted. The nodes are fixed, so limits given as percentages are fixed too."""
        return any(ask.need.would_exceed(ZERO, each.limit) for each in Candidate(self._cluster, ask, self.now).quotas)

    def _react(self) -> None:
        """Act as nodes and masters, with no delay: launch what is granted, start what is launched, end what stops."""
        recent_events, containers = self._recorder.recent_events, self._cluster.containers
        while recent_events:
            kinds = (ContainerGranted, ContainerLaunched, ContainerStopOrdered)
            container_ids = dict.fromkeys(event.container_id for event in recent_events if isinstance(event, kinds))
            recent_events.clear()
            changed = [containers[each] for each in container_ids if each in containers]
            self._end([each for each in changed if each.stop])
            self._start([each for each in changed if each.phase is LAUNCHING])
            for worker in changed:
                if worker.phase is GRANTED and worker.purpose is Purpose.WORKER:
                    self._masters[worker.application_id].launch(worker)

    def _start(self, launched: list[Container]) -> None:
        self._record(container_started(self._cluster, each, None, self.now) for each in launched)
        ending: dict[int, list[Container]] = {}
        for container in launched:
            job = self._jobs[container.application_id]
            if container.task is not None:
                ending.setdefault(job.durations[container.task], []).append(container)
            elif container.purpose is Purpose.WORKER:
                ending.setdefault(self._masters[job.id].duration(container), []).append(container)
            else:
                self._start_master(job, container)
        for duration, containers in ending.items():
            self.call_at(self.now + duration, partial(self._end, containers))

    def _start_master(self, job: RecordedJob, container: Container | None) -> None:
        exit_master = partial(self._end, [container] if container else [])
        self._masters[job.id] = SimulatedMaster(job, self._engine, self, exit_master)

    def _end(self, containers: list[Container]) -> None:
        live = self._cluster.containers
        workers = [each for each in containers if each.purpose is Purpose.WORKER and each.id in live]
        self._record(container_ended(self._cluster, each, 0, "", self.now) for each in containers if each.id in live)
        for worker in workers:
            self._masters[worker.application_id].on_worker_finished(worker)

    def _record(self, decisions: Iterable[Iterator[Event]]) -> None:
        self._engine.record((event for events in decisions for event in events), self.now)

    def _break_stall(self) -> None:
        """Kill the youngest application that holds containers, since masters may be blocking each other.

        If none holds any, no waiting application can ever run, so kill them all. Their dependents then get a turn.
        """
        live = [app for app in self._cluster.applications.values() if app.live and not app.awaits_dependencies]
        for app in [app for app in live if app.containers][-1:] or live:
            self._kill(app)

    def _kill(self, app: Application) -> None:
        self._engine.execute(KillApplication(app.id, "it could never have been scheduled."), CLEW, self.now)

    def _collect_finished(self) -> None:
        for app, _ in self.collector.add_finished(self._recorder.take_finished()):
            del self._jobs[app.id]
            self._masters.pop(app.id, None)
            if app.state is not ApplicationState.FINISHED:
                self.unfinished.add(app.diagnostics.removeprefix("Killed by clew: ").removesuffix("."), app.id)
