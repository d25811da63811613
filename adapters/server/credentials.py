"""Tokens as callers hold them: `clew_KEY.SUBJECT.SIGNATURE`.

The subject is a logged token's id, an attempt (for its master), a container, `owner_NAME` for whoever holds the key
file, or `agent_NODE` for an agent in a server's own process. The signature follows from the subject, the cluster's id
and the key, so no secret is ever stored.
"""

import getpass
import grp
import hmac
import os
import pwd
import time
from functools import cache, lru_cache
from urllib.parse import unquote

from clew.adapters.server.keys import Keys
from clew.core import ids
from clew.core.access.caller import Caller, Role
from clew.core.access.decisions import valid_token
from clew.core.applications.lifecycle import AttemptState
from clew.core.errors import AuthenticationError
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.cluster_ids import original_id
from clew.core.values.units import FOREVER, MINUTE

OWNER = "owner_"
OWN_AGENT = "agent_"
_PREFIX = "clew_"
_FINISH_RETRY = MINUTE


def token_for(keys: Keys, cluster_id: str, subject: str, key_id: str | None = None) -> str:
    # People and agents keep their tokens through `clew restore`. Jobs do not, since it ends them.
    scope = cluster_id if ids.application_of(subject) else original_id(cluster_id)
    signature = keys.derive("token", f"{scope}\0{subject}".encode(), key_id)
    return f"{_PREFIX}{key_id or keys.current}.{subject}.{signature[:24].hex()}"


def authenticate(keys: Keys, cluster: Cluster, token: str, now: int) -> Caller:
    return caller_for(cluster, _signed_subject(keys, cluster.id, token), now)


@lru_cache(maxsize=16_384)
def _signed_subject(keys: Keys, cluster_id: str, token: str) -> str:
    key_id, _, rest = token.removeprefix(_PREFIX).partition(".")
    subject = rest.rpartition(".")[0]
    due = token_for(keys, cluster_id, subject, key_id) if key_id in keys.ids and token.isascii() else ""
    if not due or not hmac.compare_digest(due, token):
        raise AuthenticationError("The token is not one of this cluster's. Get one with `clew token create`.")
    return subject


def caller_for(cluster: Cluster, subject: str, now: int) -> Caller:
    """Whom a subject's token stands for, while it is valid."""
    if subject.startswith(OWNER):
        user = subject.removeprefix(OWNER)
        return Caller(user, system_groups(user), admin=True, token_id=subject)
    if subject.startswith(OWN_AGENT):
        return claimed_agent(unquote(subject.removeprefix(OWN_AGENT)))
    application_id = ids.application_of(subject)
    if application_id is None:
        return valid_token(cluster, subject, now).caller()
    app = cluster.find_application(application_id)
    if app and subject in app.containers:
        return Caller(app.user, role=Role.CONTAINER, subject=subject, application_id=app.id)
    if app and app.attempt.id == subject and app.attempt.state not in (AttemptState.FAILED, AttemptState.KILLED):
        finished = app.attempt.finish_time or FOREVER
        if now < finished + _FINISH_RETRY:
            return Caller(app.user, role=Role.MASTER, subject=subject, application_id=app.id)
    raise AuthenticationError(f"{subject} has ended, and its token with it. {app.diagnostics if app else ''}".strip())


def may_be_valid_on_newer_state(keys: Keys, cluster: Cluster, token: str, committed: int) -> bool:
    """Whether a job's token was refused on a state that is not the last word. A refusal would end its master.

    Work that is signed for and not known was started by a later leader, and what is not committed may yet be lost.
    """
    try:
        subject = _signed_subject(keys, cluster.id, token)
    except AuthenticationError:
        return False
    if (application_id := ids.application_of(subject)) is None:
        return False
    app = cluster.find_application(application_id)
    if app is None or app.changed > committed:
        return True
    if subject.startswith("appattempt"):
        return ids.AttemptId(subject).number > app.attempt.number
    return cluster.finished_store.container(app.id, subject) is None


def claimed(user: str) -> Caller:
    """Under `--auth simple`. The account that runs the server is its administrator."""
    limits.require_word(user, "The user's name")
    return Caller(user, system_groups(user), admin=user == own_user())


def claimed_agent(node: str) -> Caller:
    limits.require_word(node, "The node's name")
    return Caller(node, role=Role.AGENT, subject=node)


@cache
def own_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"uid{os.getuid()}"


def system_groups(user: str) -> tuple[str, ...]:
    """The primary group first. An account is looked up once a minute, since that may go over the network."""
    return _groups(user, int(time.monotonic() // 60))


@lru_cache(maxsize=1024)
def _groups(user: str, minute: int) -> tuple[str, ...]:
    try:
        primary = pwd.getpwnam(user).pw_gid
        return tuple(
            grp.getgrgid(number).gr_name for number in dict.fromkeys([primary, *os.getgrouplist(user, primary)])
        )
    except KeyError:
        return ()
