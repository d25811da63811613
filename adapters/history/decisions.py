"""Answers `ListDecisions` for all of a server's followers.

Transitions come from a replay, and a replay cannot go back. So the newest decisions of each replay are kept, and
followers that are near each other, as all those at the end of the log are, share one.
"""

from collections import OrderedDict
from collections.abc import Iterator

from msgspec.structs import replace

from clew.adapters.api_contract.decisions import Bookmark, DecisionEvent, DecisionPage
from clew.adapters.history.caches import Caches
from clew.adapters.history.decision_cursor import BATCH_EVENTS, DecisionCursor, ReplayedDecision
from clew.adapters.history.events import PAGE_BYTES, redacted_fields
from clew.adapters.history.replay_cursor import ReplayProgress
from clew.adapters.log.interface import Log
from clew.core.audit.visibility import Audience
from clew.core.errors import DamagedLogError

MAX_REPLAYS = 4
"""A follower that is far from all of these replaces the least recently used, with one that starts at a snapshot."""
KEPT_EVENTS = 10_000
KEPT_BYTES = 2**23


class SharedReplays:
    def __init__(self, log: Log, caches: Caches, progress: ReplayProgress) -> None:
        self._log, self._caches, self._progress = log, caches, progress
        self._replays: list[_BufferedReplay] = []
        """The most recently used is last."""

    def read(self, after: Bookmark) -> tuple[list[ReplayedDecision], Bookmark, bool]:
        """A page of decisions, the bookmark at its end, and whether more may follow."""
        replay = self._replay_for(after)
        found, events, size = [], 0, 0
        try:
            for decision in replay.decisions_after(after.position):
                found.append(decision)
                events, size = events + len(decision.entries), size + decision.size
                if events >= BATCH_EVENTS or size >= PAGE_BYTES:
                    break
            else:
                return found, replay.cursor.bookmark, False
        except DamagedLogError:
            # The decisions before the damage are good. The next page meets it again.
            if not found:
                raise
        return found, found[-1].header.bookmark, True

    def close(self) -> None:
        while self._replays:
            self._replays.pop().cursor.close()

    def _replay_for(self, after: Bookmark) -> "_BufferedReplay":
        usable = [each for each in self._replays if each.has(after)]
        if replay := max(usable, key=lambda each: each.cursor.bookmark.position, default=None):
            self._replays.remove(replay)
        else:
            replay = _BufferedReplay(DecisionCursor(self._log, self._caches, after, self._progress))
        self._replays.append(replay)
        if len(self._replays) > MAX_REPLAYS:
            self._replays.pop(0).cursor.close()
        return replay


class _BufferedReplay:
    def __init__(self, cursor: DecisionCursor) -> None:
        cursor.seek()
        self.cursor = cursor
        self._kept: OrderedDict[int, tuple[Bookmark, ReplayedDecision]] = OrderedDict()
        """Each decision with the bookmark just before it, by that bookmark's position."""
        self._bytes = 0

    def has(self, after: Bookmark) -> bool:
        kept = self._kept.get(after.position)
        return after.matches(kept[0] if kept else self.cursor.bookmark)

    def decisions_after(self, position: int) -> Iterator[ReplayedDecision]:
        while position in self._kept or self._read_more():
            _, decision = self._kept[position]
            position = decision.header.position
            yield decision

    def _read_more(self) -> bool:
        before = self.cursor.bookmark
        while self._bytes > KEPT_BYTES or before.position - next(iter(self._kept), before.position) > KEPT_EVENTS:
            _, (_, oldest) = self._kept.popitem(last=False)
            self._bytes -= oldest.size
        decisions = self.cursor.read()
        for decision in decisions:
            self._kept[before.position] = before, decision
            before, self._bytes = decision.header.bookmark, self._bytes + decision.size
        return bool(decisions)


def decision_page(
    decisions: list[ReplayedDecision], bookmark: Bookmark, more: bool, audience: Audience | None
) -> DecisionPage:
    """The decisions as the audience may see them. With none, nothing is left out but encrypted values."""
    page = DecisionPage([], [], [], str(bookmark), more)
    for header, entries, transitions, _ in decisions:
        if audience:
            entries = list(filter(audience.may_see, entries))
            transitions = list(filter(audience.may_see_transition, transitions))
        if entries or transitions:
            page.decisions.append(header if entries else replace(header, actor=None, request_id=None))
            page.events.extend(DecisionEvent(each.position, each.type, redacted_fields(each.event)) for each in entries)
            page.transitions.extend(transitions)
    return page
