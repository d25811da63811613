"""YARN's delegation tokens. They are ordinary Clew tokens with a renewer, so they also work as bearer tokens."""

from clew.adapters.yarn.calls import YarnCall
from clew.core.access.commands import CancelToken, RenewToken
from clew.core.errors import AuthenticationError


class InvalidTokenError(AuthenticationError):
    """The client presented a token that is forged, cancelled or expired."""

    def __init__(self, message: str = "The token is not one of this cluster's. Get one with `clew token create`."):
        super().__init__(message)


async def renew_token(call: YarnCall, token: str) -> int | None:
    """Return the new expiry time, or None for a token that never expires."""
    return await call.send(RenewToken(_token_id(call, token)))


async def cancel_token(call: YarnCall, token: str) -> None:
    await call.send(CancelToken(_token_id(call, token)))


def _token_id(call: YarnCall, token: str) -> str:
    """YARN's clients send the whole token, and Clew's commands take its id."""
    try:
        return call.service.authenticate(token).token_id or ""
    except AuthenticationError as error:
        raise InvalidTokenError(str(error)) from None
