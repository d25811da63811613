"""Executing a producer's request."""

from collections.abc import Iterator
from typing import Any

from clew.core.access.caller import Caller
from clew.core.commands.base import Command
from clew.core.events.base import Event
from clew.core.request_topic.events import RequestAccepted
from clew.core.state.cluster import Cluster


class AcceptRequest(Command[None], frozen=True):
    """Runs a producer's command and logs its `RequestAccepted` in the same decision."""

    command: Command[Any]
    outcome: RequestAccepted

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        yield from self.command.decide(cluster, caller, now)
        yield self.outcome
