"""Handles requests for tokens. The core decides who may have one, and the server signs it."""

from clew.adapters.api_contract.history import ListEvents
from clew.adapters.api_contract.requests import CreateDelegationToken, CreateToken, GetMasterToken, IssuedToken
from clew.adapters.server.credentials import token_for
from clew.adapters.server.service import Service
from clew.core.access.caller import CLEW, Caller
from clew.core.access.commands import CancelToken, IssueDelegationToken, IssueToken
from clew.core.access.events import TokenIssued
from clew.core.access.tokens import USER_TOKEN_LIFE, Grant
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.spec import Kind
from clew.core.errors import InvalidRequestError, NotFoundError
from clew.core.values import limits


class TokenHandlers:
    def __init__(self, service: Service) -> None:
        self._service, self._server = service, service.server
        service.handle(CreateToken, self._create)
        service.handle(CreateDelegationToken, self._delegate)
        service.handle(CancelToken, self._cancel)
        service.handle(GetMasterToken, self._for_master)

    async def _create(self, request: CreateToken, caller: Caller) -> IssuedToken:
        if (request.user is None) == (request.agent is None):
            raise InvalidRequestError("A token is for a user or for an agent. Name exactly one of them.")
        for_agent = request.agent is not None
        life = USER_TOKEN_LIFE if request.life_ms is None and not for_agent else request.life_ms
        name = request.user or request.agent or ""
        grant = Grant(name=name, groups=request.groups, admin=request.admin, agent=for_agent, life_ms=life)
        return self._issue(IssueToken(self._id_for(request.request_id, caller), grant), caller)

    async def _delegate(self, request: CreateDelegationToken, caller: Caller) -> IssuedToken:
        return self._issue(IssueDelegationToken(self._id_for(request.request_id, caller), request.renewer), caller)

    async def _cancel(self, request: CancelToken, caller: Caller) -> None:
        """Cancelling a token twice succeeds. An unknown id fails, or a typo would leave the intended token valid."""
        is_valid = request.token_id in self._server.require_leader().cluster.tokens
        if not is_valid and not await self._was_issued(request.token_id):
            raise NotFoundError(f'"{request.token_id[:80]}" is not a token that was issued. See `clew token list`.')
        self._service.execute(request, caller)

    async def _was_issued(self, token_id: str) -> bool:
        """Search the log, since the state forgets tokens that have expired or been cancelled."""
        await self._server.require_leader().wait_until_durable()
        search = ListEvents(types=(TokenIssued.__name__,), subject=token_id, limit=1)
        return bool((await self._service.call(search, CLEW)).events)

    async def _for_master(self, request: GetMasterToken, caller: Caller) -> str | None:
        cluster = self._server.require_leader().cluster
        app = cluster.application(request.application_id)
        if (app.spec.kind, app.state, app.user) != (Kind.UNMANAGED, ApplicationState.ACCEPTED, caller.user):
            return None
        return token_for(self._server.keys, cluster.id, app.attempt.id)

    def _id_for(self, request_id: str | None, caller: Caller) -> str:
        """The id of the valid token that this request has already created, or else a new id.

        The first half of an id is derived from the request id, so a later leader can find it. The second half is
        random, so repeating a request cannot recreate a token that was cancelled.
        """
        server = self._server
        unique = server.runtime.random(8).hex()
        if request_id is None:
            return f"token_{unique}"
        limits.require_length(request_id, "The request id")
        prefix = "token_" + server.keys.digest(f"token request of {caller.user}", request_id.encode())[:16]
        return next(
            (each for each in server.require_leader().cluster.tokens if each.startswith(prefix)), prefix + unique
        )

    def _issue(self, command: IssueToken | IssueDelegationToken, caller: Caller) -> IssuedToken:
        self._service.execute(command, caller)
        cluster = self._server.cluster
        token = cluster.tokens[command.token_id]
        return IssuedToken(token_for(self._server.keys, cluster.id, token.id), token.id, token.expiry_time)
