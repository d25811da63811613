"""`clew.follow`: reads a cluster's decisions in order, from its log or through a server."""

import time
from contextlib import ExitStack, closing
from typing import TypeVar

from clew.adapters.api_contract.decisions import Bookmark
from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.bootstrap.replay import open_caches, require_unicode
from clew.adapters.client.client import Client
from clew.adapters.client.follower import Batch, Follower, ServerSource, new_decision
from clew.adapters.client.queries import Queries
from clew.adapters.history.decision_cursor import DecisionCursor, ReplayedDecision
from clew.adapters.history.reader import InProcessReader
from clew.adapters.log.urls import open_log
from clew.core.access.caller import CLEW
from clew.core.errors import InvalidRequestError
from clew.core.values.request import Request

R = TypeVar("R")

CHECK_AFTER_IDLE = 5.0
"""Seconds without an event, after which a follower checks that the log has not been replaced."""
_MAX_WAIT = 0.25


def follow(source: str | Client, after: int | str = 0, *, timeout: float | None = None) -> Follower:
    """Iterate over the decisions that follow a position or a bookmark, given a log's URL or a client.

    At the end of the log it waits for more, and stops once none has come for `timeout` seconds. So 0 stops at the end,
    and None never does. Reading a log directly bypasses its ACLs.
    """
    bookmark = Bookmark.parse(after)
    if timeout is not None and not timeout >= 0:
        raise InvalidRequestError(f"The timeout is a number of seconds from 0, or None, and not {timeout}.")
    if isinstance(source, Client):
        return Follower(ServerSource(source, bookmark), bookmark, timeout)
    if not isinstance(source, str) or source.startswith(("http://", "https://")):
        raise InvalidRequestError("Follow a log by its URL, such as sqlite:///events.db, or a server by `Client(URL)`.")
    return Follower(_LogSource(source, bookmark, waits=timeout != 0), bookmark, timeout)


class _LogSource:
    """Queries have a replay of their own, which starts with the first one. So it need not keep step with the cursor."""

    def __init__(self, log_url: str, after: Bookmark, *, waits: bool) -> None:
        with ExitStack() as stack:
            log = stack.enter_context(closing(open_log(log_url)))
            # A log that is short now may be long by the time that a waiting follower is restarted.
            caches = stack.enter_context(open_caches(log, keep_if_short=waits))
            self._cursor = stack.enter_context(closing(DecisionCursor(log, caches, after)))
            self._history = stack.enter_context(closing(InProcessReader(log, caches)))
            self._resources = stack.pop_all()
        self._idle_since, self._closed = time.monotonic(), False

    def read(self, wait: float) -> Batch:
        replayed = self._cursor.read(min(wait, _MAX_WAIT))
        if replayed or time.monotonic() - self._idle_since >= CHECK_AFTER_IDLE:
            replayed = replayed or self._reopen_if_replaced()
            self._idle_since = time.monotonic()
        decisions = [
            new_decision(header, [e.event for e in entries], [e.position for e in entries], transitions, self._at)
            for header, entries, transitions, _ in replayed
        ]
        return Batch(decisions, self._cursor.bookmark, more=bool(decisions))

    def ask(self, request: Request[R], position: int) -> R:
        if self._closed:
            raise InvalidRequestError(f"The follower is closed. Query with `clew.replay(URL, at={position})`.")
        require_unicode(request)
        if getattr(request, "wait_ms", 0):
            time.sleep(_MAX_WAIT)
        return self._history.ask(request, CLEW, AsOf(position=position)).value

    def close(self) -> None:
        self._closed = True
        self._resources.close()

    def _reopen_if_replaced(self) -> list[ReplayedDecision]:
        """A reader of a SQLite log keeps its file even when a backup replaces it, and would wait there for ever."""
        if not self._cursor.differs_from_log():
            return []
        if just_committed := self._cursor.read():
            return just_committed
        self._cursor.close()
        self._history.close()
        return self._cursor.read()

    def _at(self, position: int) -> Queries:
        return _QueriesAt(self, position)


class _QueriesAt(Queries):
    def __init__(self, source: _LogSource, position: int) -> None:
        self._source, self._position = source, position

    def _ask(self, request: Request[R]) -> R:
        return self._source.ask(request, self._position)
