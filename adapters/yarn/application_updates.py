"""The changes to an application that YARN answers with the value that is now in force."""

from contextlib import suppress

from clew.adapters.yarn.calls import YarnCall
from clew.adapters.yarn.lifetimes import Lifetime, lifetime_of, parse_expiry_time
from clew.core.applications.commands import SetDeadline, SetPriority
from clew.core.applications.reports import GetApplication
from clew.core.errors import ConflictError


async def update_priority(call: YarnCall, application_id: str, priority: int) -> int:
    """As on YARN, this is no error for an application that has finished. The reply is the priority that it had."""
    with suppress(ConflictError):
        await call.send(SetPriority(application_id, priority))
    return (await call.send(GetApplication(application_id))).priority


async def update_lifetime(call: YarnCall, application_id: str, expiry_time: str) -> Lifetime:
    await call.send(SetDeadline(application_id, parse_expiry_time(expiry_time)))
    return lifetime_of(await call.send(GetApplication(application_id)), call.now)
