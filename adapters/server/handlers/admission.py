"""Admission control: refuses new work while the backlog is at a limit, the cluster's or one user's."""

from clew.adapters.server.settings import ServerSettings
from clew.core.access.caller import Caller, Role
from clew.core.errors import OverloadedError
from clew.core.state.backlog_memory import Backlog, BacklogUsage
from clew.core.values.units import format_size, plural


def effective_limit(caller: Caller, limit: int) -> int:
    """A master may use twice a limit, so that a backlog of waiting applications cannot make a running one fail."""
    return 2 * limit if caller.role is Role.MASTER else limit


def require_within_limits(backlog: Backlog, settings: ServerSettings, caller: Caller, added: BacklogUsage) -> None:
    own, user = backlog.by_user.get(caller.user, BacklogUsage()), f"{caller.user} has reached the per-user"
    for load, max_applications, backlog_mb, who, flag in (
        (backlog.total, settings.max_applications, settings.max_backlog_mb, "The cluster has reached its", "--max"),
        (own, settings.max_user_applications, settings.max_user_backlog_mb, user, "--max-user"),
    ):
        if added.applications and load.applications + added.applications > max_applications:
            raise OverloadedError(
                f"{who} limit of {plural(max_applications, 'live application')}. "
                f"Try again later, or ask an administrator to raise {flag}-applications."
            )
        max_mb = effective_limit(caller, backlog_mb)
        if added.size > 0 and load.size + added.size > max_mb << 20:
            raise OverloadedError(
                f"{who} limit of {format_size(max_mb)} for the commands, environments and asks of live applications. "
                f"Try later, ship large data as files, or ask an administrator to raise {flag}-backlog."
            )
