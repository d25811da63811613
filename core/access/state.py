"""The state of a token. Only events change it."""

from msgspec import Struct

from clew.core.access.caller import Caller, Role
from clew.core.access.tokens import Grant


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
