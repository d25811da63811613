"""Converts SWF jobs into events. Each job becomes an application, with one container on each node that it ran on."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from clew.adapters.export_import.input_file import InputFile
from clew.adapters.traces.swf_file import CANCELLED, COMPLETED, FAILED, SwfJob, read_swf
from clew.adapters.traces.trace import Findings, Trace, TraceStep, queue_tree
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
"""The name of the single node that stands for the whole machine, if the file does not name nodes."""
UNDATED_START = 946_684_800 * SECOND
_EARLIEST_UNIX_TIME = 10**8 * SECOND

# The order of transitions at the same time. A job runs over [start, end), so ends come before starts. A job with no run
# time is the exception: it must end after its own start.
_END, _SUBMIT, _START, _ZERO_LENGTH_END = range(4)
_OUTCOMES = {
    COMPLETED: (ApplicationState.FINISHED, FinalStatus.SUCCEEDED, ExitStatus.SUCCESS),
    FAILED: (ApplicationState.FAILED, FinalStatus.FAILED, ExitStatus.INVALID),
    CANCELLED: (ApplicationState.KILLED, FinalStatus.KILLED, ExitStatus.KILLED_BY_RESOURCEMANAGER),
}
_UNKNOWN_OUTCOME = ApplicationState.FINISHED, FinalStatus.UNDEFINED, ExitStatus.INVALID


def swf_trace(source: InputFile) -> Trace:
    jobs, header, skipped = read_swf(source)
    jobs = list(_deduplicate(jobs, skipped, oddities := Findings()))
    for job in jobs:
        _note_oddities(job, oddities)
    notes: list[str] = []
    first = min(job.submit for job in jobs)
    base = round(header.numbers.get("unixstarttime", 0) * SECOND)
    if base + first < _EARLIEST_UNIX_TIME:
        base = UNDATED_START
        notes.append(f"The file gives no UnixStartTime, so its times count from {format_time(base)}.")
    transitions = sorted(transition for index, job in enumerate(jobs) for transition in _transitions(job, index))
    nodes = _nodes(jobs, transitions, int(header.numbers.get("maxprocs") or header.numbers.get("maxnodes") or 0), notes)
    steps = _steps(jobs, transitions, nodes, base)
    return Trace(source.digest(), steps, len(transitions) + 1, skipped, oddities, notes, header.warnings)


def _deduplicate(jobs: list[SwfJob], skipped: Findings, oddities: Findings) -> Iterator[SwfJob]:
    by_number: dict[int, SwfJob] = {}
    last = max(job.number for job in jobs)
    for job in jobs:
        earlier = by_number.setdefault(job.number, job)
        if earlier is job:
            yield job
        elif replace(job, line=earlier.line) == earlier:
            skipped.add("it repeats an earlier line", job.location)
        else:
            oddities.add("it has the number of an earlier job, and is given a new one", job.location)
            last += 1
            yield replace(job, number=last)


def _note_oddities(job: SwfJob, oddities: Findings) -> None:
    if job.wait is None:
        oddities.add("its wait is unknown, and is taken as 0", job.location)
    if not job.run:
        oddities.add("it ran for no time", job.location)
    if job.limit and job.run > job.limit:
        oddities.add("it outran its time limit", job.location)
    if job.nodes is not None and sum(job.nodes.values()) != job.cores:
        oddities.add("its list of nodes does not add up to its processors, and is left out", job.location)
        job.nodes = None


def _transitions(job: SwfJob, index: int) -> list[tuple[int, int, int]]:
    """The job's submission, start and end, each as (time, kind of transition, index of the job)."""
    end = _END if job.run else _ZERO_LENGTH_END
    return [(job.submit, _SUBMIT, index), (job.start, _START, index), (job.start + job.run, end, index)]


