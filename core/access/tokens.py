"""The claims of a user's or an agent's token, and its default lifetimes. The log holds the claims, never the secret."""

from msgspec import Struct

from clew.core.values.units import DAY, FOREVER

USER_TOKEN_LIFE = 30 * DAY
DELEGATION_LIFE = DAY
DELEGATION_MAX_LIFE = 7 * DAY
TOKEN_INVALID_MESSAGE = "The token has expired or was cancelled. Get another with `clew token create`."


class Grant(Struct, frozen=True, kw_only=True):
    """A token's claims: whom it identifies, with what rights, and for how long."""

    name: str
    """The user's name, or the node's if `agent` is set."""
    groups: tuple[str, ...] = ()
    admin: bool = False
    agent: bool = False
    life_ms: int | None = None
    """How long the token lasts from its issue, and from each renewal. For ever if null."""
    renewer: str | None = None
    """Set on a delegation token: the only user who may renew it."""
    max_time: int | None = None
    """The time beyond which the token cannot be renewed."""

    def is_for_user(self, user: str) -> bool:
        return self.name == user and not self.agent

    def expiry(self, now: int) -> int | None:
        return None if self.life_ms is None else min(now + self.life_ms, self.max_time or FOREVER)
