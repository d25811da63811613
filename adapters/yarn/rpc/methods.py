"""The table of RPC methods. The annotation of a handler's `request` parameter says which message to parse."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, NoReturn, get_type_hints

from google.protobuf.message import Message

from clew.adapters.yarn.rpc import applications, containers, delegation_tokens, nodes, queues, reservations
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import IPC_PACKAGE, YARN_PACKAGE, JavaError
from clew.adapters.yarn.rpc.masters import MasterProtocol
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.messages.transport import RpcErrorCode

CLIENT_PROTOCOL = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"
MASTER_PROTOCOL = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
NODE_PROTOCOL = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"

Handler = Callable[[RpcCall, Any], Awaitable[Message]]


class Method(NamedTuple):
    request: type[Message]
    handler: Handler


class MethodTable:
    def __init__(self) -> None:
        self.served = {
            protocol: {name: Method(get_type_hints(handler)["request"], handler) for name, handler in table.items()}
            for protocol, table in _tables(MasterProtocol()).items()
        }

    def find(self, protocol: str, name: str) -> Method:
        if protocol not in self.served:
            problem = f"Clew does not serve {protocol[:200]}. It serves YARN's client, master and container protocols."
            return _failing(
                JavaError(f"{IPC_PACKAGE}RpcNoSuchProtocolException", problem, RpcErrorCode.ERROR_NO_SUCH_PROTOCOL)
            )
        if name not in self.served[protocol]:
            problem = f"Clew does not support {name[:200]}. docs/building/yarn-compatibility.md lists the calls."
            return _failing(
                JavaError(f"{IPC_PACKAGE}RpcNoSuchMethodException", problem, RpcErrorCode.ERROR_NO_SUCH_METHOD)
            )
        return self.served[protocol][name]


def _failing(error: JavaError) -> Method:
    async def refuse(call: RpcCall, request: Empty) -> Message:
        raise error

    return Method(Empty, refuse)


def _not_enabled(feature: str, *names: str) -> dict[str, Handler]:
    """Clients that can do without a feature look for this exception."""

    async def refuse(call: RpcCall, request: Empty) -> NoReturn:
        raise JavaError(f"{YARN_PACKAGE}YARNFeatureNotEnabledException", f"Clew does not support {feature}.")

    return dict.fromkeys(names, refuse)


async def _none_found(call: RpcCall, request: Empty) -> Empty:
    return Empty()


def _tables(masters: MasterProtocol) -> dict[str, dict[str, Handler]]:
    return {
        CLIENT_PROTOCOL: {
            "getNewApplication": applications.new,
            "submitApplication": applications.submit,
            "getApplicationReport": applications.get,
            "getApplications": applications.list_all,
            "forceKillApplication": applications.kill,
            "moveApplicationAcrossQueues": applications.move,
            "updateApplicationPriority": applications.set_priority,
            "updateApplicationTimeouts": applications.set_deadline,
            "getApplicationAttemptReport": applications.get_attempt,
            "getApplicationAttempts": applications.list_attempts,
            "getContainerReport": containers.get,
            "getContainers": containers.list_all,
            "getClusterMetrics": nodes.metrics,
            "getClusterNodes": nodes.list_all,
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
            "listReservations": reservations.list_all,
            "getDelegationToken": delegation_tokens.create,
            "renewDelegationToken": delegation_tokens.renew,
            "cancelDelegationToken": delegation_tokens.cancel,
            **dict.fromkeys(("getClusterNodeAttributes", "getAttributesToNodes", "getNodesToAttributes"), _none_found),
            **_not_enabled("resource profiles", "getResourceProfiles", "getResourceProfile"),
            **_not_enabled("failing an attempt. Use `clew app kill`", "failApplicationAttempt"),
            **_not_enabled("signalling a container. Use `clew app kill`", "signalToContainer"),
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
            "signalToContainer": containers.signal,
            **_not_enabled("localising for a running container", "localize", "getLocalizationStatuses"),
            **_not_enabled(
                "restarting a container in place",
                "restartContainer",
                "reInitializeContainer",
                "rollbackLastReInitialization",
                "commitLastReInitialization",
            ),
        },
    }
