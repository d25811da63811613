"""The `scheduler` routes. The queue tree has the capacity scheduler's JSON, which is what monitoring tools read."""

from msgspec import Raw

from clew.adapters.serialization import to_json
from clew.adapters.yarn.queue_loads import GetQueueLoads, QueueLoad
from clew.adapters.yarn.queues import JAVA_MAX_INT, capacity_queue, java_limit
from clew.adapters.yarn.resources import GetLargestContainer
from clew.adapters.yarn.rest.calls import RestCall
from clew.adapters.yarn.rest.json_types import Json, key_if_any, resource, usage_by_partition
from clew.core.queries.status import GetClusterMetrics
from clew.core.queues.config import ROOT, Order
from clew.core.queues.reports import QueueInfo
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.why import Explain
from clew.core.values.steps import Steps


async def scheduler(call: RestCall) -> Json:
    cluster, largest = await call.send(GetClusterMetrics()), await call.send(GetLargestContainer())
    loads = await call.send(GetQueueLoads())

    def subtree(path: str, parent: QueueInfo | None) -> Steps[Json]:
        load = loads[path]
        common = _queue(load, parent, cluster.capacity, largest)
        if not load.queue.is_parent:
            # Clients recognise a leaf by the absence of the `queues` key.
            return common | _leaf(load)
        children = []
        # A queue that was created during the listing is named by its parent, but is not in `loads`.
        for child in filter(loads.__contains__, load.queue.children):
            children.append(Raw(to_json((yield from subtree(child, load.queue)))))
            yield
        return common | {"queues": {"queue": children}}

    root = await call.in_steps(subtree(ROOT, None))
    return {"scheduler": {"schedulerInfo": {"type": "capacityScheduler", **root}}}


async def application_activities(call: RestCall) -> Json:
    """YARN's account of why an application waits. Clew gives the text of `clew why`."""
    why = await call.send(Explain(call.path["application_id"]))
    diagnostic = " ".join([why.summary, *(reason.message for reason in why.reasons)])
    return {"appActivities": {"applicationId": why.application_id, "diagnostic": diagnostic, "timestamp": call.now}}


def _queue(load: QueueLoad, parent: QueueInfo | None, cluster: Resource, largest: Resource) -> Json:
    queue = load.queue
    yarn = capacity_queue(queue, parent, cluster)
    percents = {
        "capacity": 100 * yarn.capacity,
        "maxCapacity": 100 * yarn.max_capacity,
        "usedCapacity": 100 * yarn.used_capacity,
        "absoluteCapacity": 100 * yarn.absolute_capacity,
        "absoluteMaxCapacity": 100 * yarn.absolute_max_capacity,
        "absoluteUsedCapacity": 100 * yarn.absolute_used_capacity,
    }
    return {
        "queueName": yarn.short_name,
        "queuePath": queue.name,
        "queueType": "parent" if queue.is_parent else "leaf",
        "state": queue.state,
        **percents,
        "weight": queue.weight,
        "orderingPolicyInfo": "fifo" if queue.order is Order.FIFO else "fair",
        "numApplications": queue.running_applications + queue.waiting_applications,
        "maxParallelApps": yarn.max_parallel_apps,
        "allocatedContainers": load.containers,
        "pendingContainers": load.pending_containers,
        "reservedContainers": 0,
        "resourcesUsed": resource(queue.used),
        "minEffectiveCapacity": resource(queue.steady_fair_share),
        "maxEffectiveCapacity": resource(Resource.of(queue.effective_max)),
        "maximumAllocation": resource(Resource.of(largest.as_dict() | queue.max_container)),
        "hideReservationQueues": False,
        **key_if_any("nodeLabels", yarn.accessible_labels),
        "capacities": {"queueCapacitiesByPartition": [{"partitionName": "", **percents}]},
        "resources": usage_by_partition(
            used=queue.used, pending=queue.pending, amUsed=queue.used_by_masters, reserved=ZERO
        ),
    }


def _leaf(load: QueueLoad) -> Json:
    queue = load.queue
    max_apps = java_limit(queue.max_apps)
    user_max = Resource.of(queue.effective_user_max)
    users = [
        {
            "username": name,
            "resourcesUsed": resource(user.used),
            "userResourceLimit": resource(user_max),
            "numActiveApplications": user.running,
            "numPendingApplications": user.waiting,
        }
        for name, user in sorted(load.users.items())
    ]
    return {
        "type": "capacitySchedulerLeafQueueInfo",
        "numActiveApplications": queue.running_applications,
        "numPendingApplications": queue.waiting_applications,
        "numContainers": load.containers,
        "maxApplications": max_apps,
        "maxApplicationsPerUser": max_apps,
        "userLimit": 100,
        "userLimitFactor": user_max.memory_mb / (queue.steady_fair_share.memory_mb or JAVA_MAX_INT),
        "usedAMResource": resource(queue.used_by_masters),
        "preemptionDisabled": not queue.preemptable,
        "users": key_if_any("user", users),
    }
