"""`replay`: a cluster's state straight from its log, with no server and no key."""

from typing import Self, TypeVar

from clew.adapters.api.moments import Moment, When
from clew.adapters.client.queries import Queries
from clew.adapters.history.caches import Caches
from clew.adapters.history.timeline import Timeline
from clew.adapters.home import Home
from clew.adapters.log.urls import open_log
from clew.core.access.caller import CLEW
from clew.core.errors import InvalidRequestError
from clew.core.request import Query, Request

R = TypeVar("R")


class Replay(Queries):
    """The client's queries, answered from a log. Reading a log directly bypasses its ACLs."""

    def __init__(self, log_url: str, moment: Moment | None) -> None:
        self._log = open_log(log_url)
        self._view = Timeline(self._log, Caches(Home().caches, self._log)).view(moment, CLEW)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._log.close()

    @property
    def position(self) -> int:
        return self._view.cluster.position

    def _ask(self, request: Request[R]) -> R:
        if not isinstance(request, Query):
            raise InvalidRequestError("That needs a server. A log alone can answer only queries.")
        query: Query[R] = request
        return query.answer(self._view)


def replay(log_url: str, at: When | None = None) -> Replay:
    """The state at the end of a log, or as of a position, a datetime, an ISO time, or `10m ago`."""
    return Replay(log_url, None if at is None else Moment.parse(at))
