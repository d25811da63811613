"""Containers: their reports in the client protocol, and the protocol in which a master starts and stops them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from clew.adapters.api_contract.requests import LaunchWorker
from clew.adapters.yarn.listing import all_containers
from clew.adapters.yarn.rpc import convert
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.java_exceptions import YARN
from clew.adapters.yarn.rpc.large_replies import filled
from clew.adapters.yarn.rpc.messages import applications as client
from clew.adapters.yarn.rpc.messages import containers as node
from clew.adapters.yarn.rpc.messages.records import ContainerId, ContainerState, ContainerStatus, Priority
from clew.adapters.yarn.rpc.messages.security import ContainerTokenIdentifier, Token
from clew.adapters.yarn.rpc.submission import launch_context
from clew.adapters.yarn.rpc.tokens import read_identifier
from clew.adapters.yarn.submission import build_launch
from clew.core.containers.exits import ExitStatus
from clew.core.containers.lifecycle import COMPLETE, GRANTED, STOPPING
from clew.core.containers.reports import ContainerReport, GetContainer
from clew.core.errors import ClewError, ConflictError, UnavailableError
from clew.core.masters.commands import ReleaseContainer


async def get(call: RpcCall, request: client.GetContainerReportRequest) -> client.GetContainerReportResponse:
    container = await call.send(GetContainer(convert.container_text(request.container_id)))
    return client.GetContainerReportResponse(container_report=_report(call, container))


async def list_of_attempt(
    call: RpcCall, request: client.GetApplicationAttemptReportRequest
) -> client.GetContainersResponse:
    found = await all_containers(call, convert.attempt_text(request.application_attempt_id))
    response = client.GetContainersResponse(containers=[])
    await call.in_steps(filled(response.containers, partial(_report, call), found))
    return response


async def start(call: RpcCall, request: node.StartContainersRequest) -> node.StartContainersResponse:
    outcomes = _Outcomes()
    for each in request.start_container_request:
        with outcomes.of(_named_by(each.container_token)) as container_id:
            launch, env = build_launch(launch_context(each.container_launch_context), call.port, master=False)
            await call.send(LaunchWorker(container_id, launch, env))
    return node.StartContainersResponse(succeeded_requests=outcomes.succeeded, failed_requests=outcomes.failed)


async def stop(call: RpcCall, request: node.StopContainersRequest) -> node.StopContainersResponse:
    outcomes = _Outcomes()
    for each in request.container_id:
        with outcomes.of(each) as container_id:
            # Hadoop's client stops its containers as it closes, by when its attempt may be over and unable to ask.
            if (await call.send(GetContainer(container_id))).phase not in (STOPPING, COMPLETE):
                await call.send(ReleaseContainer(container_id, kill=True))
    return node.StopContainersResponse(succeeded_requests=outcomes.succeeded, failed_requests=outcomes.failed)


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
    """A master learns of a new size only once the node has it, so there is nothing left to do."""
    outcomes = _Outcomes()
    for token in request.update_container_token:
        with outcomes.of(_named_by(token)) as container_id:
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


def token_of(container_id: str) -> Token:
    """It only names the container. Whether a caller may start that is for the cluster to say."""
    identifier = ContainerTokenIdentifier(container_id=convert.container_id(container_id))
    return Token(identifier=identifier.SerializeToString(), password=b"", kind="ContainerToken", service="")


def _named_by(token: Token) -> ContainerId:
    return read_identifier(ContainerTokenIdentifier, token.identifier).container_id


class _Outcomes:
    """A call to a node succeeds or fails for each container by itself."""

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
            thrown = node.SerializedException(
                message=str(error), trace="", class_name=f"{YARN}InvalidContainerException"
            )
            self.failed.append(node.ContainerExceptionMap(container_id=container_id, exception=thrown))
        else:
            self.succeeded.append(container_id)


def _state(container: ContainerReport) -> ContainerState:
    """YARN shows every live container as running."""
    return ContainerState.COMPLETE if container.phase is COMPLETE else ContainerState.RUNNING


def _report(call: RpcCall, container: ContainerReport) -> client.ContainerReport:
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
        node_http_address=call.server_url,
    )
