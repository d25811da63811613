"""The routes that get, list and count applications."""

from collections import Counter

from msgspec import Raw, Struct

from clew.adapters.yarn.application_fields import resource_seconds, usage_percentages, yarn_tags
from clew.adapters.yarn.labels import label_expression
from clew.adapters.yarn.lifetimes import Lifetime, lifetime_of
from clew.adapters.yarn.listing import YarnApplicationFilter, application_pages, find_applications
from clew.adapters.yarn.resources import yarn_name
from clew.adapters.yarn.rest.attempts import log_link
from clew.adapters.yarn.rest.calls import RestCall, one_of
from clew.adapters.yarn.rest.error_responses import as_bad_request
from clew.adapters.yarn.rest.json_types import Json, address, entries, key_if_any, usage_by_partition
from clew.core.access.caller import USERS_AND_JOBS
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState, FinalStatus
from clew.core.applications.reports import ApplicationReport, GetApplication, GetAttempt, ListApplications
from clew.core.applications.spec import Kind
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.errors import InvalidRequestError, QueueNotFoundError
from clew.core.ids import ApplicationId
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.queries.status import GetClusterMetrics
from clew.core.queues.reports import GetQueue
from clew.core.resources import MEMORY, VCORES, ZERO
from clew.core.values.steps import Steps, map_in_steps

LIFETIME = "LIFETIME"
_STATES = ["NEW_SAVING", *ApplicationState]
"""YARN has one more state than Clew. A filter may name it, and it matches nothing."""
_DESELECTABLE_FIELDS = (
    "resourceRequests",
    "timeouts",
    "appNodeLabelExpression",
    "amNodeLabelExpression",
    "resourceInfo",
)
_JAVA_MAX_LONG = 2**63 - 1
_BATCH_SIZE = 500


class MasterAndShares(Struct, frozen=True):
    master: ContainerReport | None
    percent_of_queue: float
    percent_of_cluster: float


class GetMastersAndShares(LongQuery[list[MasterAndShares]], frozen=True):
    """What YARN's JSON needs beyond each report: the master's container, and the queue and cluster shares."""

    apps: list[ApplicationReport]
    roles = USERS_AND_JOBS

    def steps(self, view: QueryContext) -> Steps[list[MasterAndShares]]:
        return map_in_steps(lambda app: self._of(view, app), self.apps)

    def _of(self, view: QueryContext, app: ApplicationReport) -> MasterAndShares:
        attempt = app.current_attempt_id if app.kind is Kind.MASTER else None
        master_id = GetAttempt(attempt).answer(view).master_container_id if attempt else None
        master = GetContainer(master_id).answer(view) if master_id else None
        return MasterAndShares(master, *usage_percentages(view.cluster, app))


async def application_in_path(call: RestCall) -> ApplicationReport:
    return await call.send(GetApplication(call.path["application_id"]))


async def get_application(call: RestCall) -> Json:
    return {"app": (await _describe(call, [await application_in_path(call)]))[0]}


async def list_applications(call: RestCall) -> Json:
    states, final_statuses = _states(call, "states", "state"), call.words("finalStatus")
    limit = call.number("limit", 1)
    if limit < 1:
        raise InvalidRequestError(f"limit is {limit}. Give a number above 0.")
    with as_bad_request(QueueNotFoundError):
        queues = [(await call.send(GetQueue(name))).name for name in call.words("queue")]
    query = ListApplications(
        final_statuses=tuple(FinalStatus(one_of(word, FinalStatus, "a final status")) for word in final_statuses),
        types=call.words("applicationTypes"),
        tags=call.words("applicationTags"),
        users=call.words("user"),
        queues=tuple(queues),
    )
    filters = YarnApplicationFilter(
        states=states,
        query=query,
        name=call.text("name"),
        started=_time_range(call, "startedTime"),
        finished=_time_range(call, "finishedTime"),
        limit=limit if call.text("limit") else None,
    )
    apps = await find_applications(call, filters)
    return {"apps": key_if_any("app", await _describe(call, apps))}


async def statistics(call: RestCall) -> Json:
    states, types = _states(call, "states"), {word.lower() for word in call.words("applicationTypes")}
    if len(types) > 1:
        raise InvalidRequestError("Statistics are for one application type at a time. Ask once for each.")
    counts: Counter[str] = Counter()
    if types:
        pages = application_pages(
            call, YarnApplicationFilter(states=states, query=ListApplications(types=tuple(types)))
        )
        counts.update({app.application_id: app.state async for page in pages for app in page}.values())
    else:
        counts.update({str(state): n for state, n in (await call.send(GetClusterMetrics())).applications.items()})
    rows = [{"state": state, "type": next(iter(types), "*"), "count": counts[state]} for state in states]
    return {"appStatInfo": {"statItem": rows}}


