"""Answers any query about any moment of a log. Every call blocks."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from clew.adapters.api_contract import history
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.avro.event_codec import decode
from clew.adapters.history.audits import audit
from clew.adapters.history.cached_replica import CachedReplica
from clew.adapters.history.caches import Caches
from clew.adapters.history.database import DamagedCacheError
from clew.adapters.history.events import count_events, list_events
from clew.adapters.history.indexer import Indexer
from clew.adapters.history.node_losses import lost_containers
from clew.adapters.history.replay_cursor import STRIDE, Progress, ReplayCursor
from clew.adapters.history.usage import usage, use_over_time
from clew.adapters.history.verification import verify
from clew.adapters.log.interface import Log
from clew.core.access.caller import Caller
from clew.core.access.decisions import require_admin
from clew.core.errors import DamagedLogError, InvalidRequestError, UnavailableError
from clew.core.queries.base import Query, QueryContext
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState
from clew.core.values.request import Request
from clew.core.values.units import FOREVER

R = TypeVar("R")

RECENT_STATES = 3
USERS_AT_ONCE = 4
_INDEXED_FOR_A_PAGE = 4 * STRIDE


class Reply(NamedTuple, Generic[R]):
    value: R
    position: int


class HistoryReader(Protocol):
    def ask(
        self, request: Request[R], caller: Caller, at: AsOf | None, now: int, abandoned: threading.Event
    ) -> Reply[R]:
        """With no moment, as of the end of the log, and with a live cluster's clock at `now` if that is later.

        Once `abandoned` is set, nobody wants the answer, and it may raise `AbandonedError`.
        """


class AbandonedError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("The query was stopped, since its caller had gone.")


class CheckCaches(history.HistoryQuery[None], frozen=True):
    """Read every cache file to its end, and delete those that are damaged. Only the server itself asks this."""


class Lane(StrEnum):
    """Requests of one lane do not wait for those of another."""

    STATES = "states"
    INDEX = "index"
    VERIFICATION = "verification"

    @staticmethod
    def of(request: Request[Any], at: AsOf | None = None) -> "Lane":
        if isinstance(request, history.VerifyLog | CheckCaches):
            return Lane.VERIFICATION
        return Lane.STATES if at is not None or isinstance(request, Query | history.GetUsage) else Lane.INDEX

    @property
    def width(self) -> int:
        """How many requests it answers at once, each for a different user."""
        return USERS_AT_ONCE if self is Lane.STATES else 1


class InProcessReader:
    def __init__(self, log: Log, caches: Caches, progress: Progress = lambda position: None) -> None:
        self.log, self._caches, self._progress = log, caches, progress
        self._recent: list[ReplayCursor] = []
        self._indexer: Indexer | None = None
        self._first_time = 0
        self._lock = threading.Lock()

    def view(self, moment: AsOf | None, caller: Caller) -> QueryContext:
        """A state of the caller's own, after the last whole decision up to the moment, or at the end of the log."""
        with self._lock:
            walk = self._despite_damage(lambda: self._walk_to(moment))
            self._recent.remove(walk)
        walk.stop()
        return _view(walk.cluster, caller, moment, 0)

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
            value, position = self._despite_damage(lambda: self._answer(request, caller, at, now))
        if isinstance(request, history.ListEvents) and at is None:
            _require_reached(request.after > position and not value.more, position, request.after + 1)
        return Reply(value, position)

    def close(self) -> None:
        for walk in self._recent:
            walk.close()
        if self._indexer:
            self._indexer.close()
        self._recent, self._indexer = [], None

    def _despite_damage(self, work: Callable[[], R]) -> R:
        """A damaged file is deleted when it is found, so another try rebuilds it. There are two such files."""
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
            # A damaged log may claim any position, and a client must not come to wait for that.
            return verify(self.log, self._caches, request, at, self._progress), 0
        if (
            isinstance(request, history.ListEvents)
            and at is None
            and caller.admin
            and not (request.newest or request.search)
        ):
            return self._next_events(request, caller)
        replica = self._replica_at(at, Lane.of(request))
        view = _view(replica.cluster, caller, at, now)
        return self._dispatch(request, replica, view), view.cluster.position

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
        if isinstance(request, history.GetUseOverTime):
            return use_over_time(request, index, view, self._start())
        if isinstance(request, history.GetDecisionEnd):
            following = index.find([], request.position - 1, view.cluster.position + 1)
            return next((at for at, value in following if decode(value, at).ends_decision), request.position)
        if isinstance(request, history.GetLogSpan):
            cluster = view.cluster
            return history.LogSpan(self._start() if cluster.position else 0, cluster.time, cluster.position)
        raise TypeError(f"Nothing handles {type(request).__name__}.")

    def _next_events(self, request: history.ListEvents, caller: Caller) -> tuple[history.EventPage, int]:
        """No ACL needs the present state, so the first page of a long or a damaged log need not wait for its end."""
        with self._indexing() as indexer:
            reach = max(indexer.received, request.after) + _INDEXED_FOR_A_PAGE
        try:
            with self._indexing() as indexer:
                ended = indexer.advance(reach)
        except DamagedLogError:
            with self._indexing() as indexer:
                if indexer.cluster.position <= request.after:
                    raise
            ended = False
        page = list_events(request, indexer.index, _view(indexer.cluster, caller, None, 0))
        unread = not ended and (request.before is None or page.position < request.before - 1)
        return replace(page, more=page.more or unread), indexer.cluster.position

    def _replica_at(self, at: AsOf | None, lane: Lane) -> CachedReplica:
        if lane is Lane.STATES:
            return self._walk_to(at).replica
        position, time = (at or AsOf()).bounds
        with self._indexing() as indexer:
            passed = indexer.cluster.position > position or indexer.cluster.time > time
            ended = not passed and indexer.advance(position, time)
        if passed:
            return self._walk_to(at).replica
        _require_reached(ended, indexer.cluster.position, position)
        return indexer.replica

    @contextmanager
    def _indexing(self) -> Iterator[Indexer]:
        indexer, self._indexer = self._indexer or Indexer(self.log, self._caches, self._progress), None
        try:
            yield indexer
        except BaseException:
            indexer.close()
            raise
        self._indexer = indexer

    def _walk_to(self, at: AsOf | None) -> ReplayCursor:
        position, time = (at or AsOf()).bounds
        usable = [walk for walk in self._recent if walk.cluster.position <= position and walk.cluster.time <= time]
        walk = max(usable, key=lambda each: each.cluster.position, default=None)
        marks = self._caches.snapshots.up_to(position, time)
        if walk and (not marks or marks[0].position - walk.cluster.position < STRIDE // 2):
            self._recent.remove(walk)
        else:
            walk = ReplayCursor(self.log, self._caches, self._caches.restore(position, time), self._progress)
        try:
            ended = walk.advance(position, time, remember=at is not None)
        except BaseException:
            walk.close()
            raise
        self._recent.append(walk)
        if len(self._recent) > RECENT_STATES:
            self._recent.pop(0).close()
        _require_reached(ended, walk.cluster.position, position)
        return walk

    def _start(self) -> int:
        if not self._first_time:
            with closing(self.log.reader()) as reader:
                self._first_time = next((decode(value, 1).time for value in reader.read()), 0)
        return self._first_time


def _require_reached(ended: bool, end: int, position: int) -> None:
    if ended and position < FOREVER:
        raise InvalidRequestError(f"The log ends at position {end:,}, so it has no {position:,}.")


def _view(cluster: Cluster, caller: Caller, at: AsOf | None, now: int) -> QueryContext:
    if at is None:
        # History that was imported or simulated stops where its log does.
        return QueryContext(
            cluster, caller, max(now, cluster.time) if cluster.leader else cluster.time, VolatileState()
        )
    return QueryContext(cluster, caller, cluster.time if at.time is None else at.time, VolatileState())
