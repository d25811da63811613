"""Creates and checks bearer tokens, which have the form `clew_KEY.SUBJECT.SIGNATURE`.

The subject says whom the token stands for:
- the id of a logged token, for a user or an agent;
- an attempt's id, for its master, or a container's id;
- `owner_NAME`, for whoever holds the key file;
- `agent_NODE`, for an agent in the server's own process.

The signature is an HMAC of the subject and the cluster's id, so no token is ever stored.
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
from clew.core.access.decisions import require_valid_token
from clew.core.applications.lifecycle import AttemptState
from clew.core.errors import AuthenticationError
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.cluster_ids import original_id
from clew.core.values.units import FOREVER, MINUTE

OWNER = "owner_"
OWN_AGENT = "agent_"
_PREFIX = "clew_"
_FINISH_RETRY_WINDOW = MINUTE
"""A master's token stays valid this long after its attempt has finished, so that it can retry its last call."""


def token_for(keys: Keys, cluster_id: str, subject: str, key_id: str | None = None) -> str:
    # The tokens of users and agents stay valid after `clew restore`. Those of jobs do not, since it ends the jobs.
    scope = cluster_id if ids.application_of(subject) else original_id(cluster_id)
    signature = keys.derive("token", f"{scope}\0{subject}".encode(), key_id)
    return f"{_PREFIX}{key_id or keys.current}.{subject}.{signature[:24].hex()}"


def authenticate(keys: Keys, cluster: Cluster, token: str, now: int) -> Caller:
    return caller_for(cluster, _signed_subject(keys, cluster.id, token), now)


@lru_cache(maxsize=16_384)
def _signed_subject(keys: Keys, cluster_id: str, token: str) -> str:
    key_id, _, rest = token.removeprefix(_PREFIX).partition(".")
    subject = rest.rpartition(".")[0]
    expected = token_for(keys, cluster_id, subject, key_id) if key_id in keys.ids and token.isascii() else ""
    if not expected or not hmac.compare_digest(expected, token):
        raise AuthenticationError("The token is not one of this cluster's. Get one with `clew token create`.")
    return subject


def caller_for(cluster: Cluster, subject: str, now: int) -> Caller:
    """The caller that a subject stands for. Raises if its token has expired, or its job has ended."""
    if subject.startswith(OWNER):
        user = subject.removeprefix(OWNER)
        return Caller(user, system_groups(user), admin=True, token_id=subject)
    if subject.startswith(OWN_AGENT):
        return claimed_agent(unquote(subject.removeprefix(OWN_AGENT)))
    application_id = ids.application_of(subject)
    if application_id is None:
        return require_valid_token(cluster, subject, now).caller()
    app = cluster.find_application(application_id)
    if app and subject in app.containers:
        return Caller(app.user, role=Role.CONTAINER, subject=subject, application_id=app.id)
    if app and app.attempt.id == subject and app.attempt.state not in (AttemptState.FAILED, AttemptState.KILLED):
        finished = app.attempt.finish_time or FOREVER
        if now < finished + _FINISH_RETRY_WINDOW:
            return Caller(app.user, role=Role.MASTER, subject=subject, application_id=app.id)
    raise AuthenticationError(
        f"{subject} has ended, so its token has expired. {app.diagnostics if app else ''}".strip()
    )


def may_be_valid_on_newer_state(keys: Keys, cluster: Cluster, token: str, committed: int) -> bool:
    """Whether a job's token, refused on this state, might be valid on the state that ends up in the log.

    A master exits when its token is refused, so the refusal must be certain. It is not if the token names work that
    this server has not heard of, which a later leader may have started, or if the job's end is not yet committed.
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
    """The caller for a user name that `--auth simple` trusts. The account that runs the server is an administrator."""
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
    """The account's groups, primary first. They are cached for a minute, since the lookup may use the network."""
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
