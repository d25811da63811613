"""Raising a cluster's format level."""

from collections.abc import Iterator

from clew.core.access.caller import Caller
from clew.core.access.decisions import require_admin
from clew.core.commands.base import Command
from clew.core.errors import ConflictError, UpgradeRequiredError
from clew.core.events.base import Event
from clew.core.events.leadership import FormatLevelRaised
from clew.core.formats.versions import FORMAT_LEVEL, VERSION
from clew.core.queries.base import QueryContext
from clew.core.state.cluster import Cluster


class RaiseFormatLevel(Command[int], frozen=True):
    """Make the leader write the schemas of a higher format level, and return that level. Stop older servers first."""

    format_level: int | None = None
    """By default, the newest that the leader knows."""

    @property
    def target(self) -> int:
        return FORMAT_LEVEL if self.format_level is None else self.format_level

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_admin(caller, "upgrade the cluster")
        if self.target > FORMAT_LEVEL:
            raise UpgradeRequiredError(
                f"The leader runs Clew {VERSION}, which knows format levels up to {FORMAT_LEVEL}. Upgrade it first."
            )
        if self.target < cluster.format_level:
            raise ConflictError(f"The cluster is at format level {cluster.format_level}, which cannot be lowered.")
        if self.target > cluster.format_level:
            yield FormatLevelRaised(cluster.id, self.target)

    def reply(self, view: QueryContext) -> int:
        return view.cluster.format_level
