"""Who sent a request."""

from enum import StrEnum

from msgspec import Struct

from clew.core.formats.versions import VERSION


class Role(StrEnum):
    USER = "user"
    AGENT = "agent"
    MASTER = "master"
    CONTAINER = "container"


class Caller(Struct, frozen=True):
    user: str
    """For a master or a container, the owner of its application."""
    groups: tuple[str, ...] = ()
    admin: bool = False
    role: Role = Role.USER
    subject: str = ""
    """The node, attempt or container on whose behalf the caller acts. Empty for a user."""
    application_id: str | None = None
    """The only application that a master or a container may see."""
    token_id: str | None = None
    version: str = VERSION
    """The release of Clew that the caller runs."""

    @property
    def actor(self) -> str:
        """The name under which the caller's events are logged."""
        return self.user if self.role is Role.USER else f"{self.role}:{self.subject}"


CLEW = Caller("clew", admin=True)
"""The cluster itself, and whoever reads the log directly."""

USERS = frozenset({Role.USER})
USERS_AND_JOBS = frozenset({Role.USER, Role.MASTER, Role.CONTAINER})
MASTERS = frozenset({Role.MASTER})
USERS_AND_AGENTS = frozenset({Role.USER, Role.AGENT})