def _allocations(job: SwfJob) -> list[tuple[str, Resource]]:
    """The job's resources on each node. Its memory is divided in proportion to its cores."""
    allocations, cores, memory_mb = [], job.cores, job.memory_mb
    for node, count in (job.nodes or {MACHINE: cores}).items():
        part = memory_mb * count // cores
        allocations.append((node, Resource(part, count)))
        cores, memory_mb = cores - count, memory_mb - part
    return allocations


def _nodes(
    jobs: list[SwfJob], transitions: list[tuple[int, int, int]], size: int, notes: list[str]
) -> dict[str, Resource]:
    """Return each node's capacity. SWF does not record it, so peak usage stands in for whatever is not stated."""
    used: dict[str, Resource] = {}
    peaks: dict[str, Resource] = {}
    for _, kind, index in transitions:
        if kind != _SUBMIT and jobs[index].run:
            for node, allocation in _allocations(jobs[index]):
                used[node] = used.get(node, ZERO) + (allocation if kind == _START else allocation * -1)
                peaks[node] = peaks.get(node, ZERO).max(used[node])
    zero_length_cores = Counter[str]()
    for job in jobs:
        if not job.run:
            zero_length_cores |= {node: allocation.vcores for node, allocation in _allocations(job)}
    for node, cores in zero_length_cores.items():
        peaks[node] = peaks.get(node, ZERO).max(Resource(0, cores))
    if size and set(peaks) == {MACHINE}:
        if (peak := peaks[MACHINE].vcores) > size:
            notes.append(f"Up to {peak:,} cores were in use at once, on a machine of {size:,}. That is kept.")
        return {MACHINE: Resource(peaks[MACHINE].memory_mb, size)}
    notes.append("The file does not say how large its nodes were, so each is as large as the most that it ever ran.")
    return peaks


def _steps(
    jobs: list[SwfJob], transitions: list[tuple[int, int, int]], nodes: dict[str, Resource], base: int
) -> Iterator[TraceStep]:
    config, leaves = queue_tree(job.queue for job in jobs)
    began = base + transitions[0][0]
    initial_events = configuration_events(config)
    for name, capacity in sorted(nodes.items()):
        initial_events.append(
            NodeRegistered(name, NodeDescription(name=name, instance="", host=name, capacity=capacity))
        )
    yield TraceStep(began, CLEW.actor, lambda cluster: initial_events)
    for time, kind, index in transitions:
        job = jobs[index]
        app_id = ids.ApplicationId.text(began, job.number)
        if kind == _SUBMIT:
            yield TraceStep(base + time, job.user, partial(_submit, job, app_id, leaves[job.queue]))
        else:
            yield TraceStep(base + time, CLEW.actor, partial(_start if kind == _START else _end, job, app_id))


def _submit(job: SwfJob, app_id: str, queue: str, cluster: Cluster) -> Iterator[Event]:
    sizes = [allocation for _, allocation in _allocations(job)]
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
    """An ask is for containers of one size, so a job with unequal allocations needs several asks."""
    return TASKS_KEY if size == first else f"{TASKS_KEY} of {size.vcores}, {size.memory_mb}"


def _start(job: SwfJob, app_id: str, cluster: Cluster) -> Iterator[Event]:
    allocations = _allocations(job)
    for task, (node, size) in enumerate(allocations):
        container_id = ids.container_id(app_id, 1, task + 1)
        yield ContainerGranted(container_id, app_id, _key(size, allocations[0][1]), node, size, task)
        yield ContainerLaunched(container_id)
        yield ContainerStarted(container_id)
    yield ApplicationStarted(app_id)


def _end(job: SwfJob, app_id: str, cluster: Cluster) -> Iterator[Event]:
    state, final_status, exit_status = _OUTCOMES.get(job.status, _UNKNOWN_OUTCOME)
    app = cluster.applications[app_id]
    for container_id in list(app.containers):
        yield ContainerFinished(container_id, int(exit_status))
    yield AttemptFinished(app_id, app.attempt.id, AttemptState(state))
    yield ApplicationFinished(app_id, state, final_status)
