"""Access control lists."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct


class Acl(Struct, frozen=True):
    """Who is allowed: everyone, or these users and the members of these groups. The default is nobody."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    everyone: bool = False

    @staticmethod
    def parse(text: str) -> Acl:
        """Parse Hadoop's `users groups` form. The first space separates the two, so the text must not be trimmed."""
        users, _, groups = text.partition(" ")
        if "*" in (users.strip(), groups.strip()):
            return EVERYONE
        return Acl(_names(users), _names(groups))

    def allows(self, user: str, groups: Iterable[str]) -> bool:
        return self.everyone or user in self.users or any(group in self.groups for group in groups)

    def __str__(self) -> str:
        return "*" if self.everyone else f"{','.join(self.users)} {','.join(self.groups)}"


def _names(text: str) -> tuple[str, ...]:
    return tuple(sorted({name.strip() for name in text.split(",")} - {""}))


EVERYONE = Acl(everyone=True)
NOBODY = Acl()
