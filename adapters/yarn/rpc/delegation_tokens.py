"""The client protocol's handlers for delegation tokens."""

from clew.adapters.api_contract.requests import CreateDelegationToken
from clew.adapters.yarn.delegation_tokens import cancel_token, renew_token
from clew.adapters.yarn.rpc.calls import RpcCall
from clew.adapters.yarn.rpc.messages import security as wire
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.adapters.yarn.rpc.tokens import user_token
from clew.core.values.units import FOREVER


async def create(call: RpcCall, request: wire.GetDelegationTokenRequest) -> wire.GetDelegationTokenResponse:
    issued = await call.send(CreateDelegationToken(request.renewer))
    return wire.GetDelegationTokenResponse(token=user_token(issued.token, call.caller.user, request.renewer))


async def renew(call: RpcCall, request: wire.RenewDelegationTokenRequest) -> wire.RenewDelegationTokenResponse:
    expiry = await renew_token(call, _clew_token(request.token))
    return wire.RenewDelegationTokenResponse(new_expiry_time=expiry or FOREVER)


async def cancel(call: RpcCall, request: wire.RenewDelegationTokenRequest) -> Empty:
    await cancel_token(call, _clew_token(request.token))
    return Empty()


def _clew_token(token: wire.Token) -> str:
    return token.password.decode(errors="replace")
