"""Finds the reports that decisions have changed, so that a projection can follow a log without reading every report."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from clew.core import ids
from clew.core.access.caller import CLEW
from clew.core.applications.events import ApplicationFinished, ApplicationMoved
from clew.core.applications.reports import ApplicationReport, GetApplication
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.events.base import Event
from clew.core.events.clock_steps import ClockStepped
from clew.core.events.leadership import LeaderElected
from clew.core.nodes.events import NodeRegistered, NodeRemoved
from clew.core.nodes.reports import GetNode, NodeReport
from clew.core.queries.base import QueryContext
from clew.core.queries.transitions import Transition
from clew.core.queues import reports as queue_reports
from clew.core.queues.reports import QueueInfo
from clew.core.reservations.reports import ListReservations, ReservationReport
from clew.core.results.events import ResultsChanged, ResultsRemoved
from clew.core.schedules import reports as schedule_reports
from clew.core.schedules.reports import ScheduleReport
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState

Report = ApplicationReport | ContainerReport | NodeReport | QueueInfo | ReservationReport | ScheduleReport

_CHANGE_ADDRESSES = {LeaderElected, NodeRegistered, NodeRemoved}
"""The events that change the hosts and URLs in the reports of applications and containers."""


class ChangedReport(NamedTuple):
    kind: str
    id: str
    position: int
    """The report is what its query answers at this position."""
    report: Report | None
    """None if the node, queue or schedule was removed."""


class ReportTracker:
    """Call `before` and `after` around each decision, and `take` between any two.

    It uses the state's `changes`, so the state must not have a scheduler.

    The report of an application or a container has fields that grow with time, such as its usage. It is therefore made
    as of the decision that last changed it, and comes out the same however often `take` is called.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._volatile = cluster, VolatileState()
        self._work: dict[tuple[str, str], tuple[int, int]] = {}
        """Each changed application and container, with the position and the time of its last change."""
        self._ready: dict[tuple[str, str], ChangedReport] = {}
        self._nodes: dict[str, None] = {}
        self._queues: dict[str, None] = {}
        self._reservations: dict[str, None] = {}
        self._schedules: dict[str, None] = {}
        self._all_queues = self._all_reservations = False
        self._last: dict[tuple[str, str], Report] = {}
        """What was last given for each node, queue, schedule and live reservation. An equal report is skipped."""
        self._growing: list[str] = []
        cluster.changes.clear()

    def before(self, events: list[Event]) -> None:
        cluster = self._cluster
        for event in events:
            if type(event) in _CHANGE_ADDRESSES:
                self._report_work()
            elif type(event) is ApplicationFinished and (app := cluster.applications.get(event.application_id)):
                # Its end withdraws its containers' increases, with no event about those containers.
                self._growing += (key for key in app.asks if key in app.containers)

    def after(self, events: list[Event], transitions: list[Transition]) -> None:
        cluster, changes = self._cluster, self._cluster.changes
        applications, containers = changes.applications, dict.fromkeys(self._growing)
        self._growing = []
        for event in events:
            if type(event) is ResultsChanged:
                applications[ids.application_of(event.container_id) or ""] = True
            elif type(event) is ResultsRemoved:
                applications[event.application_id] = True
                containers |= dict.fromkeys(each.id for each in cluster.finished_store.containers(event.application_id))
            if container_id := getattr(event, "container_id", None):
                containers[container_id] = None
            elif (name := getattr(event, "node", None)) in cluster.nodes:
                self._nodes[name] = None
                containers |= cluster.nodes[name].containers if type(event) is NodeRegistered else {}
            elif schedule_id := getattr(event, "schedule_id", None):
                self._schedules[schedule_id] = None
            elif type(event) is ApplicationMoved:
                self._queues[event.source] = None
                self._all_reservations = True
            elif type(event) is ClockStepped:
                applications |= dict.fromkeys(cluster.applications)
                containers |= dict.fromkeys(cluster.containers)
                self._nodes |= dict.fromkeys(cluster.nodes)
        for each in transitions:
            if each.kind == "reservation":
                self._reservations[each.id] = None
            elif each.to_state is None and each.kind in ("node", "queue"):
                (self._nodes if each.kind == "node" else self._queues)[each.id] = None
        now = cluster.position, cluster.time
        self._work.update((("application", each), now) for each in applications)
        self._work.update((("container", each), now) for each in containers)
        self._all_queues |= changes.everything or changes.nodes or changes.shares or not self._last
        self._all_reservations |= changes.everything or changes.plans
        changes.clear()

    def take(self) -> list[ChangedReport]:
        """Each report that has changed since the last call, once."""
        self._report_work()
        found, self._ready = list(self._ready.values()), {}
        view = self._view(self._cluster.time)
        for kind, reports in (
            ("node", self._node_reports(view)),
            ("queue", self._queue_reports()),
            ("reservation", self._reservation_reports(view)),
            ("schedule", self._schedule_reports()),
        ):
            for subject, report in reports:
                if report is None or report != self._last.get((kind, subject)):
                    found.append(ChangedReport(kind, subject, view.cluster.position, report))
                if report is None or (isinstance(report, ReservationReport) and report.finish_time):
                    self._last.pop((kind, subject), None)
                else:
                    self._last[kind, subject] = report
        self._nodes, self._queues, self._reservations, self._schedules = {}, {}, {}, {}
        self._all_queues = self._all_reservations = False
        return found

    def _report_work(self) -> None:
        """Report the applications and containers, and note the nodes, queues, reservations and schedules of each."""
        for (kind, subject), (position, time) in self._work.items():
            report: Report
            if kind == "container":
                report = GetContainer(subject).answer(self._view(time))
                if report.assigned_node in self._cluster.nodes:
                    self._nodes[report.assigned_node] = None
            else:
                report = GetApplication(subject).answer(self._view(time))
                self._queues[report.queue] = None
                if report.reservation_id in self._cluster.reservations:
                    self._reservations[report.reservation_id] = None
                if (schedule_id := self._cluster.application(subject).schedule_id) in self._cluster.schedules:
                    self._schedules[schedule_id] = None
            self._ready[kind, subject] = ChangedReport(kind, subject, position, report)
        self._work = {}

    def _node_reports(self, view: QueryContext) -> Iterator[tuple[str, Report | None]]:
        return ((name, GetNode(name).answer(view) if name in view.cluster.nodes else None) for name in self._nodes)

    def _queue_reports(self) -> Iterator[tuple[str, Report | None]]:
        tree = self._cluster.queues
        changed: Iterable[str] = (each.path for path in self._queues if path in tree for each in tree[path].chain)
        for path in tree if self._all_queues else dict.fromkeys(changed):
            yield path, queue_reports.report(self._cluster, tree[path])
        yield from ((path, None) for path in self._queues if path not in tree)

    def _reservation_reports(self, view: QueryContext) -> Iterator[tuple[str, Report | None]]:
        listed = ListReservations().answer(view) if self._all_reservations else []
        reports = {each.reservation_id: each for each in listed if not each.finish_time}
        for subject in self._reservations:
            if subject not in reports:
                [reports[subject]] = ListReservations(reservation_id=subject).answer(view)
        return iter(reports.items())

    def _schedule_reports(self) -> Iterator[tuple[str, Report | None]]:
        for subject in self._schedules:
            schedule = self._cluster.schedules.get(subject)
            yield subject, schedule_reports.report(self._cluster, schedule) if schedule else None

    def _view(self, now: int) -> QueryContext:
        return QueryContext(self._cluster, CLEW, now, self._volatile)
