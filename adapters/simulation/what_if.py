"""Runs one simulation, and returns its metrics. It can also write the simulated log."""

from contextlib import nullcontext
from copy import deepcopy

from msgspec.structs import asdict

from clew.adapters.export_import.new_log import new_log
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.progress import ProgressCallback, no_progress
from clew.adapters.serialization import to_json
from clew.adapters.simulation.driver import SimulationDriver
from clew.adapters.simulation.job_sizing import JobFitter
from clew.adapters.simulation.metrics import RunMetrics
from clew.adapters.simulation.workload import RecordedWorkload
from clew.adapters.traces.trace import Finding
from clew.core.errors import InvalidRequestError
from clew.core.nodes.events import NodeRegistered
from clew.core.nodes.protocol import NodeDescription
from clew.core.queues.config import SharingConfig
from clew.core.queues.config_decisions import configuration_events
from clew.core.resources import Resource
from clew.core.state.leadership import Origin


class SimulationResult(RunMetrics, frozen=True, kw_only=True):
    skipped: int
    skipped_records: list[Finding]
    unfinished: list[Finding]
    """Jobs that were submitted, and killed before their work was done."""
    nodes: int
    capacity: Resource
    counts_memory: bool
    events: int
    recorded: RunMetrics


def what_if(
    recorded: RecordedWorkload,
    *,
    nodes: list[NodeDescription] | None = None,
    config: SharingConfig | None = None,
    url: str | None = None,
    progress: ProgressCallback = no_progress,
) -> SimulationResult:
    """`nodes` and `config` default to the recorded ones. If `url` is given, the simulated events become a log there."""
    if not recorded.jobs:
        raise InvalidRequestError("No job that was submitted in that period ever ran. Choose another period.")
    if not (nodes or recorded.nodes):
        raise InvalidRequestError("That period has no nodes on record. Describe some, as in --nodes 10x8cores,32G.")
    fitter, config = JobFitter(nodes or recorded.nodes), config or recorded.config
    skipped, jobs = deepcopy(recorded.skipped), []
    for job in recorded.jobs:
        if fitted := fitter.fit(job):
            jobs.append(fitted)
        else:
            skipped.add("it needs more than these nodes have", job.id)
    start = recorded.jobs[0].submit_time
    seed = to_json([recorded.digest, start, len(recorded.jobs), fitter.nodes, config]).decode()
    with new_log(url, progress) if url else nullcontext() as writer:
        recorder = Recorder(writer)
        recorder.begin(Origin.SIMULATED, seed, start)
        registrations = (NodeRegistered(node.name, node) for node in fitter.nodes)
        recorder.engine.record([*configuration_events(config), *registrations], start)
        driver = SimulationDriver(recorder, skipped)
        driver.run(jobs, progress)
        recorder.finish()
    return SimulationResult(
        **asdict(driver.collector.metrics()),
        skipped=skipped.total,
        skipped_records=list(skipped.values()),
        unfinished=list(driver.unfinished.values()),
        nodes=len(fitter.nodes),
        capacity=recorder.cluster.capacity,
        counts_memory=fitter.counts_memory,
        events=recorder.cluster.position,
        recorded=recorded.metrics,
    )
