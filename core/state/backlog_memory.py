"""Estimates how much of the leader's memory each user's live applications take, so that a server can limit it.

Only what users can make large is counted: commands, environments, and lists of names.
"""

from collections.abc import Sequence

from msgspec import Struct

from clew.core.applications.asks import Demand
from clew.core.applications.spec import ApplicationSpec, Launch

_BYTES_PER_STRING = 56
"""Python's overhead for a string, besides its characters."""
_BYTES_PER_FILE = 512
_BYTES_PER_ASK = 256
_BYTES_PER_DEPENDENCY = 256


class BacklogUsage(Struct):
    applications: int = 0
    size: int = 0
    """In bytes."""


class Backlog:
    def __init__(self) -> None:
        self.total = BacklogUsage()
        self.by_user: dict[str, BacklogUsage] = {}

    def add(self, user: str, size: int, applications: int = 0) -> None:
        """Add to the user's usage and to the total. Negative amounts subtract."""
        own = self.by_user.get(user) or self.by_user.setdefault(user, BacklogUsage())
        for usage in (own, self.total):
            usage.size += size
            usage.applications += applications
        if not own.applications:
            del self.by_user[user]


def submission_size(spec: ApplicationSpec, sealed_env: bytes) -> int:
    view, modify = spec.view_acl, spec.modify_acl
    names = spec.labels + spec.tags + spec.nodes + spec.avoid_nodes
    names += view.users + view.groups + modify.users + modify.groups
    dependencies = len(spec.after) + len(spec.after_failure) + len(spec.after_any)
    return (
        launch_size(spec.launch, sealed_env)
        + _strings_size(names)
        + len(spec.array or "")
        + _BYTES_PER_DEPENDENCY * dependencies
    )


def launch_size(launch: Launch, sealed_env: bytes) -> int:
    texts = launch.command + launch.keep + ((launch.output,) if launch.output else ())
    return _strings_size(texts) + _BYTES_PER_FILE * len(launch.files) + len(sealed_env)


def ask_size(demand: Demand) -> int:
    return _BYTES_PER_ASK + _strings_size(demand.labels + demand.hosts + demand.racks)


def _strings_size(strings: Sequence[str]) -> int:
    return len("".join(strings).encode(errors="replace")) + _BYTES_PER_STRING * len(strings) if strings else 0
