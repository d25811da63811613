"""Extracts the work that an application did, leaving out when and where it was scheduled."""

from collections.abc import Callable, Mapping
from functools import partial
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
    """How long the master had run, in milliseconds, when it requested this worker."""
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
    overrun_ms: int = 0
    """How far its longest duration passed its time limit, as a grace or retries allow."""


def job_of(
    app: Application, containers: list[Container], requests: Mapping[str, WorkerRequest], now: int
) -> RecordedJob | None:
    """Return None if the application never ran. Retries are work too, unless preemption caused them."""
    containers = _without_preempted(app, sorted(containers, key=lambda each: each.position))
    if app.spec.kind is Kind.TASKS:
        tasks: dict[int | None, list[Container]] = {}
        for each in containers:
            tasks.setdefault(each.task, []).append(each)
        sizes, workers = [_size(runs[-1]) for runs in tasks.values()], []
        durations = [sum(_duration(each, now) for each in runs) for runs in tasks.values()]
    else:
        masters = [each for each in containers if each.purpose is Purpose.MASTER]
        spans = [(each.start_time, each.finish_time or now) for each in masters]
        elapsed = partial(_elapsed, spans or [(app.start_time, app.finish_time or now)])
        kept = [each for each in containers if each.purpose is Purpose.WORKER]
        sizes = [_size(each) for each in masters[-1:]]
        workers = [_worker(each, elapsed, requests.get(each.id), now) for each in kept]
        durations = [elapsed(now) - elapsed(max((each.finish_time or now for each in kept), default=0))]
    if not sizes and not (app.spec.kind is Kind.UNMANAGED and workers):
        return None
    overrun_ms = max(max(durations) - app.time_limit_ms, 0) if app.time_limit_ms else 0
    return RecordedJob(app.id, app.user, app.queue, app.start_time, app.spec, sizes, durations, workers, overrun_ms)


def _without_preempted(app: Application, containers: list[Container]) -> list[Container]:
    """Leave out the runs that preemption wasted, since the simulated scheduler decides afresh what to preempt.

    The last run of a task or a master always stays: nothing better says how long it takes.
    """
    wasted = {each.id for each in containers if each.exit_status == ExitStatus.PREEMPTED}
    if not wasted:
        return containers
    # An attempt ends with its master, or with any member of its gang.
    ended = {
        each.attempt_id
        for each in containers
        if each.id in wasted and (app.spec.gang or each.purpose is Purpose.MASTER)
    }
    ended.discard(containers[-1].attempt_id)
    for each in containers:
        if each.attempt_id in ended and not (each.purpose is Purpose.WORKER and app.spec.keep_containers):
            wasted.add(each.id)
    wasted -= set({each.task: each.id for each in containers if each.purpose is not Purpose.WORKER}.values())
    return [each for each in containers if each.id not in wasted]


def _elapsed(spans: list[tuple[int, int]], time: int) -> int:
    """How long the masters of all attempts had run by this time."""
    return sum(max(min(time, end) - start, 0) for start, end in spans)


def _worker(
    container: Container, elapsed: Callable[[int], int], request: WorkerRequest | None, now: int
) -> RecordedWorker:
    time, demand = request or (container.start_time, Demand())
    # Drop the locality preferences, since those hosts may not be among the simulated nodes.
    demand = Demand(resource=_size(container), priority=demand.priority, labels=demand.labels)
    return RecordedWorker(elapsed(time), demand, _duration(container, now))


def _duration(container: Container, now: int) -> int:
    return (container.finish_time or now) - container.start_time


def _size(container: Container) -> Resource:
    """The container's size when it was granted, before any resize."""
    return container.charges[0].resource if container.charges else container.resource
