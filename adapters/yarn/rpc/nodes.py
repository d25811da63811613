"""The client protocol's handlers for nodes, their labels and their resources."""

from functools import partial

from clew.adapters.yarn.labels import IN_SERVICE, node_names_by_label
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.large_replies import fill_in_steps
from clew.adapters.yarn.rpc.messages import cluster as wire
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.reports import ListNodes, NodeReport
from clew.core.queries.status import GetClusterMetrics


async def metrics(call: RpcCall, request: Empty) -> wire.GetClusterMetricsResponse:
    nodes = (await call.send(GetClusterMetrics())).nodes
    counts = wire.YarnClusterMetrics(
        num_node_managers=sum(nodes[state] for state in IN_SERVICE),
        num_decommissioned_nms=nodes[NodeState.DECOMMISSIONED],
        num_active_nms=nodes[NodeState.RUNNING],
        num_lost_nms=nodes[NodeState.LOST],
        num_unhealthy_nms=nodes[NodeState.UNHEALTHY],
        num_rebooted_nms=nodes[NodeState.REBOOTED],
        num_decommissioning_nms=nodes[NodeState.DECOMMISSIONING],
        num_shutdown_nms=nodes[NodeState.SHUTDOWN],
    )
    return wire.GetClusterMetricsResponse(cluster_metrics=counts)


async def list_all(call: RpcCall, request: wire.GetClusterNodesRequest) -> wire.GetClusterNodesResponse:
    found = await call.send(ListNodes(tuple(NodeState[wire.NodeState(each).name] for each in request.node_states)))
    response = wire.GetClusterNodesResponse(node_reports=[])
    await call.in_steps(fill_in_steps(response.node_reports, partial(node_report, call), found))
    return response


async def labels(call: RpcCall, request: Empty) -> wire.GetClusterNodeLabelsResponse:
    found = [wire.NodeLabel(name=name, is_exclusive=False) for name in await node_names_by_label(call)]
    return wire.GetClusterNodeLabelsResponse(node_labels=found)


async def labels_by_node(call: RpcCall, request: Empty) -> wire.GetNodesToLabelsResponse:
    def labels_of(node: NodeReport) -> wire.NodeIdToLabels:
        return wire.NodeIdToLabels(node_id=call.node_id(node.name), node_labels=list(node.labels))

    response, nodes = wire.GetNodesToLabelsResponse(node_to_labels=[]), await call.send(ListNodes(IN_SERVICE))
    await call.in_steps(fill_in_steps(response.node_to_labels, labels_of, [node for node in nodes if node.labels]))
    return response


async def nodes_by_label(call: RpcCall, request: wire.GetLabelsToNodesRequest) -> wire.GetLabelsToNodesResponse:
    response = wire.GetLabelsToNodesResponse(labels_to_nodes=[])
    for label, names in (await node_names_by_label(call)).items():
        if label in (request.node_labels or [label]):
            response.labels_to_nodes.append(wire.LabelsToNodeIds(node_labels=label, node_id=[]))
            await call.in_steps(fill_in_steps(response.labels_to_nodes[-1].node_id, call.node_id, names))
    return response


async def resource_types(call: RpcCall, request: Empty) -> wire.GetAllResourceTypeInfoResponse:
    capacity = (await call.send(GetClusterMetrics())).capacity
    return wire.GetAllResourceTypeInfoResponse(resource_type_info=convert.resource_types(capacity.as_dict()))


def node_report(call: RpcCall, node: NodeReport) -> wire.NodeReport:
    return wire.NodeReport(
        node_id=call.node_id(node.name),
        http_address=call.web_address,
        rack_name=node.rack,
        used=convert.resource(node.used),
        capability=convert.resource(node.capacity),
        num_containers=node.containers,
        node_state=wire.NodeState[node.state],
        health_report=node.diagnostics,
        last_health_report_time=node.last_heard or node.since,
        node_labels=list(node.labels),
    )
