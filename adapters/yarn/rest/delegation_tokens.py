"""The routes that create, renew and cancel delegation tokens."""

from msgspec import Struct
from starlette.responses import Response

from clew.adapters.api_contract.requests import CreateDelegationToken
from clew.adapters.yarn.credentials import DELEGATION_KIND
from clew.adapters.yarn.delegation_tokens import cancel_token, renew_token
from clew.adapters.yarn.rest.calls import RestCall
from clew.adapters.yarn.rest.error_responses import as_bad_request
from clew.adapters.yarn.rest.json_types import Json
from clew.core.access.tokens import DELEGATION_LIFE, DELEGATION_MAX_LIFE
from clew.core.errors import AuthenticationError, InvalidRequestError

_HEADER = "Hadoop-YARN-RM-Delegation-Token"


class _TokenRequestJson(Struct):
    renewer: str = ""


async def create(call: RestCall) -> Json:
    renewer = (await call.body(_TokenRequestJson, "delegation-token")).renewer
    issued = await call.send(CreateDelegationToken(renewer))
    assert issued.expiry_time is not None
    return {
        "token": issued.token,
        "kind": DELEGATION_KIND,
        "owner": call.caller.user,
        "renewer": renewer,
        "expiration-time": issued.expiry_time,
        "max-validity": issued.expiry_time - DELEGATION_LIFE + DELEGATION_MAX_LIFE,
    }


async def renew(call: RestCall) -> Json:
    with as_bad_request(AuthenticationError):
        return {"expiration-time": await renew_token(call, _token_in_header(call))}


async def cancel(call: RestCall) -> Response:
    with as_bad_request(AuthenticationError):
        await cancel_token(call, _token_in_header(call))
    return Response()


def _token_in_header(call: RestCall) -> str:
    """The token to renew or cancel. It is not the one that identifies the caller."""
    if _HEADER not in call.http.headers:
        raise InvalidRequestError(f"The request names no token. Put it in the header {_HEADER}.")
    return call.http.headers[_HEADER]
