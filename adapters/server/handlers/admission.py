"""Refuses new work while the backlog is at one of the server's limits, for everyone or for one user."""

from clew.adapters.server.settings import ServerSettings
from clew.core.access.caller import Caller, Role
from clew.core.errors import OverloadedError
from clew.core.state.backlog import Backlog, Load
from clew.core.values.units import format_size, plural


def effective_limit(caller: Caller, limit: int) -> int:
    """A master may go to twice a limit, so that applications that only wait cannot make a running one fail."""
    return 2 * limit if caller.role is Role.MASTER else limit


def require_room(backlog: Backlog, settings: ServerSettings, caller: Caller, more: Load) -> None:
    own, user = backlog.by_user.get(caller.user, Load()), f"{caller.user} has one user's"
    for load, most, backlog_mb, who, flag in (
        (backlog.total, settings.max_applications, settings.max_backlog_mb, "The cluster has its", "--max"),
        (own, settings.max_user_applications, settings.max_user_backlog_mb, user, "--max-user"),
    ):
        if more.applications and load.applications + more.applications > most:
            raise OverloadedError(
                f"{who} limit of {plural(most, 'live application')}. "
                f"Try again later, or ask an administrator to raise {flag}-applications."
            )
        most_mb = effective_limit(caller, backlog_mb)
        if more.size > 0 and load.size + more.size > most_mb << 20:
            raise OverloadedError(
                f"{who} limit of {format_size(most_mb)} for the commands, environments and asks of live applications. "
                f"Try later, ship large data as files, or ask an administrator to raise {flag}-backlog."
            )
