"""Permission checks. A `may_` function answers yes or no, and a `require_` function raises an error."""

from clew.core.access.acl import Acl
from clew.core.access.caller import Caller, Role
from clew.core.access.state import Token
from clew.core.access.tokens import TOKEN_INVALID_MESSAGE
from clew.core.applications.state import Application
from clew.core.errors import AccessDeniedError, AuthenticationError
from clew.core.queues.state import Queue
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER


def acl_allows(acl: Acl | None, caller: Caller) -> bool:
    return acl is not None and acl.allows(caller.user, caller.groups)


def may_administer(caller: Caller, queue: Queue) -> bool:
    return caller.admin or any(acl_allows(q.settings.administer, caller) for q in queue.chain)


def may_submit(caller: Caller, queue: Queue) -> bool:
    acls = [q.settings.submit for q in queue.chain if q.settings.submit is not None]
    return not acls or any(acl_allows(acl, caller) for acl in acls) or may_administer(caller, queue)


def may_view(cluster: Cluster, caller: Caller, app: Application) -> bool:
    return _has_right(cluster, caller, app, app.spec.view_acl)


def may_modify(cluster: Cluster, caller: Caller, app: Application) -> bool:
    return _has_right(cluster, caller, app, app.spec.modify_acl)


def _has_right(cluster: Cluster, caller: Caller, app: Application, acl: Acl) -> bool:
    if caller.role is not Role.USER:
        return caller.application_id == app.id
    if caller.admin or caller.user == app.user or acl_allows(acl, caller):
        return True
    return may_administer(caller, cluster.queues.nearest(app.queue))


def require_view(cluster: Cluster, caller: Caller, app: Application) -> None:
    if not may_view(cluster, caller, app):
        raise AccessDeniedError(f"{caller.actor} may not view {app.id}. Its owner, {app.user}, can set a view ACL.")


def require_modify(cluster: Cluster, caller: Caller, app: Application) -> None:
    if not may_modify(cluster, caller, app):
        raise AccessDeniedError(
            f"{caller.actor} may not change {app.id}. Ask its owner, {app.user}, or an administrator of {app.queue}."
        )


def require_submit(caller: Caller, queue: Queue) -> None:
    if not may_submit(caller, queue):
        raise AccessDeniedError(f"{caller.user} may not submit to {queue.path}. `clew queue acls` shows where you may.")


def require_admin(caller: Caller, action: str) -> None:
    if not caller.admin:
        raise AccessDeniedError(f"Only an administrator may {action}, and {caller.actor} is not one.")


def require_agent(caller: Caller, node: str) -> None:
    if not caller.admin and (caller.role, caller.subject) != (Role.AGENT, node):
        raise AccessDeniedError(
            f'{caller.actor} may not act as the agent of "{node}". Use a token from `clew token create --agent {node}`.'
        )


def require_valid_token(cluster: Cluster, token_id: str, now: int) -> Token:
    token = cluster.tokens.get(token_id)
    if token is None or (token.expiry_time or FOREVER) <= now:
        raise AuthenticationError(TOKEN_INVALID_MESSAGE)
    return token


def administers_plan(caller: Caller, queue: Queue) -> bool:
    plan = queue.settings.plan
    return may_administer(caller, queue) or (plan is not None and acl_allows(plan.administer, caller))