def timeout_json(lifetime: Lifetime) -> Json:
    return {"type": LIFETIME, "expiryTime": lifetime.expiry_time, "remainingTimeInSeconds": lifetime.remaining_seconds}


def _states(call: RestCall, *names: str) -> list[str]:
    return list(dict.fromkeys(one_of(word, _STATES, "a state") for word in call.words(*names))) or _STATES


def _time_range(call: RestCall, name: str) -> tuple[int, int]:
    begin, end = call.number(f"{name}Begin", 0), call.number(f"{name}End", _JAVA_MAX_LONG)
    if not 0 <= begin <= end:
        raise InvalidRequestError(f"{name}Begin and {name}End are epoch milliseconds, and must come in that order.")
    return begin, end


async def _describe(call: RestCall, apps: list[ApplicationReport]) -> list[Raw]:
    """Encode in batches. This empties `apps`, since freeing a long list at once would pause the server."""
    deselected = [
        one_of(word, _DESELECTABLE_FIELDS, "a field that can be left out") for word in call.words("deSelects")
    ]
    now = call.now

    def fields(pair: tuple[ApplicationReport, MasterAndShares]) -> Json:
        app, detail = pair
        all_fields = (
            _general_fields(app, now) | _master_fields(call, app, detail.master) | _resource_fields(app, detail)
        )
        for name in deselected:
            all_fields.pop(name, None)
        return all_fields

    described: list[Raw] = []
    while batch := apps[:_BATCH_SIZE]:
        del apps[:_BATCH_SIZE]
        details = await call.send(GetMastersAndShares(batch))
        described += await call.encode_each(fields, list(zip(batch, details, strict=True)))
    return described


def _general_fields(app: ApplicationReport, now: int) -> Json:
    labels = label_expression(app.labels)
    return {
        "id": app.application_id,
        "clusterId": ApplicationId(app.application_id).cluster_timestamp,
        "user": app.user,
        "name": app.name,
        "queue": app.queue,
        "applicationType": app.application_type,
        "applicationTags": ",".join(yarn_tags(app.tags)),
        "priority": app.priority,
        "state": app.state,
        "finalStatus": app.final_status,
        "progress": 100.0 * app.progress,
        "diagnostics": app.diagnostics,
        "startedTime": app.start_time,
        "launchTime": app.launch_time,
        "finishedTime": app.finish_time,
        "elapsedTime": (app.finish_time or now) - app.start_time,
        "timeouts": {"timeout": [timeout_json(lifetime_of(app, now))]},
        "unmanagedApplication": app.kind is Kind.UNMANAGED,
        "appNodeLabelExpression": labels,
        "amNodeLabelExpression": labels,
        "logAggregationStatus": "DISABLED",
    }


def _master_fields(call: RestCall, app: ApplicationReport, container: ContainerReport | None) -> Json:
    fields = {"trackingUI": "UNASSIGNED", "masterNodeId": address(container.assigned_node if container else None)}
    if app.state not in LIVE_STATES or app.state is ApplicationState.RUNNING:
        fields["trackingUI"] = "ApplicationMaster" if app.state in LIVE_STATES else "History"
        fields["trackingUrl"] = call.masters_url(app) or f"{call.server_url}/apps/{app.application_id}"
    if app.rpc_port >= 0:
        fields["amRPCAddress"] = f"{app.host}:{app.rpc_port}"
    if container:
        fields["amHostHttpAddress"] = address(container.host)
        fields["amContainerLogs"] = log_link(call, container.container_id, app.user)
    return fields


def _resource_fields(app: ApplicationReport, detail: MasterAndShares) -> Json:
    live, used = app.state in LIVE_STATES, app.used.max(ZERO)
    held = {
        "allocatedMB": used.memory_mb,
        "allocatedVCores": used.vcores,
        "runningContainers": max(app.containers, 0),
        "reservedMB": 0,
        "reservedVCores": 0,
    }
    seconds = {name: max(amount, 0) for name, amount in resource_seconds(app).items()}
    master = detail.master.allocated_resource if detail.master else ZERO
    by_label = usage_by_partition(used=used, pending=app.pending.max(ZERO), amUsed=master, reserved=ZERO)
    return {
        **({**held, "resourceInfo": by_label} if live else dict.fromkeys(held, -1)),
        "memorySeconds": seconds[yarn_name(MEMORY)],
        "vcoreSeconds": seconds[VCORES],
        "resourceSecondsMap": entries(seconds),
        "preemptedResourceMB": app.preempted.memory_mb,
        "preemptedResourceVCores": app.preempted.vcores,
        "numAMContainerPreempted": app.preempted_masters,
        "numNonAMContainerPreempted": app.preempted_containers,
        "queueUsagePercentage": detail.percent_of_queue if live else 0.0,
        "clusterUsagePercentage": detail.percent_of_cluster if live else 0.0,
    }
