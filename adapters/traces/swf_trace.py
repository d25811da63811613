"""A workload's jobs as events. A job is an application, with one container on each node that gave it cores."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from clew.adapters.export_import.input_file import InputFile
from clew.adapters.traces.swf_file import CANCELLED, COMPLETED, FAILED, Job, read_swf
from clew.adapters.traces.trace import Findings, Step, Trace, queue_tree
from clew.core import ids
from clew.core.access.caller import CLEW
from clew.core.applications.asks import TASKS_KEY, Demand, Purpose
from clew.core.applications.events import (
    ApplicationAccepted,
    ApplicationFinished,
    ApplicationStarted,
    ApplicationSubmitted,
    AskPlaced,
    AttemptFinished,
    AttemptStarted,
)
from clew.core.applications.lifecycle import ApplicationState, AttemptState, FinalStatus
from clew.core.applications.spec import ApplicationSpec
from clew.core.containers.events import ContainerFinished, ContainerGranted, ContainerLaunched, ContainerStarted
from clew.core.containers.exits import ExitStatus
from clew.core.events.base import Event
from clew.core.nodes.events import NodeRegistered
from clew.core.nodes.protocol import NodeDescription
from clew.core.queues.config import DEFAULT_QUEUE
from clew.core.queues.config_decisions import configuration_events
from clew.core.resources import ZERO, Resource
from clew.core.state.cluster import Cluster
from clew.core.values.units import SECOND, format_time

APPLICATION_TYPE = "SWF"
MACHINE = "machine"
"""The one node of a file that names none."""
UNDATED_START = 946_684_800 * SECOND
_EARLIEST_UNIX_TIME = 10**8 * SECOND

# The order of what happens in one instant. A job runs over [start, end), so room is freed before it is taken.
_END, _SUBMIT, _START, _END_AT_ONCE = range(4)
_OUTCOMES = {
    COMPLETED: (ApplicationState.FINISHED, FinalStatus.SUCCEEDED, ExitStatus.SUCCESS),
    FAILED: (ApplicationState.FAILED, FinalStatus.FAILED, ExitStatus.INVALID),
    CANCELLED: (ApplicationState.KILLED, FinalStatus.KILLED, ExitStatus.KILLED_BY_RESOURCEMANAGER),
}
_UNKNOWN_OUTCOME = ApplicationState.FINISHED, FinalStatus.UNDEFINED, ExitStatus.INVALID


def swf_trace(source: InputFile) -> Trace:
    jobs, header, skipped = read_swf(source)
    jobs = list(_distinct(jobs, skipped, oddities := Findings()))
    for job in jobs:
        _note_oddities(job, oddities)
    notes: list[str] = []
    first = min(job.submit for job in jobs)
    base = round(header.numbers.get("unixstarttime", 0) * SECOND)
    if base + first < _EARLIEST_UNIX_TIME:
        base = UNDATED_START
        notes.append(f"The file gives no UnixStartTime, so its times count from {format_time(base)}.")
    moments = sorted(moment for index, job in enumerate(jobs) for moment in _moments(job, index))
    nodes = _nodes(jobs, moments, int(header.numbers.get("maxprocs") or header.numbers.get("maxnodes") or 0), notes)
    steps = _steps(jobs, moments, nodes, base)
    return Trace(source.digest(), steps, len(moments) + 1, skipped, oddities, notes, header.warnings)


def _distinct(jobs: list[Job], skipped: Findings, oddities: Findings) -> Iterator[Job]:
    by_number: dict[int, Job] = {}
    last = max(job.number for job in jobs)
    for job in jobs:
        earlier = by_number.setdefault(job.number, job)
        if earlier is job:
            yield job
        elif replace(job, line=earlier.line) == earlier:
            skipped.add("it repeats an earlier line", job.place)
        else:
            oddities.add("it has the number of an earlier job, and is given a new one", job.place)
            last += 1
            yield replace(job, number=last)


def _note_oddities(job: Job, oddities: Findings) -> None:
    if job.wait is None:
        oddities.add("its wait is unknown, and is taken as 0", job.place)
    if not job.run:
        oddities.add("it ran for no time", job.place)
    if job.limit and job.run > job.limit:
        oddities.add("it outran its time limit", job.place)
    if job.nodes is not None and sum(job.nodes.values()) != job.cores:
        oddities.add("its list of nodes does not add up to its processors, and is left out", job.place)
        job.nodes = None


def _moments(job: Job, index: int) -> list[tuple[int, int, int]]:
    end = _END if job.run else _END_AT_ONCE
    return [(job.submit, _SUBMIT, index), (job.start, _START, index), (job.start + job.run, end, index)]


def _shares(job: Job) -> list[tuple[str, Resource]]:
    """What the job has on each node. Memory follows the cores."""
    shares, cores, memory_mb = [], job.cores, job.memory_mb
    for node, count in (job.nodes or {MACHINE: cores}).items():
        part = memory_mb * count // cores
        shares.append((node, Resource(part, count)))
        cores, memory_mb = cores - count, memory_mb - part
    return shares


def _nodes(jobs: list[Job], moments: list[tuple[int, int, int]], size: int, notes: list[str]) -> dict[str, Resource]:
    """The format has no field for a node's size, so the most that was ever in use stands in for what is not stated."""
    used: dict[str, Resource] = {}
    peaks: dict[str, Resource] = {}
    for _, what, index in moments:
        if what != _SUBMIT and jobs[index].run:
            for node, share in _shares(jobs[index]):
                used[node] = used.get(node, ZERO) + (share if what == _START else share * -1)
                peaks[node] = peaks.get(node, ZERO).max(used[node])
    widest = Counter[str]()
    for job in jobs:
        if not job.run:
            widest |= {node: share.vcores for node, share in _shares(job)}
    for node, cores in widest.items():
        peaks[node] = peaks.get(node, ZERO).max(Resource(0, cores))
    if size and set(peaks) == {MACHINE}:
        if (most := peaks[MACHINE].vcores) > size:
            notes.append(f"Up to {most:,} cores were in use at once, on a machine of {size:,}. That is kept.")
        return {MACHINE: Resource(peaks[MACHINE].memory_mb, size)}
    notes.append("The file does not say how large its nodes were, so each is as large as the most that it ever ran.")
    return peaks


