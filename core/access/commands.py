"""Issuing, renewing and cancelling tokens."""

from collections.abc import Iterator

from msgspec.structs import replace

from clew.core.access.caller import Caller
from clew.core.access.decisions import require_admin, require_valid_token
from clew.core.access.events import TokenCancelled, TokenIssued, TokenRenewed
from clew.core.access.tokens import DELEGATION_LIFE, DELEGATION_MAX_LIFE, Grant
from clew.core.commands.base import Command
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError
from clew.core.events.base import Event
from clew.core.queries.base import QueryContext
from clew.core.state.cluster import Cluster
from clew.core.values import limits


class IssueToken(Command[None], frozen=True):
    """Create a token for a user or an agent. Only an administrator may."""

    token_id: str
    grant: Grant

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        grant = self.grant
        require_admin(caller, "create tokens")
        _require_not_delegated(cluster, caller)
        limits.require_word(grant.name, "The token's name")
        limits.require_count(grant.groups, "groups")
        for group in grant.groups:
            limits.require_word(group, "A group's name")
        limits.require_range(grant.life_ms, "The token's life in milliseconds", 1, limits.MAX_DURATION)
        if grant.agent and (grant.admin or grant.groups):
            raise InvalidRequestError("An agent's token is valid only for its node: leave out admin and groups.")
        yield from _issue(cluster, self.token_id, grant, now)


class IssueDelegationToken(Command[None], frozen=True):
    """Create a short-lived token with the caller's own rights, which the named user may renew."""

    token_id: str
    renewer: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        limits.require_length(self.renewer, "The renewer's name")
        _require_not_delegated(cluster, caller)
        grant = Grant(
            name=caller.user,
            groups=caller.groups,
            admin=caller.admin,
            life_ms=DELEGATION_LIFE,
            renewer=self.renewer,
            max_time=now + DELEGATION_MAX_LIFE,
        )
        yield from _issue(cluster, self.token_id, grant, now)


class RenewToken(Command[int | None], frozen=True):
    """Extend a token by its lifetime from now, and return its new expiry time."""

    token_id: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        grant = require_valid_token(cluster, self.token_id, now).grant
        _require_not_delegated(cluster, caller)
        if grant.renewer is None:
            require_admin(caller, "renew a token that names no renewer")
        elif caller.user != grant.renewer:
            raise AccessDeniedError(f'Only "{grant.renewer}" may renew this token, and {caller.user} asked.')
        yield TokenRenewed(self.token_id, grant.expiry(now))

    def reply(self, view: QueryContext) -> int | None:
        return view.cluster.tokens[self.token_id].expiry_time


class CancelToken(Command[None], frozen=True):
    """Revoke a token at once. Cancelling one that has already ended does nothing."""

    token_id: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        if self.token_id not in cluster.tokens:
            return
        grant = cluster.tokens[self.token_id].grant
        if grant.agent or caller.user not in (grant.name, grant.renewer):
            require_admin(caller, "cancel someone else's token")
        yield TokenCancelled(self.token_id)


def _issue(cluster: Cluster, token_id: str, grant: Grant, now: int) -> Iterator[Event]:
    earlier = cluster.tokens.get(token_id)
    if earlier is None:
        yield TokenIssued(token_id, grant, grant.expiry(now))
    elif replace(earlier.grant, max_time=grant.max_time) != grant:
        raise ConflictError("The request id was already used for a different token. Use a new one.")


def _require_not_delegated(cluster: Cluster, caller: Caller) -> None:
    """Refuse a caller who uses a delegation token, which could otherwise outlive its limit by issuing new ones."""
    token = cluster.tokens.get(caller.token_id or "")
    if token is not None and token.grant.renewer is not None:
        raise AccessDeniedError("A delegation token cannot be used to get or renew tokens. Use your own token.")
