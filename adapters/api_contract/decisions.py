"""The query behind `clew.follow`: the log as whole decisions, each with its events and transitions."""

import re
from typing import Any, NamedTuple

from msgspec import Struct

from clew.adapters.api_contract.history import HistoryQuery
from clew.core.errors import InvalidRequestError
from clew.core.queries.transitions import Transition

_BOOKMARK = re.compile(r"(\d{1,18})(?::(\d{1,18}):(.{0,200}))?", re.ASCII)


class Bookmark(NamedTuple):
    """The end of a decision in one particular log.

    A position alone cannot show that a log was restored or replaced, since the new log has the same positions.
    """

    position: int
    time: int | None = None
    """None if only the position is known. Any log that has a decision ending there then matches."""
    cluster_id: str = ""
    """As of the position. A restore changes it, so a bookmark from before the backup stays valid."""

    @staticmethod
    def parse(given: int | str) -> "Bookmark":
        match = _BOOKMARK.fullmatch(str(given))
        if not match:
            raise InvalidRequestError(
                f"{str(given)[:80]!r} is neither a position nor a bookmark. Pass 0 to start at the log's beginning."
            )
        position, time, cluster_id = match.groups()
        return Bookmark(int(position), None if time is None else int(time), cluster_id or "")

    def matches(self, actual: "Bookmark") -> bool:
        return self.position == actual.position if self.time is None else self == actual

    def __str__(self) -> str:
        return str(self.position) if self.time is None else f"{self.position}:{self.time}:{self.cluster_id}"


class DecisionHeader(Struct, frozen=True):
    position: int
    """Of its last event."""
    time: int
    cluster_id: str
    epoch: int
    actor: str | None
    """Null, like `request_id`, if the caller may see none of its events."""
    request_id: str | None

    @property
    def bookmark(self) -> Bookmark:
        return Bookmark(self.position, self.time, self.cluster_id)


class DecisionEvent(Struct, frozen=True):
    position: int
    type: str
    fields: dict[str, Any]
    """An encrypted value that is not empty is replaced by the word `sealed`."""


class DecisionPage(Struct, frozen=True):
    """Whole decisions, oldest first. Each event and transition is part of the first whose position is not lower.

    The lists are flat so that a server can encode even one very large decision in time slices.
    """

    decisions: list[DecisionHeader]
    events: list[DecisionEvent]
    transitions: list[Transition]
    bookmark: str
    """How far the log has been read. For the next page, send it as `after`."""
    more: bool
    """Whether more of the log may be left. If so, even an empty page is not the last."""


class ListDecisions(HistoryQuery[DecisionPage], frozen=True):
    """The next decisions, with the events and transitions that the caller may see. Those with neither are left out."""

    after: str = "0"
    """A bookmark, or the position at which a decision ends."""
    wait_ms: int = 0
    """How long to wait for a decision if there is none yet. A server waits 30 seconds at most."""
