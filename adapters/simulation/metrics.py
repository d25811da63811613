"""Measures waits, utilisation, preemptions and fairness, in the same way for recorded and simulated runs."""

import math
import statistics
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from clew.core.applications.state import Application
from clew.core.containers.exits import ExitStatus
from clew.core.containers.state import Container
from clew.core.queues.fairness_reports import fairness
from clew.core.resources import VCORES
from clew.core.state.cluster import Cluster
from clew.core.state.finished import FinishedRecord
from clew.core.values.steps import run_to_completion
from clew.core.values.units import FOREVER, SECOND

MAX_SAMPLES = 1_000


class Waits(Struct, frozen=True):
    """Seconds that a job was ready to run before its first container. The 95th percentile is by nearest rank."""

    mean: float
    median: float
    p95: float
    max: float

    @staticmethod
    def of(milliseconds: Iterable[int]) -> "Waits":
        waits = sorted(each / SECOND for each in milliseconds) or [0.0]
        return Waits(
            statistics.fmean(waits), statistics.median(waits), waits[math.ceil(len(waits) * 0.95) - 1], waits[-1]
        )


class JobMetrics(Struct, frozen=True, kw_only=True):
    jobs: int
    vcore_seconds: float
    utilisation: float
    """The fraction of the cluster's vcores that these jobs used, from the first submission to the last finish."""
    wait_seconds: Waits
    preemptions: int
    fairness: float
    """The fraction of its fair share of the vcores in use that a queue held. 1 means that it never had less."""


class RunMetrics(JobMetrics, frozen=True, kw_only=True):
    """The metrics of the whole cluster, with those of each queue."""

    start_time: int
    end_time: int
    queues: dict[str, JobMetrics]


class _JobOutcome(NamedTuple):
    queue: str
    submit: int
    wait: int | None
    end: int
    vcore_ms: int
    preemptions: int


_Sample = dict[str, tuple[int, int]]
"""For each queue: the vcores that it held, up to its fair share, and that share."""


class MetricsCollector:
    def __init__(self, cluster: Cluster, since: int = 0, until: int = FOREVER) -> None:
        """Measure the applications that are submitted from `since` up to, but not including, `until`."""
        self._cluster, self._since, self._until = cluster, since, until
        self._outcomes: list[_JobOutcome] = []
        self._containers: dict[str, list[Container]] = {}
        self._capacity_history = [(0, 0)]
        """Each time at which the cluster's vcores changed, with the new number."""
        self._samples: list[_Sample] = []
        self._sample_at, self._sample_every = 0, 1

    def advance_to(self, time: int) -> None:
        """Account for the unchanged state since the last event. Call this before applying the events at `time`."""
        cluster = self._cluster
        if cluster.capacity.vcores != self._capacity_history[-1][1]:
            self._capacity_history.append((cluster.time, cluster.capacity.vcores))
        if not self._sample_at and cluster.applications:
            self._sample_at = max(cluster.time, self._since)
        if 0 < self._sample_at < min(time, self._until):
            self._sample(min(time, self._until))

    def _sample(self, before: int) -> None:
        """Take evenly spaced samples. The run's length is unknown, so the spacing doubles at every `MAX_SAMPLES`."""
        sample: _Sample = {}
        if self._cluster.queues.root.used:
            for pool in run_to_completion(fairness(self._cluster.queues)).weighted.pools:
                if share := (vcores := pool.resources[VCORES]).expected:
                    sample[pool.pool_name] = min(vcores.used, share), share
        while self._sample_at < before:
            self._samples.append(sample)
            self._sample_at += self._sample_every
            if len(self._samples) == MAX_SAMPLES:
                self._samples, self._sample_every = self._samples[::2], self._sample_every * 2

    def add_finished(self, ended: Iterable[FinishedRecord]) -> Iterator[tuple[Application, list[Container]]]:
        """Count the applications among these records, and yield each with all its containers."""
        for record in ended:
            if isinstance(record, Container):
                self._containers.setdefault(record.application_id, []).append(record)
            elif isinstance(record, Application):
                containers = [*self._containers.pop(record.id, ()), *record.containers.values()]
                if self._since <= record.start_time < self._until:
                    self._count(record, containers)
                    yield record, containers

    def _count(self, app: Application, containers: list[Container]) -> None:
        now = self._cluster.time
        wait = app.launch_time - app.eligible_time if app.launch_time else None
        end = max((each.finish_time or now for each in containers), default=app.start_time)
        preemptions = sum(each.exit_status == ExitStatus.PREEMPTED for each in containers)
        self._outcomes.append(
            _JobOutcome(app.queue, app.start_time, wait, end, app.consumption(now).vcores, preemptions)
        )

    def metrics(self) -> RunMetrics:
        start = min((each.submit for each in self._outcomes), default=0)
        end = max((each.end for each in self._outcomes), default=0)
        changes = pairwise([*self._capacity_history, (FOREVER, 0)])
        capacity_vcore_ms = sum(
            vcores * max(min(to, end) - max(since, start), 0) for (since, vcores), (to, _) in changes
        )
        by_queue: dict[str, list[_JobOutcome]] = {}
        for each in self._outcomes:
            by_queue.setdefault(each.queue, []).append(each)
        queues = {
            queue: _job_metrics(
                outcomes, capacity_vcore_ms, [sample[queue] for sample in self._samples if queue in sample]
            )
            for queue, outcomes in sorted(by_queue.items())
        }
        whole = _job_metrics(
            self._outcomes, capacity_vcore_ms, [share for sample in self._samples for share in sample.values()]
        )
        return RunMetrics(**asdict(whole), start_time=start, end_time=end, queues=queues)


def _job_metrics(outcomes: list[_JobOutcome], capacity_vcore_ms: int, shares: list[tuple[int, int]]) -> JobMetrics:
    used = sum(each.vcore_ms for each in outcomes)
    return JobMetrics(
        jobs=len(outcomes),
        vcore_seconds=used / SECOND,
        utilisation=used / capacity_vcore_ms if capacity_vcore_ms else 0.0,
        wait_seconds=Waits.of(each.wait for each in outcomes if each.wait is not None),
        preemptions=sum(each.preemptions for each in outcomes),
        fairness=sum(held for held, _ in shares) / sum(share for _, share in shares) if shares else 1.0,
    )
