"""Plays the users, the nodes and the masters to a real engine, on a clock that jumps to whatever is next."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count

from msgspec.structs import replace

from clew.adapters.export_import.progress import ProgressCallback
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.simulation.jobs import Job
from clew.adapters.simulation.masters import PlayedMaster
from clew.adapters.simulation.metrics import Gauge
from clew.adapters.traces.trace import Findings
from clew.core.access.caller import CLEW, Caller
from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.commands import KillApplication, SubmitApplication
from clew.core.applications.decisions import container_ended, container_started
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.containers.events import ContainerGranted, ContainerLaunched, ContainerStopOrdered
from clew.core.containers.lifecycle import GRANTED, LAUNCHING
from clew.core.containers.state import Container
from clew.core.errors import ClewError, QueueNotFoundError
from clew.core.events.base import Event
from clew.core.queues.config import DEFAULT_QUEUE
from clew.core.resources import ZERO
from clew.core.scheduling.candidate import Candidate
from clew.core.values.units import DAY, FOREVER

STALL = DAY
"""When nothing runs and nothing is left to submit, how long the scheduler is given to find a way."""


class Stage:
    def __init__(self, recorder: Recorder, skipped: Findings) -> None:
        self.gauge = Gauge(recorder.cluster)
        self.unfinished = Findings()
        self.now = recorder.cluster.time
        self._recorder, self._engine, self._cluster = recorder, recorder.engine, recorder.cluster
        self._skipped = skipped
        self._jobs: dict[str, Job] = {}
        self._masters: dict[str, PlayedMaster] = {}
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._turns = count()

    def at(self, time: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (time, next(self._turns), action))

    def run(self, jobs: list[Job], progress: ProgressCallback) -> None:
        coming, agenda, engine = deque(jobs), self._agenda, self._engine
        acted = self.now
        while coming or self._cluster.applications:
            planned = min(coming[0].submit_time if coming else FOREVER, agenda[0][0] if agenda else FOREVER)
            if planned == FOREVER and engine.due > acted + STALL:
                self._give_up()
            else:
                self.now = max(self.now, min(planned, engine.due))
                self.gauge.reach(self.now)
            while agenda and agenda[0][0] <= self.now:
                heapq.heappop(agenda)[2]()
                acted = self.now
            while coming and coming[0].submit_time <= self.now:
                self._submit(coming.popleft())
                acted = self.now
                progress("Simulating", len(jobs) - len(coming), len(jobs))
            engine.advance(self.now)
            self._react()
            self._retire()

    def _submit(self, job: Job) -> None:
        """It goes to its recorded queue if there is one of that name, and otherwise where the rules put it."""
        stays = job.queue != DEFAULT_QUEUE and self._cluster.queues.is_parent.get(job.queue) is False
        # The log does not say which groups a user was in, so ACLs cannot be judged.
        caller = Caller(job.user, admin=True)
        try:
            try:
                spec = replace(job.spec, queue=job.queue) if stays else job.spec
                self._engine.execute(SubmitApplication(job.id, spec), caller, self.now)
            except QueueNotFoundError:
                self._engine.execute(SubmitApplication(job.id, replace(job.spec, queue=None)), caller, self.now)
        except ClewError as refusal:
            self._skipped.add(f"it was refused: {refusal}".removesuffix("."), job.id)
            return
        self._jobs[job.id] = job
        app = self._cluster.applications[job.id]
        if job.spec.kind is Kind.UNMANAGED:
            self._start_master(job, None)
        elif any(self._is_beyond_its_queue(ask) for ask in app.asks.values()):
            # Left to wait, it would count as demand that goes unmet for ever.
            self._kill(app)

    def _is_beyond_its_queue(self, ask: Ask) -> bool:
        """The nodes never change, and so neither do maxima that are given as percentages."""
        return any(ask.need.would_exceed(ZERO, each.most) for each in Candidate(self._cluster, ask, self.now).ceilings)

    def _react(self) -> None:
        """Nodes and masters answer at once: a launched container starts, and one that is told to stop does."""
        news, containers = self._recorder.news, self._cluster.containers
        while news:
            kinds = (ContainerGranted, ContainerLaunched, ContainerStopOrdered)
            named = dict.fromkeys(event.container_id for event in news if isinstance(event, kinds))
            news.clear()
            changed = [containers[each] for each in named if each in containers]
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
            self.at(self.now + duration, partial(self._end, containers))

    def _start_master(self, job: Job, container: Container | None) -> None:
        leave = partial(self._end, [container] if container else [])
        self._masters[job.id] = PlayedMaster(job, self._engine, self, leave)

    def _end(self, containers: list[Container]) -> None:
        live = self._cluster.containers
        workers = [each for each in containers if each.purpose is Purpose.WORKER and each.id in live]
        self._record(container_ended(self._cluster, each, 0, "", self.now) for each in containers if each.id in live)
        for worker in workers:
            self._masters[worker.application_id].note_end(worker)

    def _record(self, decisions: Iterable[Iterator[Event]]) -> None:
        self._engine.record((event for events in decisions for event in events), self.now)

    def _give_up(self) -> None:
        """Masters may be in one another's way, so those that hold room go one at a time, the youngest first."""
        live = [app for app in self._cluster.applications.values() if app.live]
        for app in [app for app in live if app.containers][-1:] or live:
            self._kill(app)

    def _kill(self, app: Application) -> None:
        self._engine.execute(KillApplication(app.id, "it would never have been given room."), CLEW, self.now)

    def _retire(self) -> None:
        for app, _ in self.gauge.take(self._recorder.take_finished()):
            del self._jobs[app.id]
            self._masters.pop(app.id, None)
            if app.state is not ApplicationState.FINISHED:
                self.unfinished.add(app.diagnostics.removeprefix("Killed by clew: ").removesuffix("."), app.id)
