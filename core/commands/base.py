"""The base class of commands."""

from collections.abc import Iterable
from typing import TypeVar, cast

from clew.core.access.caller import Caller
from clew.core.events.base import Event
from clew.core.queries.base import QueryContext
from clew.core.state.cluster import Cluster
from clew.core.values.request import Request

R = TypeVar("R")


class Command(Request[R], frozen=True):
    """A request to change the state."""

    changes_state = True

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterable[Event]:
        """Yield the events, or raise an error before the first. A retry of an executed command yields none.

        Each event is applied before the next is asked for, so a generator sees the effects of what it has yielded.
        """
        raise NotImplementedError

    def reply(self, view: QueryContext) -> R:
        """The reply, built after the events are applied. Every command but a `Command[None]` overrides this."""
        return cast(R, None)
