"""Reads a log as whole decisions, with the transitions that replaying them causes."""

from contextlib import closing
from typing import NamedTuple

from clew.adapters.api_contract.decisions import Bookmark, DecisionHeader
from clew.adapters.history.caches import Caches
from clew.adapters.history.database import DamagedCacheError
from clew.adapters.history.replay_cursor import ReplayCursor, ReplayProgress
from clew.adapters.history.replica import StoredDecision
from clew.adapters.history.stamps import CacheStamp
from clew.adapters.log.interface import Log
from clew.core.errors import ConflictError, DamagedLogError, InvalidRequestError
from clew.core.events.base import Entry
from clew.core.queries.transitions import Transition, TransitionRecorder
from clew.core.state.cluster import Cluster

BATCH_EVENTS = 1_000
"""A read returns about this many events, or one decision if that is larger."""


class ReplayedDecision(NamedTuple):
    header: DecisionHeader
    entries: list[Entry]
    transitions: list[Transition]
    size: int
    """The bytes that its events take in the log."""


class DecisionCursor:
    """Starts from the newest snapshot before the bookmark. It does so again after an error, so reads can be retried."""

    def __init__(
        self, log: Log, caches: Caches, after: Bookmark, progress: ReplayProgress = lambda position: None
    ) -> None:
        self.bookmark = after
        """The end of the last decision that was returned."""
        self._log, self._caches, self._progress = log, caches, progress
        self._replay: _Replay | None = None

    def seek(self) -> None:
        """Replay up to the bookmark, and raise if it is not the end of a decision in this log."""
        self._replay_at_bookmark()

    def read(self, wait: float = 0) -> list[ReplayedDecision]:
        """The next decisions. Empty if the log has none, and none is committed within so many seconds."""
        try:
            return self._read(wait)
        except DamagedCacheError:
            # Finding the damage deleted the file, so the second try rebuilds it.
            return self._read(wait)

    def differs_from_log(self) -> bool:
        """Whether a new reader of the log finds more events than this cursor has read, or another last event."""
        if not self._replay:
            return False
        replica = self._replay.cursor.replica
        with closing(self._log.reader(after=replica.received)) as reader:
            return bool(reader.read()) or not CacheStamp.of(replica).matches(self._log)

    def close(self) -> None:
        if self._replay:
            self._replay.cursor.close()
        self._replay = None

    def _read(self, wait: float) -> list[ReplayedDecision]:
        replay = self._replay_at_bookmark()
        try:
            while replay.cursor.poll(wait, BATCH_EVENTS) and not replay.decisions:
                pass
        except BaseException as error:
            self.close()
            # The decisions before the damage are good. The next read meets it again.
            if not (isinstance(error, DamagedLogError) and replay.decisions):
                raise
        decisions, replay.decisions = replay.decisions, []
        if decisions:
            self.bookmark = decisions[-1].header.bookmark
        return decisions

    def _replay_at_bookmark(self) -> "_Replay":
        if self._replay and self._replay.cursor.is_current():
            return self._replay
        self.close()
        position = self.bookmark.position
        cursor = ReplayCursor(self._log, self._caches, self._caches.restore(position), self._progress)
        try:
            ended = cursor.advance(position)
            self.bookmark = _checked(self.bookmark, cursor.cluster, ended)
        except BaseException:
            cursor.close()
            raise
        self._replay = _Replay(cursor)
        return self._replay


class _Replay:
    """Observes a replay, and collects its decisions."""

    def __init__(self, cursor: ReplayCursor) -> None:
        self.cursor, self._transitions = cursor, TransitionRecorder(cursor.cluster)
        self.decisions: list[ReplayedDecision] = []
        cursor.replica.observer = self

    def before(self, decision: StoredDecision) -> None:
        pass

    def after(self, decision: StoredDecision) -> None:
        entries = [entry for entry, _ in decision]
        last, size = entries[-1], sum(len(value) for _, value in decision)
        header = DecisionHeader(
            last.position, last.time, self.cursor.cluster.id, last.epoch, last.actor, last.request_id
        )
        self.decisions.append(ReplayedDecision(header, entries, self._transitions.take(), size))


def _checked(wanted: Bookmark, cluster: Cluster, log_ended: bool) -> Bookmark:
    """The full bookmark of a state that was replayed up to the wanted position."""
    actual = Bookmark(cluster.position, cluster.time, cluster.id)
    if wanted.matches(actual):
        return actual
    if wanted.time is not None:
        raise ConflictError(
            f"The bookmark {wanted} is not from this log. Either the log is another cluster's, or it was restored from "
            "a backup older than the bookmark. Follow the right log, or empty the projection and start again from 0."
        )
    if log_ended:
        raise InvalidRequestError(f"The log ends at position {cluster.position:,}, so it has no {wanted.position:,}.")
    raise InvalidRequestError(
        f"Position {wanted.position:,} is in the middle of a decision. To start with all of that decision, pass "
        f"{cluster.position}, where the one before it ends."
    )
