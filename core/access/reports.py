"""Queries about tokens."""

from msgspec import Struct

from clew.core.access.tokens import Grant
from clew.core.queries.base import Query, QueryContext


class TokenReport(Struct, frozen=True):
    token_id: str
    grant: Grant
    issue_time: int
    expiry_time: int | None


class ListTokens(Query[list[TokenReport]], frozen=True):
    """The caller's valid tokens, or everyone's for an administrator. Their secrets are not included."""

    def answer(self, view: QueryContext) -> list[TokenReport]:
        return [
            TokenReport(token.id, token.grant, token.issue_time, token.expiry_time)
            for token in view.cluster.tokens.values()
            if view.caller.admin or token.grant.is_for_user(view.caller.user)
        ]
