"""Tickets that let a caller who cannot send a token see one application's logs, or its web pages, for a while.

A ticket names its holder and its expiry, and is signed for one application and one scope. It gives no right of its own:
each use is checked as the holder's, so it stops working when their token is cancelled.
"""

import hmac
from enum import StrEnum

from clew.adapters.server import credentials
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.core.access.caller import Caller
from clew.core.errors import AuthenticationError
from clew.core.values.units import HOUR

_CLAIMED = "as:"


class Scope(StrEnum):
    LOGS = "logs"
    PAGES = "pages"


LIFETIMES = {Scope.LOGS: HOUR, Scope.PAGES: 12 * HOUR}


def issue(service: Service, caller: Caller, application_id: str, scope: Scope) -> str:
    holder = caller.token_id or caller.subject or _CLAIMED + caller.user
    claims = f"{holder.encode().hex()}-{service.server.runtime.now() + LIFETIMES[scope]:x}"
    return _signed(service, claims, application_id, scope)


def verify(service: Service, ticket: str, application_id: str, scope: Scope) -> Caller:
    server, claims = service.server, ticket.rpartition("-")[0]
    if ticket.isascii() and hmac.compare_digest(ticket, _signed(service, claims, application_id, scope)):
        encoded_holder, expiry = claims.split("-")
        holder, now = bytes.fromhex(encoded_holder).decode(), server.runtime.now()
        if now < int(expiry, 16):
            if not holder.startswith(_CLAIMED):
                return credentials.caller_for(server.cluster, holder, now)
            if server.settings.auth is Auth.SIMPLE:
                return credentials.claimed(holder.removeprefix(_CLAIMED))
    raise AuthenticationError(f"The ticket has expired, or is not for the {scope} of {application_id}.")


def _signed(service: Service, claims: str, application_id: str, scope: Scope) -> str:
    signed = f"{service.server.cluster.id} {application_id} {scope} {claims}"
    return f"{claims}-{service.server.keys.derive('view ticket', signed.encode())[:16].hex()}"
