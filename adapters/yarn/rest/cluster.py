"""The routes for cluster information, metrics, nodes and node labels."""

from collections.abc import Iterable

from clew import __version__
from clew.adapters.server.credentials import own_user
from clew.adapters.server.server import Server
from clew.adapters.yarn.labels import IN_SERVICE, node_names_by_label
from clew.adapters.yarn.queue_loads import GetQueueLoads
from clew.adapters.yarn.rest.calls import RestCall, one_of
from clew.adapters.yarn.rest.json_types import Json, address, key_if_any, resource
from clew.core.applications.lifecycle import ApplicationState
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.reports import GetNode, ListNodes, NodeReport
from clew.core.queries.status import GetClusterMetrics
from clew.core.queues.config import ROOT
from clew.core.resources import ZERO

HADOOP_VERSION = "3.5.0"
"""The Hadoop release whose API this imitates. Clients use it to choose what to send."""

_NODE_COUNTS = {
    "activeNodes": NodeState.RUNNING,
    "unhealthyNodes": NodeState.UNHEALTHY,
    "decommissioningNodes": NodeState.DECOMMISSIONING,
    "decommissionedNodes": NodeState.DECOMMISSIONED,
    "lostNodes": NodeState.LOST,
    "rebootedNodes": NodeState.REBOOTED,
    "shutdownNodes": NodeState.SHUTDOWN,
}


async def info(call: RestCall) -> Json:
    return public_info(call.service.server)


def public_info(server: Server) -> Json:
    """This needs no token. `yarn top` has none to send, and reads it to find the leader."""
    started = server.cluster.leader.id_timestamp if server.cluster.leader else 0
    build = f"{HADOOP_VERSION} from Clew {__version__}"
    return {
        "clusterInfo": {
            "id": started,
            "startedOn": started,
            "state": "STARTED",
            "haState": "ACTIVE" if server.leader else "STANDBY",
            "rmStateStoreName": f"Clew's log ({server.log.url.partition(':')[0]})",
            "resourceManagerVersion": HADOOP_VERSION,
            "resourceManagerBuildVersion": build,
            "resourceManagerVersionBuiltOn": "",
            "hadoopVersion": HADOOP_VERSION,
            "hadoopBuildVersion": build,
            "hadoopVersionBuiltOn": "",
            "haZooKeeperConnectionState": "Clew uses no ZooKeeper.",
        }
    }


async def user_info(call: RestCall) -> Json:
    return {"rmLoginUser": own_user(), "requestedUser": call.caller.user}


async def metrics(call: RestCall) -> Json:
    cluster, root = await call.send(GetClusterMetrics()), (await call.send(GetQueueLoads()))[ROOT]
    apps, free = cluster.applications, cluster.capacity.shortfall(cluster.used)
    nodes = {name: cluster.nodes[state] for name, state in _NODE_COUNTS.items()}
    amounts = {"allocated": cluster.used, "available": free, "total": cluster.used + free, "pending": cluster.pending}
    return {
        "clusterMetrics": {
            "appsSubmitted": sum(apps.values()),
            "appsPending": root.queue.waiting_applications,
            "appsRunning": root.queue.running_applications,
            "appsCompleted": apps[ApplicationState.FINISHED],
            "appsFailed": apps[ApplicationState.FAILED],
            "appsKilled": apps[ApplicationState.KILLED],
            **{f"{name}MB": amount.memory_mb for name, amount in amounts.items()},
            **{f"{name}VirtualCores": amount.vcores for name, amount in amounts.items()},
            "reservedMB": 0,
            "reservedVirtualCores": 0,
            "containersAllocated": cluster.containers,
            "containersPending": root.pending_containers,
            "containersReserved": 0,
            "totalNodes": sum(nodes.values()),
            **nodes,
            "totalUsedResourcesAcrossPartition": resource(cluster.used),
            "totalClusterResourcesAcrossPartition": resource(cluster.capacity),
            "totalReservedResourcesAcrossPartition": resource(ZERO),
            "totalAllocatedContainersAcrossPartition": cluster.containers,
            "crossPartitionMetricsAvailable": True,
        }
    }


async def list_nodes(call: RestCall) -> Json:
    states = tuple(NodeState(one_of(word, NodeState, "a node's state")) for word in call.words("states"))
    return {"nodes": key_if_any("node", await call.encode_each(_node, await call.send(ListNodes(states))))}


async def get_node(call: RestCall) -> Json:
    return {"node": _node(await _node_in_path(call))}


async def labels(call: RestCall) -> Json:
    return _labels(await node_names_by_label(call))


async def node_labels(call: RestCall) -> Json:
    return _labels((await _node_in_path(call)).labels)


async def _node_in_path(call: RestCall) -> NodeReport:
    return await call.send(GetNode(call.path["node"].partition(":")[0]))


def _labels(names: Iterable[str]) -> Json:
    return key_if_any("nodeLabelInfo", [{"name": name, "exclusivity": False} for name in sorted(set(names))])


def _node(node: NodeReport) -> Json:
    free = node.capacity.shortfall(node.used)
    return {
        "id": address(node.name),
        "nodeHostName": node.host,
        "nodeHTTPAddress": address(node.host) if node.state in IN_SERVICE else "",
        "rack": node.rack,
        "state": node.state,
        "version": HADOOP_VERSION,
        "lastHealthUpdate": node.last_heard or node.since,
        "healthReport": node.diagnostics,
        "numContainers": node.containers,
        "usedMemoryMB": node.used.memory_mb,
        "availMemoryMB": free.memory_mb,
        "usedVirtualCores": node.used.vcores,
        "availableVirtualCores": free.vcores,
        "usedResource": resource(node.used),
        "availableResource": resource(free),
        "totalResource": resource(node.capacity),
        **key_if_any("nodeLabels", node.labels),
    }
