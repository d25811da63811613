"""Refuses new work while the backlog is at one of the server's limits, for everyone or for one user."""

from clew.adapters.server.settings import ServerSettings
from clew.core.backlog import Backlog, Load
from clew.core.errors import OverloadedError
from clew.core.units import format_size, plural


def require_room(backlog: Backlog, settings: ServerSettings, user: str, more: Load) -> None:
    for load, percent, who, flag in (
        (backlog.total, 100, "The cluster has its", ""),
        (backlog.by_user.get(user, Load()), settings.max_user_percent, f"{user} has one user's", "--max-user-percent"),
    ):
        most = _part(settings.max_applications, percent)
        if more.applications and load.applications + more.applications > most:
            raise OverloadedError(
                f"{who} limit of {plural(most, 'live application')}. "
                f"Try again later, or ask an administrator to raise {flag or '--max-applications'}."
            )
        most_mb = _part(settings.max_backlog_mb, percent)
        if more.size > 0 and load.size + more.size > most_mb << 20:
            raise OverloadedError(
                f"{who} limit of {format_size(most_mb)} for the commands, environments and asks of live applications. "
                f"Try later, ship large data as files, or ask an administrator to raise {flag or '--max-backlog'}."
            )


def _part(limit: int, percent: int) -> int:
    """Rounded up, so that it is never nothing."""
    return -(-limit * percent // 100)
