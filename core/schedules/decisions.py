"""Who may see and change a schedule, whose rights it runs with, and the limits on schedules."""

from msgspec.structs import replace

from clew.core.access.acl import Acl
from clew.core.access.caller import Caller, Role
from clew.core.access.decisions import acl_allows, may_administer
from clew.core.access.state import Token
from clew.core.errors import AccessDeniedError, ConflictError, ScheduleNotFoundError, suggestion
from clew.core.schedules.definition import Credential, Login, Overlap, name_of, owner_of, schedule_id
from clew.core.schedules.state import Schedule
from clew.core.state.cluster import Cluster
from clew.core.values import limits
from clew.core.values.units import FOREVER, format_size, plural

MAX_SCHEDULES = 5_000
MAX_SCHEDULES_PER_USER = 200
MAX_SIZE_MB = 32
"""For the commands and environments of all schedules, which every snapshot holds."""
MAX_SIZE_MB_PER_USER = 2
MAX_OVERLAPPING = 100


def may_view(cluster: Cluster, caller: Caller, schedule: Schedule) -> bool:
    return _has_right(cluster, caller, schedule, schedule.spec.view_acl)


def may_modify(cluster: Cluster, caller: Caller, schedule: Schedule) -> bool:
    return _has_right(cluster, caller, schedule, schedule.spec.modify_acl)


def may_view_history(cluster: Cluster, caller: Caller, full_id: str, position: int) -> bool:
    """A view ACL covers only what happened under the definition that has it. The owner sees everything."""
    if caller.role is not Role.USER:
        return False
    if caller.admin or caller.user == owner_of(full_id):
        return True
    schedule = cluster.schedules.get(full_id)
    return schedule is not None and position >= schedule.defined and may_view(cluster, caller, schedule)


def _has_right(cluster: Cluster, caller: Caller, schedule: Schedule, acl: Acl) -> bool:
    if caller.user == schedule.user or acl_allows(acl, caller):
        return True
    return may_administer(caller, cluster.queues.nearest(schedule.queue))


def viewable(cluster: Cluster, caller: Caller, name: str) -> Schedule:
    schedule = _find(cluster, caller, name)
    if not may_view(cluster, caller, schedule):
        raise AccessDeniedError(
            f"{caller.actor} may not view the schedule {schedule.id}. Its owner can set a view ACL."
        )
    return schedule


def modifiable(cluster: Cluster, caller: Caller, name: str) -> Schedule:
    schedule = _find(cluster, caller, name)
    if not may_modify(cluster, caller, schedule):
        raise AccessDeniedError(
            f"{caller.actor} may not change the schedule {schedule.id}. "
            f"Ask its owner, or an administrator of {schedule.queue}."
        )
    return schedule


def _find(cluster: Cluster, caller: Caller, name: str) -> Schedule:
    limits.require_length(name, "The schedule's name", 2 * limits.MAX_NAME)
    if schedule := cluster.schedules.get(schedule_id(name, caller.user)):
        return schedule
    same_name = (each for each in cluster.schedules.values() if each.name == name_of(name))
    other = next((each for each in same_name if may_view(cluster, caller, each)), None)
    own = (each.name for each in cluster.schedules.values() if each.user == caller.user)
    hint = f' Did you mean "{other.id}"?' if other else suggestion(name, own)
    raise ScheduleNotFoundError(
        f"There is no schedule {schedule_id(name, caller.user)}.{hint or ' `clew schedule list` shows which exist.'}"
    )


def require_room(cluster: Cluster, new_id: str, user: str, size: int) -> None:
    """Refuse to add or replace a schedule if that would pass a limit, the user's or the cluster's."""
    others = [each for each in cluster.schedules.values() if each.id != new_id]
    for who, schedules, most, most_mb in (
        (user, [each for each in others if each.user == user], MAX_SCHEDULES_PER_USER, MAX_SIZE_MB_PER_USER),
        ("The cluster", others, MAX_SCHEDULES, MAX_SIZE_MB),
    ):
        if len(schedules) >= most:
            raise ConflictError(f"{who} has {plural(most, 'schedule')}, which is the limit. Remove one first.")
        if sum(each.size for each in schedules) + size > most_mb << 20:
            raise ConflictError(
                f"{who} may have {format_size(most_mb)} of commands and environments in schedules, and this one would "
                "pass that. Ship large data as files, or remove a schedule."
            )


def overlap_problem(cluster: Cluster, schedule: Schedule) -> str | None:
    """Why the schedule's live applications keep it from submitting another, if they do."""
    live, overlap = cluster.live_applications_of(schedule), schedule.timetable.overlap
    if live and overlap is Overlap.SKIP:
        return f"The last run, {live[-1].id}, has not ended."
    if len(live) >= MAX_OVERLAPPING and overlap is Overlap.ALLOW:
        return f"{MAX_OVERLAPPING} runs have not ended, which is the limit. The oldest is {live[0].id}."
    return None


def login_of(cluster: Cluster, caller: Caller) -> Login:
    token = cluster.tokens.get(caller.token_id or "")
    if token is None:
        return Login(Credential.KEY_FILE if caller.token_id else Credential.NAME, None, caller.admin)
    if token.grant.renewer is not None:
        raise AccessDeniedError(
            "A schedule would outlive a delegation token, so one cannot add it. Use your own token."
        )
    return Login(Credential.TOKEN, token.id, caller.admin)


def owner_token(cluster: Cluster, schedule: Schedule, time: int) -> Token | None:
    """The token that defined the schedule if it is valid at the time, and otherwise the newest of the owner's that is.

    So a schedule outlives the replacement of a token, and stops when its owner is locked out.
    """

    def is_valid(token: Token) -> bool:
        grant = token.grant
        return grant.is_for_user(user) and grant.renewer is None and (token.expiry_time or FOREVER) > time

    user, original = schedule.user, cluster.tokens.get(schedule.login.token_id or "")
    if original and is_valid(original):
        return original
    return next(filter(is_valid, reversed(cluster.tokens.values())), None)


def owner_by_token(cluster: Cluster, schedule: Schedule, now: int) -> Caller:
    """The owner with their present groups. Only a schedule that an administrator defined can run as one."""
    token = owner_token(cluster, schedule, now)
    if token is None:
        raise AccessDeniedError(
            f"{schedule.user} has no valid token. The schedule runs again once an administrator creates one."
        )
    return replace(token.caller(), admin=token.grant.admin and schedule.login.admin)
