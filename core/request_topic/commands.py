"""Executing a producer's request."""

from collections.abc import Iterator
from typing import Any

from clew.core.access.caller import Caller
from clew.core.commands.base import Command
from clew.core.events.base import Event
from clew.core.request_topic.events import ApplicationUnchanged, RequestAccepted
from clew.core.state.cluster import Cluster


class AcceptRequest(Command[None], frozen=True):
    """Runs a producer's command and logs its `RequestAccepted` in the same decision."""

    command: Command[Any] | None
    """None for a retry of a request that was already executed."""
    outcome: RequestAccepted

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        outcome, position = self.outcome, cluster.position
        if self.command is not None:
            yield from self.command.decide(cluster, caller, now)
        # The state is not a field of `RequestAccepted`, because 0.1.0's producers fail on any other version of that.
        if cluster.position == position and outcome.application_id and cluster.format_level >= 2:
            app = cluster.application(outcome.application_id)
            standing = app.state, app.final_status, app.diagnostics, app.exit_status
            yield ApplicationUnchanged(app.id, outcome.request_key, outcome.offset, *standing)
        yield outcome
