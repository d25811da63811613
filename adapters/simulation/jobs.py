"""Extracts the work that an application did, leaving out when and where it was scheduled."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from clew.core.applications.asks import Demand, Purpose
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.state import Application
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.resources import Resource

WorkerRequest = tuple[int, Demand]
"""The time at which a worker was requested, and its demand."""


class RecordedWorker(NamedTuple):
    offset: int
    """Milliseconds from the master's start until it requested this worker."""
    demand: Demand
    duration: int


class RecordedJob(Struct, gc=False):
    id: str
    user: str
    queue: str
    submit_time: int
    spec: ApplicationSpec
    sizes: list[Resource]
    """The size of each task, or of the master. Empty for an unmanaged master."""
    durations: list[int]
    """The run time of each task. For a master, how long it ran after its last worker ended."""
    workers: list[RecordedWorker]


def job_of(
    app: Application, containers: list[Container], requests: Mapping[str, WorkerRequest], now: int
) -> RecordedJob | None:
    """Return None if the application never ran. Retries are left out: only a task's or master's last run counts."""
    containers = sorted(containers, key=lambda each: each.position)
    if app.spec.kind is Kind.TASKS:
        runs = list({each.task: each for each in containers}.values())
        durations, workers = [(each.finish_time or now) - each.start_time for each in runs], []
    else:
        runs = [each for each in containers if each.purpose is Purpose.MASTER][-1:]
        start, end = (runs[0].start_time, runs[0].finish_time) if runs else (app.start_time, app.finish_time)
        kept = [
            each
            for each in containers
            if each.purpose is Purpose.WORKER and each.start_time >= start and each.exit_status != ExitStatus.PREEMPTED
        ]
        workers = [_worker(each, start, requests.get(each.id), now) for each in kept]
        durations = [max((end or now) - max((each.finish_time or now for each in kept), default=start), 0)]
    if not runs and not (app.spec.kind is Kind.UNMANAGED and workers):
        return None
    return RecordedJob(
        app.id, app.user, app.queue, app.start_time, app.spec, list(map(_size, runs)), durations, workers
    )


def _worker(container: Container, master_start: int, request: WorkerRequest | None, now: int) -> RecordedWorker:
    time, demand = request or (container.start_time, Demand())
    # Drop the locality preferences, since those hosts may not be among the simulated nodes.
    demand = Demand(resource=_size(container), priority=demand.priority, labels=demand.labels)
    return RecordedWorker(max(time - master_start, 0), demand, (container.finish_time or now) - container.start_time)


def _size(container: Container) -> Resource:
    """The container's size when it was granted, before any resize."""
    return container.charges[0].resource if container.charges else container.resource
