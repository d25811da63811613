"""Commands and queries. Each is one record, which every interface builds and hands to the same code."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from msgspec import Struct

from clew.core.access.caller import PEOPLE, Caller, Role

if TYPE_CHECKING:
    from clew.core.events.base import Event
    from clew.core.queries.base import QueryContext
    from clew.core.state.cluster import Cluster

R = TypeVar("R")


class Request(Struct, Generic[R], frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Something that a caller wants, with an answer of type R.

    A field is not sent while it has its default, so a request that uses nothing new still suits an older server.
    """

    roles: ClassVar[frozenset[Role]] = PEOPLE
    """The kinds of caller that may send it at all."""
    changes_state: ClassVar[bool] = False
    """If so, a refusal of it goes on record."""
    may_be_slow: ClassVar[bool] = False
    """If so, a long silence does not mean that the server is lost."""


class Query(Request[R], frozen=True):
    """A question, answered alike by the leader, a standby, and a replay of the log."""

    def answer(self, view: QueryContext) -> R:
        raise NotImplementedError


class Watch(Query[R], frozen=True, kw_only=True):
    """A question that a server keeps open until there is something to tell."""

    wait_ms: int = 0
    """How long it may stay open. A server waits 30 seconds at most."""

    def awaits(self, view: QueryContext) -> str | None:
        """The application that must change before there is anything to tell. None once there is."""
        raise NotImplementedError


class Command(Request[R], frozen=True):
    """A change."""

    changes_state = True

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterable[Event]:
        """Give the events, or raise a refusal before the first. A command that was already obeyed gives none.

        Each event is applied before the next is asked for, so a generator sees the effects of what it has yielded.
        """
        raise NotImplementedError

    def reply(self, view: QueryContext) -> R:
        """What the caller is told afterwards."""
        raise NotImplementedError


class Instruction(Command[None], frozen=True):
    """A command with nothing to say afterwards."""

    def reply(self, view: QueryContext) -> None:
        return None
