"""Tokens of users and agents. The log holds what each one stands for, and never the secret that proves it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from clew.core.access.caller import Caller, Role
from clew.core.access.decisions import require_admin
from clew.core.commands.base import Command, Instruction, Query
from clew.core.errors import AccessDeniedError, AuthenticationError, ConflictError, InvalidRequestError
from clew.core.events.base import Event
from clew.core.values import limits
from clew.core.values.units import DAY, FOREVER

if TYPE_CHECKING:
    from clew.core.queries.base import QueryContext
    from clew.core.state.cluster import Cluster

USER_TOKEN_LIFE = 30 * DAY
DELEGATION_LIFE = DAY
DELEGATION_MAX_LIFE = 7 * DAY
TOKEN_ENDED = "The token has expired or was cancelled. Get another with `clew token create`."


class Grant(Struct, frozen=True, kw_only=True):
    """What a token stands for."""

    name: str
    """A user, or with `agent` a node."""
    groups: tuple[str, ...] = ()
    admin: bool = False
    agent: bool = False
    life_ms: int | None = None
    """How long the token lasts from its issue, and from each renewal. For ever if null."""
    renewer: str | None = None
    """Set on a delegation token: the only user who may renew it."""
    max_time: int | None = None
    """No renewal reaches past this."""

    def expiry(self, now: int) -> int | None:
        return None if self.life_ms is None else min(now + self.life_ms, self.max_time or FOREVER)


class Token(Struct):
    id: str
    grant: Grant
    issue_time: int
    expiry_time: int | None

    def caller(self) -> Caller:
        grant = self.grant
        if grant.agent:
            return Caller(grant.name, role=Role.AGENT, subject=grant.name, token_id=self.id)
        return Caller(grant.name, grant.groups, grant.admin, token_id=self.id)


class TokenIssued(Event, frozen=True):
    """A token was made. Its secret is derived from its id and the cluster's key, and is not logged."""

    token_id: str
    grant: Grant
    expiry_time: int | None

    def apply(self, cluster: Cluster) -> None:
        cluster.tokens[self.token_id] = Token(self.token_id, self.grant, cluster.time, self.expiry_time)
        cluster.set_timer(self.token_id, self.expiry_time)


class TokenRenewed(Event, frozen=True):
    """A token was given a later expiry."""

    token_id: str
    expiry_time: int | None

    def apply(self, cluster: Cluster) -> None:
        cluster.tokens[self.token_id].expiry_time = self.expiry_time
        cluster.set_timer(self.token_id, self.expiry_time)


class _TokenEnded(Event, frozen=True):
    token_id: str

    def apply(self, cluster: Cluster) -> None:
        del cluster.tokens[self.token_id]
        cluster.set_timer(self.token_id, None)


class TokenCancelled(_TokenEnded, frozen=True):
    """A token was withdrawn."""


class TokenExpired(_TokenEnded, frozen=True):
    """A token lapsed."""


class IssueToken(Instruction, frozen=True):
    token_id: str
    grant: Grant

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        grant = self.grant
        require_admin(caller, "create tokens")
        _require_own_token(cluster, caller)
        limits.require_word(grant.name, "The token's name")
        limits.require_count(grant.groups, "groups")
        for group in grant.groups:
            limits.require_word(group, "A group's name")
        limits.require_range(grant.life_ms, "The token's life in milliseconds", 1, limits.MAX_DURATION)
        if grant.agent and (grant.admin or grant.groups):
            raise InvalidRequestError("An agent's token speaks for its node alone: leave out admin and groups.")
        yield from _issue(cluster, self.token_id, grant, now)


class IssueDelegationToken(Instruction, frozen=True):
    token_id: str
    renewer: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        limits.require_length(self.renewer, "The renewer's name")
        _require_own_token(cluster, caller)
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
    """Make a token last its life again from now, and give its new expiry."""

    token_id: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        grant = valid_token(cluster, self.token_id, now).grant
        _require_own_token(cluster, caller)
        if grant.renewer is None:
            require_admin(caller, "renew a token that names no renewer")
        elif caller.user != grant.renewer:
            raise AccessDeniedError(f'Only "{grant.renewer}" may renew this token, and {caller.user} asked.')
        yield TokenRenewed(self.token_id, grant.expiry(now))

    def reply(self, view: QueryContext) -> int | None:
        return view.cluster.tokens[self.token_id].expiry_time


class CancelToken(Instruction, frozen=True):
    """Withdraw a token at once. Cancelling one that has already ended does nothing."""

    token_id: str

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        if self.token_id not in cluster.tokens:
            return
        grant = cluster.tokens[self.token_id].grant
        if grant.agent or caller.user not in (grant.name, grant.renewer):
            require_admin(caller, "cancel someone else's token")
        yield TokenCancelled(self.token_id)


class TokenReport(Struct, frozen=True):
    token_id: str
    grant: Grant
    issue_time: int
    expiry_time: int | None


class ListTokens(Query[list[TokenReport]], frozen=True):
    """The caller's valid tokens, or for an administrator everyone's. Their secrets are not among what is told."""

    def answer(self, view: QueryContext) -> list[TokenReport]:
        return [
            TokenReport(token.id, token.grant, token.issue_time, token.expiry_time)
            for token in view.cluster.tokens.values()
            if view.caller.admin or (token.grant.name == view.caller.user and not token.grant.agent)
        ]


def valid_token(cluster: Cluster, token_id: str, now: int) -> Token:
    token = cluster.tokens.get(token_id)
    if token is None or (token.expiry_time or FOREVER) <= now:
        raise AuthenticationError(TOKEN_ENDED)
    return token


def _issue(cluster: Cluster, token_id: str, grant: Grant, now: int) -> Iterator[Event]:
    earlier = cluster.tokens.get(token_id)
    if earlier is None:
        yield TokenIssued(token_id, grant, grant.expiry(now))
    elif replace(earlier.grant, max_time=grant.max_time) != grant:
        raise ConflictError("The request id was already used for a different token. Use a new one.")


def _require_own_token(cluster: Cluster, caller: Caller) -> None:
    """Otherwise a delegation token could outlive its limit by breeding."""
    token = cluster.tokens.get(caller.token_id or "")
    if token is not None and token.grant.renewer is not None:
        raise AccessDeniedError("A delegation token cannot be used to get or renew tokens. Use your own token.")
