"""The routes that get and set an application's state, queue, priority and lifetime."""

from msgspec import Struct

from clew.adapters.yarn.application_updates import update_lifetime, update_priority
from clew.adapters.yarn.lifetimes import lifetime_of
from clew.adapters.yarn.rest.applications import LIFETIME, application_in_path, timeout_json
from clew.adapters.yarn.rest.calls import RestCall, one_of
from clew.adapters.yarn.rest.error_responses import as_bad_request, as_plain_text
from clew.adapters.yarn.rest.json_types import Json
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.lifecycle import ApplicationState
from clew.core.errors import InvalidRequestError, QueueNotFoundError


class _StateJson(Struct):
    state: str
    diagnostics: str = ""


class _QueueJson(Struct):
    queue: str


class _PriorityJson(Struct):
    priority: int


class _TimeoutJson(Struct, rename="camel"):
    type: str
    expiry_time: str


async def get_state(call: RestCall) -> Json:
    return {"state": (await application_in_path(call)).state}


async def set_state(call: RestCall) -> Json:
    """YARN answers 202 while a kill is in progress. Here a kill is complete once it is logged, so it gets 200."""
    body = await call.body(_StateJson, "appstate")
    if body.state == ApplicationState.KILLED:
        with as_plain_text():
            await call.send(KillApplication(call.path["application_id"], body.diagnostics))
    elif body.state != (await application_in_path(call)).state:
        raise InvalidRequestError("The only state that an application can be put in is KILLED.")
    return await get_state(call)


async def get_queue(call: RestCall) -> Json:
    return {"queue": (await application_in_path(call)).queue}


async def set_queue(call: RestCall) -> Json:
    body = await call.body(_QueueJson, "appqueue")
    with as_plain_text(), as_bad_request(QueueNotFoundError):
        await call.send(MoveApplication(call.path["application_id"], body.queue))
    return await get_queue(call)


async def get_priority(call: RestCall) -> Json:
    return {"priority": (await application_in_path(call)).priority}


async def set_priority(call: RestCall) -> Json:
    body = await call.body(_PriorityJson, "applicationpriority")
    with as_plain_text():
        return {"priority": await update_priority(call, call.path["application_id"], body.priority)}


async def list_timeouts(call: RestCall) -> Json:
    return {"timeouts": {"timeout": [await _timeout(call)]}}


async def get_timeout(call: RestCall) -> Json:
    _require_lifetime(call.path["type"])
    return {"timeout": await _timeout(call)}


async def set_timeout(call: RestCall) -> Json:
    body = await call.body(_TimeoutJson, "timeout")
    _require_lifetime(body.type)
    with as_plain_text():
        return {"timeout": timeout_json(await update_lifetime(call, call.path["application_id"], body.expiry_time))}


def _require_lifetime(kind: str) -> None:
    one_of(kind, [LIFETIME], "a type of timeout")


async def _timeout(call: RestCall) -> Json:
    return timeout_json(lifetime_of(await application_in_path(call), call.now))
