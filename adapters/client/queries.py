"""`Queries`: the read-only methods that `Client`, `Client.at` and `clew.replay` share."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any, TypeVar

from msgspec.structs import replace

from clew.adapters.api_contract import history
from clew.adapters.api_contract.timestamps import When, parse_time
from clew.core.applications.dependency_reports import DependencyReport, GetDependencies
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.applications.lookup_reports import ResolveApplication
from clew.core.applications.reports import (
    PAGE,
    ApplicationReport,
    AttemptReport,
    CountApplications,
    GetApplication,
    GetAttempt,
    ListApplications,
    ListAttempts,
)
from clew.core.applications.task_reports import GetTask, ListTasks, TaskReport
from clew.core.applications.task_state import TaskState
from clew.core.containers.reports import ContainerReport, GetContainer, ListContainers, ListNodeContainers
from clew.core.errors import InvalidRequestError
from clew.core.ids import application_of
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.reports import GetNode, ListNodes, NodeReport
from clew.core.queries.status import ClusterMetrics, GetClusterMetrics
from clew.core.queues.config import ROOT
from clew.core.queues.fairness import PoolMetadata
from clew.core.queues.fairness_reports import FairnessReport, GetFairness, GetPoolMetadata
from clew.core.queues.reports import GetQueue, ListQueueAcls, ListQueues, QueueAcls, QueueInfo
from clew.core.reservations.plan_reports import ListPlans, PlanReport
from clew.core.reservations.reports import ListReservations, ReservationReport
from clew.core.schedules.reports import (
    ExplainSchedule,
    GetSchedule,
    ListOccurrences,
    ListSchedules,
    OccurrenceReport,
    ScheduleExplanation,
    ScheduleReport,
)
from clew.core.scheduling.why import Explain, Explanation
from clew.core.state.application_filter import ApplicationOrder
from clew.core.values.request import Request

R = TypeVar("R")
E = TypeVar("E", bound=StrEnum)
Names = Iterable[str] | str | None
"""One name, or several."""

_FOLLOW_MS = 5_000


class Queries:
    """Ids may be objects or text. A time is epoch milliseconds, a datetime, or text such as `10m ago`."""

    def _ask(self, request: Request[R]) -> R:
        raise NotImplementedError

    def resolve_application(self, reference: str | int, *, to_change: bool = False) -> str:
        """The id of the application that a number or a name stands for. An id is returned as it is.

        If several could be meant, `InvalidRequestError` lists them. Set `to_change` before you kill, clean or otherwise
        change the application: the rules are then stricter.
        """
        text = str(reference)
        return text if application_of(text) else self._ask(ResolveApplication(text, to_change))

    def get_application_report(self, application_id: str) -> ApplicationReport:
        return self._ask(GetApplication(str(application_id)))

    def get_applications(
        self,
        types: Names = None,
        states: Names = None,
        *,
        final_statuses: Names = None,
        users: Names = None,
        queues: Names = None,
        tags: Names = None,
        node: str | None = None,
        search: str | None = None,
        since: When | None = None,
        until: When | None = None,
        before: str | None = None,
        limit: int | None = None,
        running_on: str | None = None,
        waiting: bool = False,
        order: str = "submitted",
        reverse: bool = False,
        name: str | None = None,
        modifiable: bool = False,
    ) -> list[ApplicationReport]:
        """Live and finished applications. For one page, give `limit`, and the previous page's last id as `before`.

        `order` is `submitted` (newest first), `wait` (longest first) or `finished` (latest first).
        `node` matches those that have ever had a container there, and `running_on` those that have one there now.
        `modifiable` matches the live ones that you may kill.
        """
        query = ListApplications(
            **_application_filters(
                types, states, final_statuses, users, queues, tags, node, running_on, waiting, search, since, until
            ),
            order=members(ApplicationOrder, [order])[0],
            reverse=reverse,
            name=name,
            modifiable=modifiable,
        )
        found: dict[str, ApplicationReport] = {}
        while (size := PAGE if limit is None else min(PAGE, limit - len(found))) > 0:
            page, known = self._ask(replace(query, before=before, limit=size)), len(found)
            # An application can move to a later page as its wait ends, or as it finishes.
            found |= {app.application_id: app for app in page}
            if len(page) < size or len(found) == known:
                break
            before = page[-1].application_id
        return list(found.values())

    def count_applications(
        self,
        types: Names = None,
        states: Names = None,
        *,
        final_statuses: Names = None,
        users: Names = None,
        queues: Names = None,
        tags: Names = None,
        node: str | None = None,
        running_on: str | None = None,
        waiting: bool = False,
        search: str | None = None,
        since: When | None = None,
        until: When | None = None,
        name: str | None = None,
        modifiable: bool = False,
    ) -> int:
        """How many applications `get_applications` would return for these filters."""
        filters = _application_filters(
            types, states, final_statuses, users, queues, tags, node, running_on, waiting, search, since, until
        )
        return self._ask(CountApplications(**filters, name=name, modifiable=modifiable))

    def get_application_attempt_report(self, attempt_id: str) -> AttemptReport:
        return self._ask(GetAttempt(str(attempt_id)))

    def get_application_attempts(self, application_id: str) -> list[AttemptReport]:
        return self._ask(ListAttempts(str(application_id)))

    def get_dependencies(self, application_id: str) -> DependencyReport:
        """The applications on which one depends, and those that still wait for it."""
        return self._ask(GetDependencies(str(application_id)))

    def get_task_report(self, application_id: str, task: int) -> TaskReport:
        """The task with this index, and its last container."""
        return self._ask(GetTask(str(application_id), task))

    def get_tasks(
        self, application_id: str, states: Names = None, *, after: int | None = None, limit: int | None = None
    ) -> list[TaskReport]:
        """An application's tasks, in the order in which they start.

        For one page, give `limit`, and the index of the previous page's last task as `after`.
        """
        query = ListTasks(str(application_id), members(TaskState, states))
        found: list[TaskReport] = []
        while (size := PAGE if limit is None else min(PAGE, limit - len(found))) > 0:
            found += (page := self._ask(replace(query, after=after, limit=size)))
            if len(page) < size:
                break
            after = page[-1].task
        return found

    def get_container_report(self, container_id: str) -> ContainerReport:
        return self._ask(GetContainer(str(container_id)))

    def get_containers(self, attempt_id: str, *, task: int | None = None) -> list[ContainerReport]:
        """An attempt's containers, live and finished. An application's id gives those of all its attempts.

        With `task`, only the containers of the task with that index are read.
        """
        found: list[ContainerReport] = []
        while True:
            found += (page := self._ask(ListContainers(str(attempt_id), skip=len(found), task=task)))
            if len(page) < PAGE:
                return found

    def get_cluster_metrics(self) -> ClusterMetrics:
        return self._ask(GetClusterMetrics())

    def get_node_report(self, node: str) -> NodeReport:
        return self._ask(GetNode(node))

    def get_node_reports(self, *states: str) -> list[NodeReport]:
        return self._ask(ListNodes(members(NodeState, states)))

    def get_node_containers(self, node: str) -> list[ContainerReport]:
        """The live containers on a node, among those that you may view."""
        return self._ask(ListNodeContainers(node))

    def get_lost_containers(self, node: str, limit: int = history.EVENTS_PAGE) -> list[ContainerReport]:
        """The containers that ended because the node was lost, rebooted, drained or faulty, newest first."""
        return self._ask(history.ListLostContainers(node, limit))

    def get_queue_info(self, queue: str) -> QueueInfo:
        return self._ask(GetQueue(queue))

    def get_all_queues(self) -> list[QueueInfo]:
        """Every queue beneath the root, as in YARN."""
        return self._ask(ListQueues())[1:]

    def get_root_queue_infos(self) -> list[QueueInfo]:
        """The root's children."""
        return self.get_child_queue_infos(ROOT)

    def get_child_queue_infos(self, parent: str) -> list[QueueInfo]:
        return self._ask(ListQueues(parent))

    def get_queue_acls_info(self) -> list[QueueAcls]:
        return self._ask(ListQueueAcls())

    def get_pool_metadata(self, queue: str) -> PoolMetadata:
        return self._ask(GetPoolMetadata(queue))

    def get_fairness(self) -> FairnessReport:
        return self._ask(GetFairness())

    def list_reservations(
        self,
        queue: str | None = None,
        reservation_id: str | None = None,
        *,
        start: When | None = None,
        end: When | None = None,
        ended: bool = False,
        dropped: bool = False,
    ) -> list[ReservationReport]:
        """Soonest first. `ended` includes every finished reservation, and `dropped` those dropped in the last week."""
        first, last = milliseconds(start), milliseconds(end)
        return self._ask(
            ListReservations(
                queue=queue, reservation_id=reservation_id, start=first, end=last, ended=ended, dropped=dropped
            )
        )

    def list_plans(
        self,
        queue: str | None = None,
        *,
        start: When | None = None,
        end: When | None = None,
        buckets: int | None = None,
    ) -> list[PlanReport]:
        """What is reserved and what is free over time, in one queue or in every queue that has reservations."""
        return self._ask(ListPlans(queue=queue, start=milliseconds(start), end=milliseconds(end), buckets=buckets))

    def list_schedules(self, users: Names = None) -> list[ScheduleReport]:
        """The schedules that the caller may view."""
        return self._ask(ListSchedules(names(users)))

    def get_schedule_report(self, schedule: str) -> ScheduleReport:
        """Every method takes a schedule as `OWNER:NAME`, or as the name of one of the caller's own."""
        return self._ask(GetSchedule(schedule))

    def list_occurrences(self, schedule: str) -> list[OccurrenceReport]:
        """A schedule's last 20 occurrences, newest first. `audit` has them all."""
        return self._ask(ListOccurrences(schedule))

    def explain_schedule(self, schedule: str) -> ScheduleExplanation:
        """Why a schedule skipped its latest occurrences, and what would keep the next from running."""
        return self._ask(ExplainSchedule(schedule))

    def explain(self, application_id: str) -> Explanation:
        """Why an application is waiting, as `clew why` shows it."""
        return self._ask(Explain(str(application_id)))

    def events(
        self,
        after: int = 0,
        *,
        types: Names = None,
        subject: str | None = None,
        actor: str | None = None,
        since: When | None = None,
        until: When | None = None,
        last: int | None = None,
        follow: bool = False,
        search: str | None = None,
    ) -> Iterator[history.EventReport]:
        """The events after a position that pass every filter, oldest first, or only the `last` so many.

        With `follow` it goes on to wait for new ones. To resume, give the position of the last one that you handled.
        """
        query = history.ListEvents(
            after=after,
            types=names(types),
            subject=subject and str(subject),
            search=search,
            actor=actor,
            since=milliseconds(since),
            until=milliseconds(until),
        )
        if last is not None:
            head = self._ask(history.GetLogSpan()).position
            yield from self._last_events(replace(query, before=head + 1, newest=True), last)
            query = replace(query, after=head)
        while follow or last is None:
            page = self._ask(query)
            yield from page.events
            if not page.more and not follow:
                return
            query = replace(query, after=page.position, wait_ms=0 if page.more else _FOLLOW_MS)

    def count_events(
        self,
        after: int = 0,
        *,
        types: Names = None,
        subject: str | None = None,
        search: str | None = None,
        actor: str | None = None,
        since: When | None = None,
        until: When | None = None,
    ) -> history.EventCount:
        """How many events `events` would return. A very large count stops early, and is then not `exact`."""
        query = history.CountEvents(
            after=after,
            types=names(types),
            subject=subject and str(subject),
            search=search,
            actor=actor,
            since=milliseconds(since),
            until=milliseconds(until),
        )
        return self._ask(query)

    def _last_events(self, query: history.ListEvents, count: int) -> list[history.EventReport]:
        found: list[history.EventReport] = []
        while len(found) < count:
            page = self._ask(replace(query, limit=min(count - len(found), history.EVENTS_PAGE)))
            found[:0] = page.events
            if not page.more:
                break
            query = replace(query, before=page.position)
        return found

    def audit(self, subject: str, limit: int = history.EVENTS_PAGE) -> history.Audit:
        """What happened to an application, a container, a node, a queue or a reservation, as `clew audit` shows it."""
        return self._ask(history.GetAudit(str(subject), limit))

    def get_usage(
        self, by: Iterable[str] | str = "user", *, since: When | None = None, until: When | None = None
    ) -> list[history.UsageReport]:
        """Resource-seconds by one or more of `user`, `queue`, `tag` and `app`, the most vcore-seconds first."""
        keys = ",".join(history.usage_keys(",".join(names(by))))
        return self._ask(history.GetUsage(keys, milliseconds(since), milliseconds(until)))

    def get_use_over_time(
        self, *, since: When | None = None, until: When | None = None, buckets: int = 100
    ) -> history.UseOverTime:
        return self._ask(history.GetUseOverTime(milliseconds(since), milliseconds(until), buckets))

    def get_waiting_peak(
        self, resource: str = "vcores", *, since: When | None = None, until: When | None = None, buckets: int = 1
    ) -> history.WaitingPeak:
        """The most `vcores` or `memory_mb` that applications were waiting for at one time."""
        return self._ask(history.GetWaitingPeak(resource, milliseconds(since), milliseconds(until), buckets))

    def verify(self, head: str | None = None, *, every_decision: bool = False) -> history.Verification:
        """Check the whole log. With `head`, a hash from an earlier check, also prove that nothing before it changed."""
        return self._ask(history.VerifyLog(head=head, every_decision=every_decision))


def _application_filters(
    types: Names,
    states: Names,
    final_statuses: Names,
    users: Names,
    queues: Names,
    tags: Names,
    node: str | None,
    running_on: str | None,
    waiting: bool,
    search: str | None,
    since: When | None,
    until: When | None,
) -> dict[str, Any]:
    return {
        "states": members(ApplicationState, states),
        "final_statuses": members(FinalStatus, final_statuses),
        "types": names(types),
        "users": names(users),
        "queues": names(queues),
        "tags": names(tags),
        "node": node,
        "running_on": running_on,
        "waiting": waiting,
        "search": search,
        "since": milliseconds(since),
        "until": milliseconds(until),
    }


def names(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def members(kind: type[E], given: Names) -> tuple[E, ...]:
    try:
        return tuple(kind[name.strip().upper()] for name in names(given))
    except KeyError as error:
        raise InvalidRequestError(f"{error} is not one of {', '.join(kind)}.") from None


def milliseconds(when: When | None) -> int | None:
    return when if when is None or isinstance(when, int) else parse_time(when)
