"""Format levels, and the release of Clew that introduced each.

A format level names one version of every schema. The log records its level, the leader writes that level's schemas,
and only an administrator raises it. Readers can therefore be upgraded before the log holds anything new.
"""

import re
from functools import lru_cache
from typing import Annotated, TypeVar

from clew.core.errors import InvalidRequestError, UpgradeRequiredError

VERSION = "0.2.0"
RELEASES = {1: "0.1.0", 2: "0.2.0"}
"""For each format level, the first release that knows it."""
FORMAT_LEVEL = max(RELEASES)
"""The newest level that this release knows."""
FIRST_VERSION = RELEASES[1]
"""The only release whose clients, agents and servers do not send their version."""

T = TypeVar("T")
IGNORABLE = "ignorable"
Ignorable = Annotated[T, IGNORABLE]
"""Marks a field whose value may be dropped, such as a measurement.

The value is left out of a log whose level lacks the field, and of a request to a server that is too old for it. In
those cases a value in any other new field is refused.
"""

_VERSION = re.compile(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})[\w.+-]{0,32}", re.ASCII)


@lru_cache(maxsize=64)
def level_of(version: str | None) -> int:
    """The newest format level that both this release and the given one know. None stands for the first release."""
    numbers = version_numbers(version or FIRST_VERSION)
    return max((level for level, first in RELEASES.items() if version_numbers(first) <= numbers), default=1)


def version_numbers(version: str) -> tuple[int, ...]:
    match = _VERSION.fullmatch(version)
    if not match:
        raise InvalidRequestError(f"{version[:80]!r} is not a version of Clew, such as {VERSION}.")
    return tuple(map(int, match.groups()))


def upgrade_required(what: str, needed: int, level: int) -> UpgradeRequiredError:
    return UpgradeRequiredError(
        f"{what} needs format level {needed}, and this cluster is at level {level}. "
        "An administrator can raise it with `clew upgrade`."
    )
