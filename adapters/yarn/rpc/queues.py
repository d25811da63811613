"""The client protocol's calls about queues. As from the capacity scheduler, a name is the last part of a path."""

from clew.adapters.yarn import listing
from clew.adapters.yarn.capacity import capacity_of
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import Call
from clew.adapters.yarn.rpc.large_replies import filled
from clew.adapters.yarn.rpc.messages import cluster as wire
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.reports import add_reports
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import ListApplications
from clew.core.errors import QueueNotFoundError
from clew.core.queues.config import ROOT
from clew.core.queues.reports import GetQueue, ListQueueAcls, ListQueues, QueueAcls, QueueInfo
from clew.core.values.steps import Steps
from clew.core.values.units import FOREVER


async def get(call: Call, request: wire.GetQueueInfoRequest) -> wire.GetQueueInfoResponse:
    tree = {queue.name: queue for queue in await call.send(ListQueues())}
    try:
        queue = await call.send(GetQueue(request.queue_name))
    except QueueNotFoundError:
        # YarnClient turns this into the null by which its users know that a queue is missing.
        return wire.GetQueueInfoResponse()
    depth = 0 if not request.include_child_queues else FOREVER if request.recursive else 1
    response = wire.GetQueueInfoResponse(queue_info=_info(tree, queue))
    info = response.queue_info
    assert info is not None
    await call.in_steps(_add_children(info, tree, queue, depth))
    if request.include_applications:
        live = listing.Selection(wanted=ListApplications(states=tuple(LIVE_STATES), queues=(queue.name,)))
        found = await listing.select(call.service, call.caller, live)
        await add_reports(call, info.applications, found)
    return response


async def acls(call: Call, request: Empty) -> wire.GetQueueUserAclsInfoResponse:
    def described(acls: QueueAcls) -> wire.QueueUserACLInfo:
        return wire.QueueUserACLInfo(queue_name=acls.queue, user_acls=[wire.QueueACL[name] for name in acls.operations])

    response = wire.GetQueueUserAclsInfoResponse(queue_user_acls=[])
    await call.in_steps(filled(response.queue_user_acls, described, await call.send(ListQueueAcls())))
    return response


def _add_children(info: wire.QueueInfo, tree: dict[str, QueueInfo], queue: QueueInfo, depth: int) -> Steps[None]:
    for child in (tree[path] for path in queue.children if depth and path in tree):
        info.child_queues.append(_info(tree, child))
        yield
        yield from _add_children(info.child_queues[-1], tree, child, depth - 1)


def _info(tree: dict[str, QueueInfo], queue: QueueInfo) -> wire.QueueInfo:
    parent, _, name = queue.name.rpartition(".")
    capacity, available = capacity_of(queue, tree.get(parent), tree[ROOT].max), queue.max.shortfall(queue.used)
    return wire.QueueInfo(
        queue_name=name,
        queue_path=queue.name,
        capacity=capacity.of_parent,
        maximum_capacity=capacity.max_of_parent,
        current_capacity=capacity.used_of_own,
        state=wire.QueueState[queue.state],
        child_queues=[],
        applications=[],
        accessible_node_labels=["*"] if queue.labels is None else list(queue.labels),
        preemption_disabled=not queue.preemptable,
        weight=queue.weight,
        max_parallel_apps=convert.MAX_INT if queue.max_running_apps is None else queue.max_running_apps,
        queue_statistics=wire.QueueStatistics(
            num_apps_running=queue.running_applications,
            num_apps_pending=queue.waiting_applications,
            available_memory_mb=available.memory_mb,
            allocated_memory_mb=queue.used.memory_mb,
            pending_memory_mb=queue.pending.memory_mb,
            available_vcores=available.vcores,
            allocated_vcores=queue.used.vcores,
            pending_vcores=queue.pending.vcores,
        ),
    )
