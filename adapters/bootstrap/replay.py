"""`replay`: a cluster's state straight from its log, with no server and no key."""

import os
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self, TypeVar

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

_FOLLOW_PAUSE = 0.1
_OF_THE_WHOLE_LOG = (ListEvents, GetLogSpan, VerifyLog)


class Replay(Queries):
    """The client's queries, answered from a log. Reading a log directly bypasses its ACLs.

    With no moment, it stays where the log ended when it was first asked about the state. `events` goes on past that.
    """

    def __init__(self, log_url: str, moment: AsOf | None, progress: ReplayProgress = lambda position: None) -> None:
        with ExitStack() as stack:
            log = stack.enter_context(closing(open_log(log_url)))
            self._caches = Caches(Home().caches, log)
            if not _worth_keeping(self._caches, log):
                self._caches = Caches(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clew-"))), log)
            self._timeline = stack.enter_context(closing(InProcessReader(log, self._caches, progress)))
            self._resources = stack.pop_all()
        self._asked, self._moment = moment, moment

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    @property
    def position(self) -> int:
        return self._timeline.ask(GetClusterMetrics(), CLEW, self._moment).position

    def build_caches(self, *, afresh: bool = False) -> None:
        """Replay the whole log now, so that later questions are answered at once."""
        if afresh:
            self._timeline.close()
            self._caches.clear()
        self._timeline.ask(GetLogSpan(), CLEW)

    def _ask(self, request: Request[R]) -> R:
        try:
            to_json(request)
        except UnicodeEncodeError as error:
            raise InvalidRequestError(f"{error.object[:80]!r} is not valid Unicode text.") from None
        if getattr(request, "wait_ms", 0):
            time.sleep(_FOLLOW_PAUSE)
        if type(request) in _OF_THE_WHOLE_LOG:
            return self._timeline.ask(request, CLEW, self._asked).value
        value, position = self._timeline.ask(request, CLEW, self._moment)
        self._moment = self._moment or AsOf(position=position)
        return value


def _worth_keeping(caches: Caches, log: Log) -> bool:
    """A short log is replayed each time, and leaves nothing behind. So is any, if the home cannot be written."""
    nearest = next(folder for folder in (caches.folder, *caches.folder.parents) if os.path.exists(folder))
    if not os.access(nearest, os.W_OK) or nearest == caches.folder:
        return os.access(nearest, os.W_OK)
    with suppress(DamagedLogError), closing(log.reader(after=STRIDE)) as reader:
        return bool(reader.read())
    return False


def replay(log_url: str, at: When | None = None) -> Replay:
    """The state at the end of a log, or as of a position, a datetime, an ISO time, or `10m ago`."""
    past = Replay(log_url, None if at is None else AsOf.parse(at))
    try:
        past.get_cluster_metrics()
    except BaseException:
        past.close()
        raise
    return past
