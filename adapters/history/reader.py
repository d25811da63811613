"""Answers any query as of any position or time in a log. Every call blocks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from clew.adapters.api_contract import history
from clew.adapters.api_contract.decisions import Bookmark, DecisionPage, ListDecisions
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.avro.event_codec import decode
from clew.adapters.history.audits import audit, list_waits
from clew.adapters.history.cached_replica import CachedReplica
from clew.adapters.history.caches import Caches
from clew.adapters.history.database import DamagedCacheError
from clew.adapters.history.decisions import SharedReplays, decision_page
from clew.adapters.history.events import count_events, list_events
from clew.adapters.history.indexer import Indexer
from clew.adapters.history.node_losses import lost_containers
from clew.adapters.history.replay_cursor import STRIDE, ReplayCursor, ReplayProgress
from clew.adapters.history.usage import usage, use_over_time, waiting_peak
from clew.adapters.history.verification import verify
from clew.adapters.log.interface import Log
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_admin
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.audit.visibility import Audience
from clew.core.errors import DamagedLogError, InvalidRequestError, UnavailableError
from clew.core.queries.base import Query, QueryContext
from clew.core.scheduling.why import Explanation
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState
from clew.core.values.request import Request
from clew.core.values.units import FOREVER

R = TypeVar("R")

RECENT_STATES = 3
"""How many replayed states are kept, so that a query for a slightly later point continues from one of them."""
USERS_AT_ONCE = 4
_INDEXED_FOR_A_PAGE = 4 * STRIDE


class Reply(NamedTuple, Generic[R]):
    value: R
    position: int


class HistoryReader(Protocol):
    def ask(
        self, request: Request[R], caller: Caller, at: AsOf | None, now: int, abandoned: threading.Event
    ) -> Reply[R]:
        """Answer a query as of `at`.

        With no `at`, it is answered at the end of the log, and a live cluster's time is `now` if that is later.
        `abandoned` is set when the caller has gone, and the call may then raise `AbandonedError`.
        """


class AbandonedError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("The query was stopped, since its caller had disconnected.")


class CheckCaches(history.HistoryQuery[None], frozen=True):
    """Read every cache file to its end, and delete those that are damaged. Only the server itself asks this."""


class QueryClass(StrEnum):
    """Each class of query has its own processes and queue, so that slow queries of one cannot delay another."""

    STATES = "states"
    INDEX = "index"
    DECISIONS = "decisions"
    VERIFICATION = "verification"

    @staticmethod
    def of(request: Request[Any], at: AsOf | None = None) -> "QueryClass":
        if isinstance(request, history.VerifyLog | CheckCaches):
            return QueryClass.VERIFICATION
        if isinstance(request, ListDecisions):
            return QueryClass.DECISIONS
        if at is not None or isinstance(request, Query | history.GetUsage):
            return QueryClass.STATES
        return QueryClass.INDEX

    @property
    def concurrency(self) -> int:
        """How many queries of this class run at once, each for a different user."""
        return USERS_AT_ONCE if self is QueryClass.STATES else 1


class InProcessReader:
    """A `HistoryReader` that replays on the calling thread, one query at a time."""

    def __init__(self, log: Log, caches: Caches, progress: ReplayProgress = lambda position: None) -> None:
        self.log, self._caches, self._progress = log, caches, progress
        self._recent: list[ReplayCursor] = []
        self._indexer: Indexer | None = None
        self._followed = SharedReplays(log, caches, progress)
        self._first_time = 0
        self._lock = threading.Lock()

    def view(self, at: AsOf | None, caller: Caller) -> QueryContext:
        """A private copy of the state after the last whole decision up to `at`, or at the end of the log."""
        with self._lock:
            cursor = self._retry_on_damage(lambda: self._cursor_at(at))
            self._recent.remove(cursor)
        cursor.stop()
        return _view(cursor.cluster, caller, at, 0)

    def ask(
        self,
        request: Request[R],
        caller: Caller,
        at: AsOf | None = None,
        now: int = 0,
        abandoned: threading.Event | None = None,
    ) -> Reply[R]:
        if not isinstance(request, Query | history.HistoryQuery):
            raise InvalidRequestError("Only a query can be asked of the past, or of a log with no server.")
        with self._lock:
            if abandoned and abandoned.is_set():
                raise AbandonedError
            if not all(each.is_current() for each in (*self._recent, self._indexer) if each):
                self.close()
            value, position = self._retry_on_damage(lambda: self._answer(request, caller, at, now))
        if isinstance(request, history.ListEvents) and at is None:
            _require_reached(request.after > position and not value.more, position, request.after + 1)
        return Reply(value, position)

    def close(self) -> None:
        for cursor in self._recent:
            cursor.close()
        if self._indexer:
            self._indexer.close()
        self._followed.close()
        self._recent, self._indexer = [], None

    def _retry_on_damage(self, work: Callable[[], R]) -> R:
        """Finding damage deletes the file, so a retry rebuilds it. The archive and the index may each need one."""
        for _ in range(2):
            try:
                return work()
            except DamagedCacheError:
                self.close()
        return work()

    def _answer(self, request: Request[Any], caller: Caller, at: AsOf | None, now: int) -> tuple[Any, int]:
        if isinstance(request, CheckCaches):
            self._caches.check()
            return None, 0
        if isinstance(request, history.VerifyLog):
            require_admin(caller, "verify the log")
            # The reply's position is 0. A damaged log may claim any, and the client's later calls would wait for it.
            return verify(self.log, self._caches, request, at, self._progress), 0
        if isinstance(request, ListDecisions):
            return self._next_decisions(request, caller, at)
        if (
            isinstance(request, history.ListEvents)
            and at is None
            and caller.admin
            and not (request.newest or request.search)
        ):
            return self._next_events(request, caller)
        replica = self._replica_at(at, QueryClass.of(request))
        view = _view(replica.cluster, caller, at, now)
        answer, position = self._dispatch(request, replica, view), view.cluster.position
        if isinstance(answer, Explanation) and answer.state not in LIVE_STATES:
            answer = replace(answer, waits=self._answer(history.ListWaits(answer.application_id), caller, at, now)[0])
        return answer, position

    def _dispatch(self, request: Request[Any], replica: CachedReplica, view: QueryContext) -> object:
        if isinstance(request, Query):
            return request.answer(view)
        if isinstance(request, history.GetUsage):
            return usage(request, replica.archive, view)
        with self._indexing() as indexer:
            index = indexer.index
        if isinstance(request, history.ListEvents):
            return list_events(request, index, view)
        if isinstance(request, history.CountEvents):
            return count_events(request, index, view)
        if isinstance(request, history.ListLostContainers):
            return lost_containers(request, index, view)
        if isinstance(request, history.GetAudit):
            return audit(request, index, view)
        if isinstance(request, history.ListWaits):
            return list_waits(request, index, view)
        if isinstance(request, history.GetUseOverTime):
            return use_over_time(request, index, view, self._first_event_time())
        if isinstance(request, history.GetWaitingPeak):
            return waiting_peak(request, index, view, self._first_event_time())
        if isinstance(request, history.GetDecisionEnd):
            following = index.find([], request.position - 1, view.cluster.position + 1)
            return next((at for at, value in following if decode(value, at).ends_decision), request.position)
        if isinstance(request, history.GetLogSpan):
            cluster = view.cluster
            return history.LogSpan(self._first_event_time() if cluster.position else 0, cluster.time, cluster.position)
        raise TypeError(f"Nothing handles {type(request).__name__}.")

    def _next_events(self, request: history.ListEvents, caller: Caller) -> tuple[history.EventPage, int]:
        """An administrator's page of events, which indexes only as far as it needs.

        No ACL has to be checked against the current state, so the first page of a long or damaged log need not wait for
        its end.
        """
        with self._indexing() as indexer:
            target = max(indexer.received, request.after) + _INDEXED_FOR_A_PAGE
        try:
            with self._indexing() as indexer:
                ended = indexer.advance(target)
        except DamagedLogError:
            with self._indexing() as indexer:
                if indexer.cluster.position <= request.after:
                    raise
            ended = False
        page = list_events(request, indexer.index, _view(indexer.cluster, caller, None, 0))
        unread = not ended and (request.before is None or page.position < request.before - 1)
        return replace(page, more=page.more or unread), indexer.cluster.position

    def _next_decisions(self, request: ListDecisions, caller: Caller, at: AsOf | None) -> tuple[DecisionPage, int]:
        """As for events, the ACLs that apply are those at the end of the log."""
        if at is not None:
            raise InvalidRequestError("Decisions are listed from `after` to the end of the log. Leave out `at`.")
        decisions, bookmark, more = self._followed.read(Bookmark.parse(request.after))
        filtered = decisions and not caller.admin
        audience = Audience(_view(self._cursor_at(None).cluster, caller, None, 0)) if filtered else None
        return decision_page(decisions, bookmark, more, audience), bookmark.position

    def _replica_at(self, at: AsOf | None, query_class: QueryClass) -> CachedReplica:
        if query_class is QueryClass.STATES:
            return self._cursor_at(at).replica
        position, time = (at or AsOf()).bounds
        with self._indexing() as indexer:
            passed = indexer.cluster.position > position or indexer.cluster.time > time
            ended = not passed and indexer.advance(position, time)
        if passed:
            return self._cursor_at(at).replica
        _require_reached(ended, indexer.cluster.position, position)
        return indexer.replica

    @contextmanager
    def _indexing(self) -> Iterator[Indexer]:
        """Lend out the indexer, and discard it if the block fails."""
        indexer, self._indexer = self._indexer or Indexer(self.log, self._caches, self._progress), None
        try:
            yield indexer
        except BaseException:
            indexer.close()
            raise
        self._indexer = indexer

    def _cursor_at(self, at: AsOf | None) -> ReplayCursor:
        """Advance a recent cursor to `at`, or a new one if a snapshot is much closer."""
        position, time = (at or AsOf()).bounds
        usable = [
            cursor for cursor in self._recent if cursor.cluster.position <= position and cursor.cluster.time <= time
        ]
        cursor = max(usable, key=lambda each: each.cluster.position, default=None)
        snapshot_ids = self._caches.snapshots.up_to(position, time)
        if cursor and (not snapshot_ids or snapshot_ids[0].position - cursor.cluster.position < STRIDE // 2):
            self._recent.remove(cursor)
        else:
            cursor = ReplayCursor(self.log, self._caches, self._caches.restore(position, time), self._progress)
        try:
            ended = cursor.advance(position, time, remember=at is not None)
        except BaseException:
            cursor.close()
            raise
        self._recent.append(cursor)
        if len(self._recent) > RECENT_STATES:
            self._recent.pop(0).close()
        _require_reached(ended, cursor.cluster.position, position)
        return cursor

    def _first_event_time(self) -> int:
        if not self._first_time:
            with closing(self.log.reader()) as reader:
                self._first_time = next((decode(value, 1).time for value in reader.read()), 0)
        return self._first_time


def _require_reached(ended: bool, end: int, position: int) -> None:
    if ended and position < FOREVER:
        raise InvalidRequestError(f"The log ends at position {end:,}, so it has no {position:,}.")


def _view(cluster: Cluster, caller: Caller, at: AsOf | None, now: int) -> QueryContext:
    if at is None:
        # In imported or simulated history, time stops at the last event.
        return QueryContext(
            cluster, caller, max(now, cluster.time) if cluster.leader else cluster.time, VolatileState()
        )
    return QueryContext(cluster, caller, cluster.time if at.time is None else at.time, VolatileState())
