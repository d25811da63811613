"""The routes for an application's attempts and their containers."""

from clew.adapters.yarn.rest.calls import RestCall
from clew.adapters.yarn.rest.json_types import Json, address, by_yarn_name, entries, key_if_any
from clew.core.applications.reports import AttemptReport, GetApplication, GetAttempt, ListAttempts
from clew.core.containers.reports import ContainerReport, GetContainer, ListLiveContainers
from clew.core.errors import AttemptNotFoundError, ContainerNotFoundError
from clew.core.ids import ApplicationId, AttemptId, ContainerId


async def list_attempts(call: RestCall) -> Json:
    application_id, owner = call.path["application_id"], await _owner(call)
    described = []
    for attempt in await call.send(ListAttempts(application_id)):
        master_id = attempt.master_container_id
        master = await call.send(GetContainer(master_id)) if master_id else None
        described.append(
            {
                "id": AttemptId(attempt.attempt_id).number,
                "appAttemptId": attempt.attempt_id,
                "appAttemptState": attempt.state,
                "startTime": attempt.start_time,
                "finishedTime": attempt.finish_time,
                "containerId": master_id or "",
                "nodeId": address(master.assigned_node if master else None),
                "nodeHttpAddress": address(master.host if master else None),
                "logsLink": log_link(call, master_id, owner) if master_id else "",
            }
        )
    return {"appAttempts": key_if_any("appAttempt", described)}


async def get_attempt(call: RestCall) -> Json:
    attempt, application_id = await _attempt(call), call.path["application_id"]
    masters_url = call.tracking_url(application_id, attempt.tracking_url, not attempt.finish_time)
    return _with_and_without_root(
        "appAttempt",
        {
            "appAttemptId": attempt.attempt_id,
            "appAttemptState": attempt.state,
            "host": attempt.host or "N/A",
            "rpcPort": attempt.rpc_port,
            "trackingUrl": masters_url or f"{call.server_url}/apps/{application_id}",
            "originalTrackingUrl": attempt.tracking_url or "N/A",
            "diagnosticsInfo": attempt.diagnostics,
            "amContainerId": attempt.master_container_id or "",
            "startedTime": attempt.start_time,
            "finishedTime": attempt.finish_time,
        },
    )


async def list_containers(call: RestCall) -> Json:
    """Lists only live containers, as YARN does."""
    containers = await call.send(ListLiveContainers((await _attempt(call)).attempt_id))
    owner, now = await _owner(call), call.now
    live = await call.encode_each(lambda each: _container(call, each, owner, now), containers)
    return _with_and_without_root("containers", key_if_any("container", live))


async def get_container(call: RestCall) -> Json:
    attempt, container_id = await _attempt(call), ContainerId(call.path["container_id"])
    if container_id.attempt_id != attempt.attempt_id:
        raise ContainerNotFoundError(f"{container_id} is not a container of {attempt.attempt_id}.")
    container = await call.send(GetContainer(str(container_id)))
    return _with_and_without_root("container", _container(call, container, await _owner(call), call.now))


def log_link(call: RestCall, container_id: str, owner: str) -> str:
    return f"{call.server_url}/node/containerlogs/{container_id}/{owner}"


async def _owner(call: RestCall) -> str:
    return (await call.send(GetApplication(call.path["application_id"]))).user


async def _attempt(call: RestCall) -> AttemptReport:
    application_id, attempt_id = ApplicationId(call.path["application_id"]), AttemptId(call.path["attempt_id"])
    if attempt_id.application_id != application_id:
        raise AttemptNotFoundError(f"{attempt_id} is not an attempt of {application_id}.")
    return await call.send(GetAttempt(str(attempt_id)))


def _with_and_without_root(root: str, fields: Json) -> Json:
    """Hadoop's releases and its manual disagree on whether these replies have a root key, so send both forms."""
    return {root: fields, **fields}


def _container(call: RestCall, container: ContainerReport, owner: str, now: int) -> Json:
    size, node = container.allocated_resource, address(container.assigned_node)
    return {
        "containerId": container.container_id,
        "containerState": container.state,
        "containerExitStatus": container.exit_status or 0,
        "diagnosticsInfo": container.diagnostics,
        "allocatedMB": size.memory_mb,
        "allocatedVCores": size.vcores,
        "allocatedResources": entries(by_yarn_name(size.as_dict())),
        "priority": container.priority,
        "assignedNodeId": node,
        "nodeId": node,
        "nodeHttpAddress": f"http://{address(container.host)}" if container.host else "",
        "startedTime": container.start_time,
        "finishedTime": container.finish_time,
        "elapsedTime": (container.finish_time or now) - container.start_time,
        "logUrl": log_link(call, container.container_id, owner),
    }
