"""Every method that is served. A function's own signature says which message its request is."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, get_type_hints

from google.protobuf.message import Message

from clew.adapters.yarn.rpc import applications, containers, delegation_tokens, nodes, queues, reservations
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import IPC, JavaError
from clew.adapters.yarn.rpc.masters import Masters
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.messages.transport import RpcErrorCode

CLIENT_PROTOCOL = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
MASTER_PROTOCOL = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
NODE_PROTOCOL = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"

Answerer = Callable[[RpcCall, Any], Awaitable[Message]]


class Method(NamedTuple):
    request: type[Message]
    answer: Answerer


class Methods:
    def __init__(self) -> None:
        self.served = {
            protocol: {name: Method(get_type_hints(answer)["request"], answer) for name, answer in table.items()}
            for protocol, table in _tables(Masters()).items()
        }

    def find(self, protocol: str, name: str) -> Method:
        if protocol not in self.served:
            problem = f"Clew does not serve {protocol[:200]}. It serves YARN's client, master and container protocols."
            return _refusing(
                JavaError(f"{IPC}RpcNoSuchProtocolException", problem, RpcErrorCode.ERROR_NO_SUCH_PROTOCOL)
            )
        if name not in self.served[protocol]:
            problem = (
                f"Clew does not support {name[:200]}. Its docs/operating/yarn-rpc.md lists the calls that it does."
            )
            return _refusing(JavaError(f"{IPC}RpcNoSuchMethodException", problem, RpcErrorCode.ERROR_NO_SUCH_METHOD))
        return self.served[protocol][name]


def _refusing(error: JavaError) -> Method:
    async def refuse(call: RpcCall, request: Empty) -> Message:
        raise error

    return Method(Empty, refuse)


def _tables(masters: Masters) -> dict[str, dict[str, Answerer]]:
    return {
        CLIENT_PROTOCOL: {
            "getNewApplication": applications.new,
            "submitApplication": applications.submit,
            "getApplicationReport": applications.get,
            "getApplications": applications.select,
            "forceKillApplication": applications.kill,
            "moveApplicationAcrossQueues": applications.move,
            "updateApplicationPriority": applications.set_priority,
            "updateApplicationTimeouts": applications.set_deadline,
            "getApplicationAttemptReport": applications.get_attempt,
            "getApplicationAttempts": applications.list_attempts,
            "getContainerReport": containers.get,
            "getContainers": containers.list_of_attempt,
            "getClusterMetrics": nodes.metrics,
            "getClusterNodes": nodes.select,
            "getClusterNodeLabels": nodes.labels,
            "getNodeToLabels": nodes.labels_by_node,
            "getLabelsToNodes": nodes.nodes_by_label,
            "getResourceTypeInfo": nodes.resource_types,
            "getQueueInfo": queues.get,
            "getQueueUserAcls": queues.acls,
            "getNewReservation": reservations.new,
            "submitReservation": reservations.submit,
            "updateReservation": reservations.update,
            "deleteReservation": reservations.delete,
            "listReservations": reservations.select,
            "getDelegationToken": delegation_tokens.create,
            "renewDelegationToken": delegation_tokens.renew,
            "cancelDelegationToken": delegation_tokens.cancel,
        },
        MASTER_PROTOCOL: {
            "registerApplicationMaster": masters.register,
            "allocate": masters.allocate,
            "finishApplicationMaster": masters.finish,
        },
        NODE_PROTOCOL: {
            "startContainers": containers.start,
            "stopContainers": containers.stop,
            "getContainerStatuses": containers.statuses,
            "updateContainer": containers.confirm_update,
            "increaseContainersResource": containers.confirm_update,
        },
    }