def _steps(
    jobs: list[Job], moments: list[tuple[int, int, int]], nodes: dict[str, Resource], base: int
) -> Iterator[Step]:
    config, leaves = queue_tree(job.queue for job in jobs)
    began = base + moments[0][0]
    opening = configuration_events(config)
    for name, capacity in sorted(nodes.items()):
        opening.append(NodeRegistered(name, NodeDescription(name=name, instance="", host=name, capacity=capacity)))
    yield Step(began, CLEW.actor, lambda cluster: opening)
    for time, what, index in moments:
        job = jobs[index]
        app_id = ids.ApplicationId.text(began, job.number)
        if what == _SUBMIT:
            yield Step(base + time, job.user, partial(_submit, job, app_id, leaves[job.queue]))
        else:
            yield Step(base + time, CLEW.actor, partial(_start if what == _START else _end, job, app_id))


def _submit(job: Job, app_id: str, queue: str, cluster: Cluster) -> Iterator[Event]:
    sizes = [share for _, share in _shares(job)]
    spec = ApplicationSpec(
        name=f"job {job.number}",
        application_type=APPLICATION_TYPE,
        queue=None if queue == DEFAULT_QUEUE else queue,
        resource=sizes[0],
        tasks=len(sizes),
        gang=len(sizes) > 1,
        time_limit_ms=job.limit,
    )
    yield ApplicationSubmitted(app_id, job.user, spec)
    yield ApplicationAccepted(app_id, queue, priority=0, max_attempts=1)
    yield AttemptStarted(app_id, ids.attempt_id(app_id, 1))
    for size, count in Counter(sizes).items():
        yield AskPlaced(app_id, _key(size, sizes[0]), Purpose.TASK, Demand(resource=size, gang=spec.gang), count)


def _key(size: Resource, first: Resource) -> str:
    """An ask is for containers of one size, and a job's shares of its nodes may differ."""
    return TASKS_KEY if size == first else f"{TASKS_KEY} of {size.vcores}, {size.memory_mb}"


def _start(job: Job, app_id: str, cluster: Cluster) -> Iterator[Event]:
    shares = _shares(job)
    for task, (node, size) in enumerate(shares):
        container_id = ids.container_id(app_id, 1, task + 1)
        yield ContainerGranted(container_id, app_id, _key(size, shares[0][1]), node, size, task)
        yield ContainerLaunched(container_id)
        yield ContainerStarted(container_id)
    yield ApplicationStarted(app_id)


def _end(job: Job, app_id: str, cluster: Cluster) -> Iterator[Event]:
    state, final_status, exit_status = _OUTCOMES.get(job.status, _UNKNOWN_OUTCOME)
    app = cluster.applications[app_id]
    for container_id in list(app.containers):
        yield ContainerFinished(container_id, int(exit_status))
    yield AttemptFinished(app_id, app.attempt.id, AttemptState(state))
    yield ApplicationFinished(app_id, state, final_status)
