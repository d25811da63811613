"""`/metrics`, for Prometheus. Gauges are read from the state at each scrape, so they cannot drift from it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from starlette.responses import Response

from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.queries.status import ClusterMetrics, GetClusterMetrics
from clew.core.queues.fairness_reports import FairnessReport, GetFairness
from clew.core.queues.reports import ListQueues, QueueInfo
from clew.core.resources import MEMORY, Resource
from clew.core.values.steps import Steps
from clew.core.values.units import SECOND

_CLUSTER_AMOUNTS = {
    "capacity": "Resources of the nodes in service",
    "used": "Resources held by containers",
    "pending": "Resources requested and not yet granted",
}
_QUEUE_AMOUNTS = {
    "used": "Resources held by the queue's containers",
    "pending": "Resources requested in the queue and not yet granted",
    "min": "The queue's guaranteed minimum",
    "max": "The queue's maximum",
    "fair_share": "The queue's fair share, counting only queues that have work",
}


class GetLongestWaits(LongQuery[dict[str, int]], frozen=True):
    """For each leaf queue, the longest wait in milliseconds among applications that have not had a container yet."""

    def steps(self, view: QueryContext) -> Steps[dict[str, int]]:
        waits: dict[str, int] = {}
        for app in list(view.cluster.applications.values()):
            if not app.launch_time and app.queue not in waits and app.live and app.pending:
                waits[app.queue] = view.now - app.start_time
            yield
        return waits


class ClusterCollector(Struct, frozen=True):
    """The results of one scrape's queries, as a collector for `prometheus_client`."""

    cluster: ClusterMetrics
    queues: list[QueueInfo]
    fairness: FairnessReport
    waits: dict[str, int]
    is_leader: bool
    unsaved_results: int

    def collect(self) -> Iterator[Metric]:
        cluster, queues = self.cluster, self.queues
        yield GaugeMetricFamily("clew_leader", "1 if this server leads.", self.is_leader)
        yield GaugeMetricFamily("clew_epoch", "Rises by one with each new leader.", cluster.epoch)
        yield GaugeMetricFamily(
            "clew_log_position", "The position of the last event that this server has applied.", cluster.position
        )
        yield GaugeMetricFamily(
            "clew_clock_offset_seconds",
            "How far this server's clock is ahead of the cluster's time. 0 while they agree.",
            cluster.clock_offset_ms / SECOND,
        )
        yield GaugeMetricFamily("clew_containers", "Live containers.", cluster.containers)
        yield GaugeMetricFamily(
            "clew_results_unsaved",
            "Ended containers whose results their nodes are still trying to save.",
            self.unsaved_results,
        )
        yield _gauge("nodes", "Nodes, by state.", ["state"], {(k,): n for k, n in cluster.nodes.items()})
        by_state = {(state.value,): count for state, count in cluster.applications.items()}
        yield _gauge("applications", "Applications in all history, by state.", ["state"], by_state)
        names = sorted((cluster.capacity + cluster.used + cluster.pending).as_dict())
        for field, help_text in _CLUSTER_AMOUNTS.items():
            amounts = dict(_amounts(getattr(cluster, field), names))
            yield _gauge(f"cluster_{field}", f"{help_text}.", ["resource"], {(k,): n for k, n in amounts.items()})
        for field, help_text in _QUEUE_AMOUNTS.items():
            held = {(q.name, name): n for q in queues for name, n in _amounts(getattr(q, field), names)}
            yield _gauge(f"queue_{field}", f"{help_text}.", ["queue", "resource"], held)
        counts = {(q.name, "running"): q.running_applications for q in queues}
        counts |= {(q.name, "waiting"): q.waiting_applications for q in queues}
        yield _gauge("queue_applications", "Live applications.", ["queue", "state"], counts)
        waits = {(q.name,): self.waits.get(q.name, 0) / SECOND for q in queues if not q.is_parent}
        yield _gauge(
            "queue_longest_wait_seconds",
            "The longest wait among applications that have not had a container yet.",
            ["queue"],
            waits,
        )
        unfair = {
            (view, _label(name)): measures.percent_unfair / 100
            for view, fairness in (("equal", self.fairness.equal), ("weighted", self.fairness.weighted))
            for name, measures in fairness.by_type.items()
        }
        yield _gauge(
            "unfairness_ratio",
            "The fraction of used resources that would have to change queues for a fair spread.",
            ["view", "resource"],
            unfair,
        )


async def scrape(service: Service, caller: Caller) -> Response:
    server = service.server
    collector = ClusterCollector(
        await service.call(GetClusterMetrics(), caller),
        await service.call(ListQueues(), caller),
        await service.call(GetFairness(), caller),
        await service.call(GetLongestWaits(), caller),
        server.leader is not None,
        sum(len(node.unsaved) for node in server.cluster.nodes.values()),
    )
    text = await server.runtime.run_blocking(
        lambda: generate_latest(collector) + generate_latest(server.metrics.registry)
    )
    return Response(text, media_type="text/plain; version=0.0.4")


def _gauge(name: str, help_text: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"clew_{name}", help_text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _amounts(resource: Resource, names: Iterable[str]) -> Iterator[tuple[str, int]]:
    return ((_label(name), resource[name] << 20 if name == MEMORY else resource[name]) for name in names)


def _label(resource: str) -> str:
    """Prometheus counts in base units."""
    return "memory_bytes" if resource == MEMORY else resource
