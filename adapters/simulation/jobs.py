"""The work that an application did, apart from when and where it was given room."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from clew.core.applications.asks import Demand, Purpose
from clew.core.applications.spec import ApplicationSpec, Kind
from clew.core.applications.state import Application
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.resources import Resource

Asked = tuple[int, Demand]
"""When a worker was asked for, and how."""


class Worker(NamedTuple):
    offset: int
    """How long after its master started it was asked for."""
    demand: Demand
    duration: int


class Job(Struct, gc=False):
    id: str
    user: str
    queue: str
    submit_time: int
    spec: ApplicationSpec
    sizes: list[Resource]
    """Of each task, or of the master. An unmanaged one has none."""
    durations: list[int]
    """Of each task. For a master, how long it goes on after its last worker."""
    workers: list[Worker]


def job_of(app: Application, containers: list[Container], asked: Mapping[str, Asked], now: int) -> Job | None:
    """None if it never ran. What was run again counts once: each task's last run, and a master's last attempt."""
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
        workers = [_worker(each, start, asked.get(each.id), now) for each in kept]
        durations = [max((end or now) - max((each.finish_time or now for each in kept), default=start), 0)]
    if not runs and not (app.spec.kind is Kind.UNMANAGED and workers):
        return None
    return Job(app.id, app.user, app.queue, app.start_time, app.spec, list(map(_size, runs)), durations, workers)


def _worker(container: Container, master_start: int, asked: Asked | None, now: int) -> Worker:
    time, demand = asked or (container.start_time, Demand())
    # The hosts that it preferred may not be among the simulated nodes.
    demand = Demand(resource=_size(container), priority=demand.priority, labels=demand.labels)
    return Worker(max(time - master_start, 0), demand, (container.finish_time or now) - container.start_time)


def _size(container: Container) -> Resource:
    """As it was granted."""
    return container.charges[0].resource if container.charges else container.resource
