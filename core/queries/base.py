"""The base classes of queries, and the context in which they are answered."""

from typing import TypeVar

from msgspec import Struct

from clew.core.access.caller import Caller
from clew.core.state.cluster import Cluster
from clew.core.state.volatile import VolatileState
from clew.core.values.request import Request
from clew.core.values.steps import Steps, run_to_completion

R = TypeVar("R")


class QueryContext(Struct, frozen=True):
    """Everything that a query may read: the state, who asks, and the time of the answer."""

    cluster: Cluster
    caller: Caller
    now: int
    volatile: VolatileState
    """Empty everywhere but on the leader."""


class Query(Request[R], frozen=True):
    """A request to read the state. The leader, a standby and a replay of the log answer it with the same code."""

    def answer(self, view: QueryContext) -> R:
        raise NotImplementedError


class Watch(Query[R], frozen=True, kw_only=True):
    """A long poll: a query that the server holds open until there is a change to report."""

    wait_ms: int = 0
    """How long it may stay open. A server waits 30 seconds at most."""

    def awaits(self, view: QueryContext) -> str | None:
        """The id of the application whose next change it waits for, or None if it can be answered now."""
        raise NotImplementedError


class LongQuery(Query[R], frozen=True):
    """A query that a server answers in steps. Each item of the answer is as it was at some moment of the call."""

    def steps(self, view: QueryContext) -> Steps[R]:
        raise NotImplementedError

    def answer(self, view: QueryContext) -> R:
        return run_to_completion(self.steps(view))
