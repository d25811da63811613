"""The client protocol's calls about delegation tokens."""

from clew.adapters.api_contract.requests import CreateDelegationToken
from clew.adapters.yarn.rpc.calls import Call
from clew.adapters.yarn.rpc.messages import security as wire
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.tokens import InvalidTokenError, user_token
from clew.core.access.commands import CancelToken, RenewToken
from clew.core.errors import AuthenticationError
from clew.core.values.units import FOREVER


async def create(call: Call, request: wire.GetDelegationTokenRequest) -> wire.GetDelegationTokenResponse:
    issued = await call.send(CreateDelegationToken(request.renewer))
    return wire.GetDelegationTokenResponse(token=user_token(issued.token, call.caller.user, request.renewer))


async def renew(call: Call, request: wire.RenewDelegationTokenRequest) -> wire.RenewDelegationTokenResponse:
    expiry = await call.send(RenewToken(_id_of(call, request.token)))
    return wire.RenewDelegationTokenResponse(new_expiry_time=expiry or FOREVER)


async def cancel(call: Call, request: wire.RenewDelegationTokenRequest) -> Empty:
    await call.send(CancelToken(_id_of(call, request.token)))
    return Empty()


def _id_of(call: Call, token: wire.Token) -> str:
    try:
        return call.service.authenticate(token.password.decode(errors="replace")).token_id or ""
    except AuthenticationError as error:
        raise InvalidTokenError(str(error)) from None
