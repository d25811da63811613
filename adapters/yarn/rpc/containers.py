"""The handlers for containers: reports in the client protocol, and the whole container management protocol.

On YARN each NodeManager serves container management. Here the leader serves it, and agents act on what it logs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from clew.adapters.api_contract.requests import LaunchWorker
from clew.adapters.yarn.container_logs import logs_url
from clew.adapters.yarn.listing import all_containers
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import YARN_PACKAGE, JavaError
from clew.adapters.yarn.rpc.large_replies import fill_in_steps
from clew.adapters.yarn.rpc.messages import applications as client
from clew.adapters.yarn.rpc.messages import containers as node
from clew.adapters.yarn.rpc.messages.records import ContainerId, ContainerState, ContainerStatus, Priority
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.messages.security import ContainerTokenIdentifier, Token
from clew.adapters.yarn.rpc.submission import SHUFFLE_SERVICE, launch_context
from clew.adapters.yarn.rpc.tokens import read_identifier
from clew.adapters.yarn.submission import build_launch
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import COMPLETE, GRANTED, STOPPING
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.errors import ClewError, ConflictError, UnavailableError
from clew.core.masters.commands import ReleaseContainer


async def get(call: RpcCall, request: client.GetContainerReportRequest) -> client.GetContainerReportResponse:
    container = await call.send(GetContainer(convert.container_text(request.container_id)))
    report = _report(call, logs_url(call, container.application_id), container)
    return client.GetContainerReportResponse(container_report=report)


async def list_all(call: RpcCall, request: client.GetApplicationAttemptReportRequest) -> client.GetContainersResponse:
    found = await all_containers(call, convert.attempt_text(request.application_attempt_id))
    response = client.GetContainersResponse(containers=[])
    url = logs_url(call, convert.application_text(request.application_attempt_id.application_id))
    await call.in_steps(fill_in_steps(response.containers, partial(_report, call, url), found))
    return response


async def start(call: RpcCall, request: node.StartContainersRequest) -> node.StartContainersResponse:
    outcomes, services = _Outcomes(), []
    for each in request.start_container_request:
        with outcomes.of(_container_id_in(each.container_token)) as container_id:
            context = launch_context(each.container_launch_context)
            if context.shuffle_secret is not None:
                services = [await _shuffle_service(call, container_id)]
            await call.send(LaunchWorker(container_id, *build_launch(call, context, master=False)))
    return node.StartContainersResponse(
        services_meta_data=services, succeeded_requests=outcomes.succeeded, failed_requests=outcomes.failed
    )


async def _shuffle_service(call: RpcCall, container_id: str) -> node.StringBytesMap:
    name = (await call.send(GetContainer(container_id))).assigned_node
    if (described := call.node(name)) and described.shuffle_port:
        return node.StringBytesMap(key=SHUFFLE_SERVICE, value=described.shuffle_port.to_bytes(4))
    call.service.server.cluster.require_level(2, "MapReduce's shuffle")
    problem = f"{name} has no shuffle service, which MapReduce's tasks need. Start its agent with --shuffle-port 13562."
    raise JavaError(f"{YARN_PACKAGE}InvalidAuxServiceException", problem)


async def stop(call: RpcCall, request: node.StopContainersRequest) -> node.StopContainersResponse:
    outcomes = _Outcomes()
    for each in request.container_id:
        with outcomes.of(each) as container_id:
            await _kill(call, await call.send(GetContainer(container_id)))
    return node.StopContainersResponse(succeeded_requests=outcomes.succeeded, failed_requests=outcomes.failed)


async def signal(call: RpcCall, request: node.SignalContainerRequest) -> Empty:
    """A request for a thread dump is accepted and not passed on. If it failed, MapReduce would not stop a hung task."""
    container = await call.send(GetContainer(convert.container_text(request.container_id)))
    if node.SignalContainerCommand(request.command) is not node.SignalContainerCommand.OUTPUT_THREAD_DUMP:
        await _kill(call, container)
    return Empty()


async def _kill(call: RpcCall, container: ContainerReport) -> None:
    # Hadoop's client stops its containers when it closes. Its attempt may have ended by then, so that a release would
    # be refused.
    if container.phase not in (STOPPING, COMPLETE):
        await call.send(ReleaseContainer(container.container_id, kill=True))


async def statuses(call: RpcCall, request: node.StopContainersRequest) -> node.GetContainerStatusesResponse:
    outcomes, found = _Outcomes(), []
    for each in request.container_id:
        with outcomes.of(each) as container_id:
            container = await call.send(GetContainer(container_id))
            if container.phase is GRANTED:
                raise ConflictError(f"{container_id} has not been started, so its node knows nothing of it.")
            found.append(status(container))
    return node.GetContainerStatusesResponse(status=found, failed_requests=outcomes.failed)


async def confirm_update(call: RpcCall, request: node.ContainerUpdateRequest) -> node.StopContainersResponse:
    """Only checks that the containers are live. A master is sent a new size after the node has applied it."""
    outcomes = _Outcomes()
    for token in request.update_container_token:
        with outcomes.of(_container_id_in(token)) as container_id:
            if (await call.send(GetContainer(container_id))).phase is COMPLETE:
                raise ConflictError(f"{container_id} has ended. Ask for a new container.")
    return node.StopContainersResponse(succeeded_requests=outcomes.succeeded, failed_requests=outcomes.failed)


def status(container: ContainerReport) -> ContainerStatus:
    return ContainerStatus(
        container_id=convert.container_id(container.container_id),
        state=_state(container),
        diagnostics=container.diagnostics,
        exit_status=ExitStatus.INVALID if container.exit_status is None else container.exit_status,
        capability=convert.resource(container.allocated_resource),
    )


def container_token(container_id: str) -> Token:
    """YARN's container token. Clew's holds only the id, since the master's own token authorises a start."""
    identifier = ContainerTokenIdentifier(container_id=convert.container_id(container_id))
    return Token(identifier=identifier.SerializeToString(), password=b"", kind="ContainerToken", service="")


def _container_id_in(token: Token) -> ContainerId:
    return read_identifier(ContainerTokenIdentifier, token.identifier).container_id


class _Outcomes:
    """Collects the result for each container, since one call may succeed for some and fail for others."""

    def __init__(self) -> None:
        self.succeeded: list[ContainerId] = []
        self.failed: list[node.ContainerExceptionMap] = []

    @contextmanager
    def of(self, container_id: ContainerId) -> Iterator[str]:
        try:
            yield convert.container_text(container_id)
        except UnavailableError:
            raise
        except ClewError as error:
            name = error.java_class if isinstance(error, JavaError) else f"{YARN_PACKAGE}InvalidContainerException"
            exception = node.SerializedException(message=str(error), trace="", class_name=name)
            self.failed.append(node.ContainerExceptionMap(container_id=container_id, exception=exception))
        else:
            self.succeeded.append(container_id)


def _state(container: ContainerReport) -> ContainerState:
    """YARN shows every live container as running."""
    return ContainerState.COMPLETE if container.phase is COMPLETE else ContainerState.RUNNING


def _report(call: RpcCall, url: str, container: ContainerReport) -> client.ContainerReport:
    return client.ContainerReport(
        container_id=convert.container_id(container.container_id),
        resource=convert.resource(container.allocated_resource),
        node_id=call.node_id(container.assigned_node),
        priority=Priority(priority=container.priority),
        creation_time=container.start_time,
        finish_time=container.finish_time,
        diagnostics_info=container.diagnostics,
        log_url=container.log_url,
        container_exit_status=container.exit_status or 0,
        container_state=_state(container),
        node_http_address=url,
    )
