"""A snapshot of the live state, from which replay can resume."""

from __future__ import annotations

from msgspec import Struct, field

from clew.core.access.state import Token
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.state import Application
from clew.core.nodes.state import Node
from clew.core.queues.config import SharingConfig
from clew.core.queues.state import QueueTree
from clew.core.request_topic.state import RequestTopicState
from clew.core.reservations.plan import Plan
from clew.core.reservations.state import Reservation
from clew.core.resources import Resource
from clew.core.schedules.state import Schedule
from clew.core.state import accounting
from clew.core.state.cluster import Cluster
from clew.core.state.finished import FinishedStore
from clew.core.state.leadership import ClusterIdentity, LeaderTerm


class Snapshot(Struct, frozen=True):
    """It shares objects with the cluster that it was taken from, so encode it before the next event is applied."""

    position: int
    time: int
    identity: ClusterIdentity | None
    leader: LeaderTerm | None
    resigned: bool
    config: SharingConfig
    created_queues: list[str]
    capacity: Resource
    nodes: list[Node]
    applications: list[Application]
    reservations: list[Reservation]
    tokens: list[Token]
    finished: dict[ApplicationState, int]
    request_topic: RequestTopicState = field(name="intake")
    """Stored snapshots have it under its other name."""
    results_expired_until: int = 0
    schedules: list[Schedule] = []
    finished_by_queue: dict[str, dict[ApplicationState, int]] = {}

    @staticmethod
    def of(cluster: Cluster) -> Snapshot:
        return Snapshot(
            cluster.position,
            cluster.time,
            cluster.identity,
            cluster.leader,
            cluster.resigned,
            cluster.queues.config,
            [queue.path for queue in cluster.queues.values() if not queue.declared],
            cluster.capacity,
            list(cluster.nodes.values()),
            list(cluster.applications.values()),
            list(cluster.reservations.values()),
            list(cluster.tokens.values()),
            cluster.finished_counts,
            cluster.request_topic,
            results_expired_until=cluster.results_expired_until,
            schedules=list(cluster.schedules.values()),
            finished_by_queue=cluster.finished_by_queue,
        )

    def restore(self, finished_store: FinishedStore) -> Cluster:
        """Build a cluster from the snapshot, with its indexes, timers and totals."""
        cluster = Cluster(finished_store)
        cluster.position, cluster.time, cluster.resigned = self.position, self.time, self.resigned
        cluster.identity, cluster.leader, cluster.finished_counts = self.identity, self.leader, self.finished
        cluster.finished_by_queue, cluster.request_topic = self.finished_by_queue, self.request_topic
        cluster.results_expired_until = self.results_expired_until
        cluster.queues = QueueTree(self.config, self.capacity, self.created_queues)
        for node in self.nodes:
            cluster.nodes[node.name] = node
            cluster.set_timer(node.timer, node.due)
            if node.suspension:
                cluster.suspended.add(node.name)
        for token in self.tokens:
            cluster.tokens[token.id] = token
            cluster.set_timer(token.id, token.expiry_time)
        for reservation in self.reservations:
            cluster.reservations[reservation.id] = reservation
            cluster.plans.setdefault(reservation.queue, Plan()).add(reservation.id, reservation.booking)
            cluster.set_timer(reservation.id, reservation.due)
        for schedule in self.schedules:
            cluster.schedules[schedule.id] = schedule
            cluster.index_schedule(schedule)
        for app in self.applications:
            _restore_application(cluster, app)
        accounting.recount_queues(cluster)
        return cluster


def _restore_application(cluster: Cluster, app: Application) -> None:
    accounting.add_application(cluster, app)
    if not app.attempt.is_active:
        cluster.pending_cleanup[app.id] = None
    if app.request_id is not None:
        cluster.requests[app.user, app.request_id] = app.id
    if app.live:
        cluster.set_timer(app.id, app.deadline)
    if app.retries:
        cluster.set_timer(app.retry_timer, app.retries.due)
    cluster.containers.update(app.containers)
    for container in app.containers.values():
        cluster.set_timer(container.id, container.due)
        if container.preemption:
            cluster.preempting[container.id] = container
