"""The client protocol's handlers for queues. As in YARN, a queue's name is the last part of its path."""

from clew.adapters.yarn.listing import YarnApplicationFilter, find_applications
from clew.adapters.yarn.queue_loads import GetQueueLoads, QueueLoad
from clew.adapters.yarn.queues import capacity_queue
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.large_replies import fill_in_steps
from clew.adapters.yarn.rpc.messages import cluster as wire
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.reports import add_reports
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState
from clew.core.applications.reports import ListApplications
from clew.core.errors import QueueNotFoundError
from clew.core.queries.status import GetClusterMetrics
from clew.core.queues.reports import GetQueue, ListQueueAcls, QueueAcls, QueueInfo
from clew.core.resources import Resource
from clew.core.values.steps import Steps
from clew.core.values.units import FOREVER


async def get(call: RpcCall, request: wire.GetQueueInfoRequest) -> wire.GetQueueInfoResponse:
    tree = await call.send(GetQueueLoads())
    cluster = (await call.send(GetClusterMetrics())).capacity
    try:
        queue = await call.send(GetQueue(request.queue_name))
    except QueueNotFoundError:
        # YarnClient returns null for an empty response, which is how its users recognise a missing queue.
        return wire.GetQueueInfoResponse()
    depth = 0 if not request.include_child_queues else FOREVER if request.recursive else 1
    response = wire.GetQueueInfoResponse(queue_info=_info(tree, queue, cluster))
    info = response.queue_info
    assert info is not None
    await call.in_steps(_add_children(info, tree, queue, cluster, depth))
    if request.include_applications:
        live = YarnApplicationFilter(states=LIVE_STATES, query=ListApplications(queues=(queue.name,)))
        found = await find_applications(call, live)
        await add_reports(call, info.applications, found)
    return response


async def acls(call: RpcCall, request: Empty) -> wire.GetQueueUserAclsInfoResponse:
    def described(acls: QueueAcls) -> wire.QueueUserACLInfo:
        return wire.QueueUserACLInfo(queue_name=acls.queue, user_acls=[wire.QueueACL[name] for name in acls.operations])

    response = wire.GetQueueUserAclsInfoResponse(queue_user_acls=[])
    await call.in_steps(fill_in_steps(response.queue_user_acls, described, await call.send(ListQueueAcls())))
    return response


def _add_children(
    info: wire.QueueInfo, tree: dict[str, QueueLoad], queue: QueueInfo, cluster: Resource, depth: int
) -> Steps[None]:
    for child in (tree[path].queue for path in queue.children if depth and path in tree):
        info.child_queues.append(_info(tree, child, cluster))
        yield
        yield from _add_children(info.child_queues[-1], tree, child, cluster, depth - 1)


def _info(tree: dict[str, QueueLoad], queue: QueueInfo, cluster: Resource) -> wire.QueueInfo:
    load, parent = tree.get(queue.name) or QueueLoad(queue), tree.get(queue.name.rpartition(".")[0])
    yarn = capacity_queue(queue, parent.queue if parent else None, cluster)
    available = Resource.of(queue.effective_max).shortfall(queue.used)
    return wire.QueueInfo(
        queue_name=yarn.short_name,
        queue_path=queue.name,
        capacity=yarn.capacity,
        maximum_capacity=yarn.max_capacity,
        current_capacity=yarn.used_capacity,
        state=wire.QueueState[queue.state],
        child_queues=[],
        applications=[],
        accessible_node_labels=yarn.accessible_labels,
        preemption_disabled=not queue.preemptable,
        weight=queue.weight,
        max_parallel_apps=yarn.max_parallel_apps,
        queue_statistics=wire.QueueStatistics(
            num_apps_submitted=queue.running_applications + queue.waiting_applications + sum(load.finished.values()),
            num_apps_running=queue.running_applications,
            num_apps_pending=queue.waiting_applications,
            num_apps_completed=load.finished.get(ApplicationState.FINISHED, 0),
            num_apps_killed=load.finished.get(ApplicationState.KILLED, 0),
            num_apps_failed=load.finished.get(ApplicationState.FAILED, 0),
            num_active_users=len(load.active_users),
            allocated_containers=load.containers,
            pending_containers=load.pending_containers,
            reserved_containers=0,
            reserved_memory_mb=0,
            reserved_vcores=0,
            available_memory_mb=available.memory_mb,
            allocated_memory_mb=queue.used.memory_mb,
            pending_memory_mb=queue.pending.memory_mb,
            available_vcores=available.vcores,
            allocated_vcores=queue.used.vcores,
            pending_vcores=queue.pending.vcores,
        ),
    )
