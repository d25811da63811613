"""Waits, utilisation, preemptions and fairness, measured in the same way on what was recorded and what is simulated."""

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

MOST_SAMPLES = 1_000


class Waits(Struct, frozen=True):
    """From submission to the first container. The 95th percentile is by nearest rank."""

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
    """The part of the cluster's vcores that these jobs used, from the first submission to the last end."""
    wait_seconds: Waits
    preemptions: int
    fairness: float
    """The part of its fair share of the vcores in use that it held. 1 means that it was never short."""


class RunMetrics(JobMetrics, frozen=True, kw_only=True):
    """The figures of the whole cluster, and of each queue."""

    start_time: int
    end_time: int
    queues: dict[str, JobMetrics]


class _Served(NamedTuple):
    queue: str
    submit: int
    wait: int | None
    end: int
    vcore_ms: int
    preemptions: int


_Sample = dict[str, tuple[int, int]]
"""By queue: how much of its fair share it held, and that share."""


class Gauge:
    def __init__(self, cluster: Cluster, since: int = 0, until: int = FOREVER) -> None:
        """It measures the applications that are submitted from `since` up to `until`."""
        self._cluster, self._since, self._until = cluster, since, until
        self._served: list[_Served] = []
        self._containers: dict[str, list[Container]] = {}
        self._vcores = [(0, 0)]
        """From when the cluster had how many."""
        self._samples: list[_Sample] = []
        self._sample_at, self._sample_every = 0, 1

    def reach(self, time: int) -> None:
        """Call it before events are applied at this time: the state has been as it is since the last of them."""
        cluster = self._cluster
        if cluster.capacity.vcores != self._vcores[-1][1]:
            self._vcores.append((cluster.time, cluster.capacity.vcores))
        if not self._sample_at and cluster.applications:
            self._sample_at = max(cluster.time, self._since)
        if 0 < self._sample_at < min(time, self._until):
            self._sample(min(time, self._until))

    def _sample(self, before: int) -> None:
        """Samples are evenly spaced. The span is not known ahead, so the spacing doubles whenever there are enough."""
        sample: _Sample = {}
        if self._cluster.queues.root.used:
            for pool in run_to_completion(fairness(self._cluster.queues)).weighted.pools:
                if share := (vcores := pool.resources[VCORES]).expected:
                    sample[pool.pool_name] = min(vcores.used, share), share
        while self._sample_at < before:
            self._samples.append(sample)
            self._sample_at += self._sample_every
            if len(self._samples) == MOST_SAMPLES:
                self._samples, self._sample_every = self._samples[::2], self._sample_every * 2

    def take(self, ended: Iterable[FinishedRecord]) -> Iterator[tuple[Application, list[Container]]]:
        """Count the applications among these, and give each with all its containers."""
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
        wait = app.launch_time - app.start_time if app.launch_time else None
        end = max((each.finish_time or now for each in containers), default=app.start_time)
        preemptions = sum(each.exit_status == ExitStatus.PREEMPTED for each in containers)
        self._served.append(_Served(app.queue, app.start_time, wait, end, app.consumption(now).vcores, preemptions))

    def measures(self) -> RunMetrics:
        start = min((each.submit for each in self._served), default=0)
        end = max((each.end for each in self._served), default=0)
        changes = pairwise([*self._vcores, (FOREVER, 0)])
        room = sum(vcores * max(min(to, end) - max(since, start), 0) for (since, vcores), (to, _) in changes)
        by_queue: dict[str, list[_Served]] = {}
        for each in self._served:
            by_queue.setdefault(each.queue, []).append(each)
        queues = {
            queue: _figures(served, room, [sample[queue] for sample in self._samples if queue in sample])
            for queue, served in sorted(by_queue.items())
        }
        whole = _figures(self._served, room, [share for sample in self._samples for share in sample.values()])
        return RunMetrics(**asdict(whole), start_time=start, end_time=end, queues=queues)


def _figures(served: list[_Served], room: int, shares: list[tuple[int, int]]) -> JobMetrics:
    used = sum(each.vcore_ms for each in served)
    return JobMetrics(
        jobs=len(served),
        vcore_seconds=used / SECOND,
        utilisation=used / room if room else 0.0,
        wait_seconds=Waits.of(each.wait for each in served if each.wait is not None),
        preemptions=sum(each.preemptions for each in served),
        fairness=sum(held for held, _ in shares) / sum(share for _, share in shares) if shares else 1.0,
    )
