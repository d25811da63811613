"""An application's state, queue, priority and lifetime, each of which can be read and set."""

from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from clew.adapters.yarn.rest.applications import LIFETIME, lifetime, named
from clew.adapters.yarn.rest.calls import Exchange, one_of
from clew.adapters.yarn.rest.error_responses import as_bad_request, as_text
from clew.adapters.yarn.rest.json_types import Json
from clew.core.applications.commands import KillApplication, MoveApplication, SetDeadline, SetPriority
from clew.core.applications.lifecycle import ApplicationState
from clew.core.errors import ConflictError, InvalidRequestError, QueueNotFoundError
from clew.core.values.units import SECOND


class _State(Struct):
    state: str
    diagnostics: str = ""


class _Queue(Struct):
    queue: str


class _Priority(Struct):
    priority: int


class _Timeout(Struct, rename="camel"):
    type: str
    expiry_time: str


async def get_state(exchange: Exchange) -> Json:
    return {"state": (await named(exchange)).state}


async def set_state(exchange: Exchange) -> Json:
    """A kill is complete once it is logged, so there is never a 202."""
    wanted = await exchange.body(_State, "appstate")
    if wanted.state == ApplicationState.KILLED:
        with as_text():
            await exchange.call(KillApplication(exchange.path["application_id"], wanted.diagnostics))
    elif wanted.state != (await named(exchange)).state:
        raise InvalidRequestError("The only state that an application can be put in is KILLED.")
    return await get_state(exchange)


async def get_queue(exchange: Exchange) -> Json:
    return {"queue": (await named(exchange)).queue}


async def set_queue(exchange: Exchange) -> Json:
    wanted = await exchange.body(_Queue, "appqueue")
    with as_text(), as_bad_request(QueueNotFoundError):
        await exchange.call(MoveApplication(exchange.path["application_id"], wanted.queue))
    return await get_queue(exchange)


async def get_priority(exchange: Exchange) -> Json:
    return {"priority": (await named(exchange)).priority}


async def set_priority(exchange: Exchange) -> Json:
    """For an application that has ended, YARN tells the priority that it had."""
    wanted = await exchange.body(_Priority, "applicationpriority")
    with as_text(), suppress(ConflictError):
        await exchange.call(SetPriority(exchange.path["application_id"], wanted.priority))
    return await get_priority(exchange)


async def list_timeouts(exchange: Exchange) -> Json:
    return {"timeouts": {"timeout": [lifetime(await named(exchange), exchange.now)]}}


async def get_timeout(exchange: Exchange) -> Json:
    _require_lifetime(exchange.path["type"])
    return {"timeout": lifetime(await named(exchange), exchange.now)}


async def set_timeout(exchange: Exchange) -> Json:
    wanted = await exchange.body(_Timeout, "timeout")
    _require_lifetime(wanted.type)
    with as_text():
        await exchange.call(SetDeadline(exchange.path["application_id"], _instant(wanted.expiry_time)))
    return {"timeout": lifetime(await named(exchange), exchange.now)}


def _require_lifetime(kind: str) -> None:
    one_of(kind, [LIFETIME], "a type of timeout")


def _instant(text: str) -> int:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return round(time.timestamp() * SECOND)
    raise InvalidRequestError(f"{text[:80]!r} is not a time with its zone, such as 2030-01-01T09:00:00.000+0000.")
