"""Delegation tokens. They are Clew's own, and also serve as bearer tokens."""

from msgspec import Struct
from starlette.responses import Response

from clew.adapters.api_contract.requests import CreateDelegationToken
from clew.adapters.yarn.rest.calls import Exchange
from clew.adapters.yarn.rest.error_responses import as_bad_request
from clew.adapters.yarn.rest.json_types import Json
from clew.core.access.commands import CancelToken, RenewToken
from clew.core.access.tokens import DELEGATION_LIFE, DELEGATION_MAX_LIFE
from clew.core.errors import AuthenticationError, InvalidRequestError

_HEADER = "Hadoop-YARN-RM-Delegation-Token"


class _Wanted(Struct):
    renewer: str = ""


async def create(exchange: Exchange) -> Json:
    renewer = (await exchange.body(_Wanted, "delegation-token")).renewer
    issued = await exchange.call(CreateDelegationToken(renewer))
    assert issued.expiry_time is not None
    return {
        "token": issued.token,
        "kind": "RM_DELEGATION_TOKEN",
        "owner": exchange.caller.user,
        "renewer": renewer,
        "expiration-time": issued.expiry_time,
        "max-validity": issued.expiry_time - DELEGATION_LIFE + DELEGATION_MAX_LIFE,
    }


async def renew(exchange: Exchange) -> Json:
    with as_bad_request(AuthenticationError):
        return {"expiration-time": await exchange.call(RenewToken(_named(exchange)))}


async def cancel(exchange: Exchange) -> Response:
    with as_bad_request(AuthenticationError):
        await exchange.call(CancelToken(_named(exchange)))
    return Response()


def _named(exchange: Exchange) -> str:
    """The id of the token that the call is about, which is not the one that says who calls."""
    if _HEADER not in exchange.http.headers:
        raise InvalidRequestError(f"The request names no token. Put it in the header {_HEADER}.")
    return exchange.service.authenticate(exchange.http.headers[_HEADER]).token_id or ""
