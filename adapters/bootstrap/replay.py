"""`clew.replay`: queries a cluster's log directly, with no server and no key."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from clew.adapters.api_contract.history import GetLogSpan, ListEvents, VerifyLog
from clew.adapters.api_contract.timestamps import AsOf, When
from clew.adapters.client.queries import Queries
from clew.adapters.history.caches import Caches
from clew.adapters.history.reader import InProcessReader
from clew.adapters.history.replay_cursor import STRIDE, ReplayProgress
from clew.adapters.home import Home
from clew.adapters.log.interface import Log
from clew.adapters.log.urls import open_log
from clew.adapters.serialization import to_json
from clew.core.access.caller import CLEW
from clew.core.errors import DamagedLogError, InvalidRequestError
from clew.core.queries.status import GetClusterMetrics
from clew.core.values.request import Request

R = TypeVar("R")

_FOLLOW_POLL = 0.1
_UNPINNED_QUERIES = (ListEvents, GetLogSpan, VerifyLog)


class Replay(Queries):
    """The client's queries, answered from a log. Reading a log directly bypasses its ACLs.

    With no `moment`, the first query of the state fixes the position, so later answers are consistent with it. `events`
    reads on past that position.
    """

    def __init__(self, log_url: str, moment: AsOf | None, progress: ReplayProgress = lambda position: None) -> None:
        with ExitStack() as stack:
            log = stack.enter_context(closing(open_log(log_url)))
            self._caches = stack.enter_context(open_caches(log))
            self._reader = stack.enter_context(closing(InProcessReader(log, self._caches, progress)))
            self._resources = stack.pop_all()
        self._requested, self._pinned = moment, moment

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @property
    def position(self) -> int:
        return self._reader.ask(GetClusterMetrics(), CLEW, self._pinned).position

    def build_caches(self, *, afresh: bool = False) -> None:
        """Replay the whole log now, so that later queries are fast. `afresh` deletes the existing caches first."""
        if afresh:
            self._reader.close()
            self._caches.clear()
        self._reader.ask(GetLogSpan(), CLEW)

    def _ask(self, request: Request[R]) -> R:
        require_unicode(request)
        if getattr(request, "wait_ms", 0):
            time.sleep(_FOLLOW_POLL)
        if type(request) in _UNPINNED_QUERIES:
            return self._reader.ask(request, CLEW, self._requested).value
        value, position = self._reader.ask(request, CLEW, self._pinned)
        self._pinned = self._pinned or AsOf(position=position)
        return value


def require_unicode(request: Request[Any]) -> None:
    try:
        to_json(request)
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"{error.object[:80]!r} is not valid Unicode text.") from None


@contextmanager
def open_caches(log: Log, *, keep_if_short: bool = False) -> Iterator[Caches]:
    """The log's caches in the home, or else in a temporary folder."""
    if _worth_keeping(caches := Caches(Home().caches, log), log, keep_if_short):
        yield caches
    else:
        with tempfile.TemporaryDirectory(prefix="clew-") as folder:
            yield Caches(Path(folder), log)


def _worth_keeping(caches: Caches, log: Log, keep_if_short: bool) -> bool:
    """Whether to cache in the home. A short log is quick to replay, and a read-only home cannot be used."""
    nearest = next(folder for folder in (caches.folder, *caches.folder.parents) if os.path.exists(folder))
    if not os.access(nearest, os.W_OK) or nearest == caches.folder or keep_if_short:
        return os.access(nearest, os.W_OK)
    with suppress(DamagedLogError), closing(log.reader(after=STRIDE)) as reader:
        return bool(reader.read())
    return False


def replay(log_url: str, at: When | None = None) -> Replay:
    """The state at the end of a log, or as of a position, a datetime, an ISO time, or `10m ago`."""
    replayed = Replay(log_url, None if at is None else AsOf.parse(at))
    try:
        replayed.get_cluster_metrics()
    except BaseException:
        replayed.close()
        raise
    return replayed
