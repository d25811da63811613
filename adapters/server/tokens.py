"""Handing out tokens. The core decides who may have one, and only the server can sign it."""

from clew.adapters.api.requests import CreateDelegationToken, CreateToken, GetMasterToken, IssuedToken
from clew.adapters.server.credentials import token_for
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.access.tokens import USER_TOKEN_LIFE, Grant, IssueDelegationToken, IssueToken
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.spec import Kind
from clew.core.errors import InvalidRequestError


class Tokens:
    def __init__(self, service: Service) -> None:
        self._service, self._member = service, service.member
        service.handle(CreateToken, self._create)
        service.handle(CreateDelegationToken, self._delegate)
        service.handle(GetMasterToken, self._for_master)

    async def _create(self, request: CreateToken, caller: Caller) -> IssuedToken:
        if (request.user is None) == (request.agent is None):
            raise InvalidRequestError("A token is for a user or for an agent. Name exactly one of them.")
        for_agent = request.agent is not None
        life = USER_TOKEN_LIFE if request.life_ms is None and not for_agent else request.life_ms
        name = request.user or request.agent or ""
        grant = Grant(name=name, groups=request.groups, admin=request.admin, agent=for_agent, life_ms=life)
        return self._issue(IssueToken(self._new_id(), grant), caller)

    async def _delegate(self, request: CreateDelegationToken, caller: Caller) -> IssuedToken:
        return self._issue(IssueDelegationToken(self._new_id(), request.renewer), caller)

    async def _for_master(self, request: GetMasterToken, caller: Caller) -> str | None:
        cluster = self._member.leading().cluster
        app = cluster.application(request.application_id)
        if (app.spec.kind, app.state, app.user) != (Kind.UNMANAGED, ApplicationState.ACCEPTED, caller.user):
            return None
        return token_for(self._member.keys, cluster.id, app.attempt.id)

    def _new_id(self) -> str:
        return f"token_{self._member.around.random(8).hex()}"

    def _issue(self, command: IssueToken | IssueDelegationToken, caller: Caller) -> IssuedToken:
        self._service.execute(command, caller)
        cluster = self._member.cluster
        token = cluster.tokens[command.token_id]
        return IssuedToken(token_for(self._member.keys, cluster.id, token.id), token.id, token.expiry_time)
