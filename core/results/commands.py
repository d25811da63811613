"""The command by which an agent reports results that it saved after their containers' ends were logged."""

from collections.abc import Iterator

from clew.core import ids
from clew.core.access.caller import USERS_AND_AGENTS, Caller
from clew.core.commands.base import Command
from clew.core.containers.state import Container
from clew.core.events.base import Event
from clew.core.nodes.commands import require_current_agent
from clew.core.results.decisions import change_results, require_valid
from clew.core.results.outcomes import Results
from clew.core.state.cluster import Cluster
from clew.core.values import limits

MAX_REPORTED = 100


class ReportResults(Command[None], frozen=True):
    """An agent reports what became of the results of containers that have ended."""

    node: str
    instance: str
    results: dict[str, Results]
    """By container id."""
    roles = USERS_AND_AGENTS

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_current_agent(cluster, caller, self.node, self.instance)
        limits.require_count(self.results, "results in one report", MAX_REPORTED)
        for results in self.results.values():
            require_valid(results)
        for container_id, results in self.results.items():
            if container := ended_on(cluster, self.node, container_id):
                yield from change_results(cluster, container, results)


def ended_on(cluster: Cluster, node: str, container_id: str) -> Container | None:
    """The container, if it has ended and was on this node."""
    container = cluster.finished_store.container(ids.application_of(container_id) or "", container_id)
    return container if container and container.node == node else None
