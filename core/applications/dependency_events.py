"""What happens to an application's dependencies."""

from clew.core.applications.lifecycle import FinalStatus
from clew.core.events.base import Event
from clew.core.state import accounting
from clew.core.state.cluster import Cluster


class DependenciesEnded(Event, frozen=True):
    """Applications on which this one depends have ended. If one did not end as required, this one is killed next."""

    application_id: str
    outcomes: dict[str, FinalStatus]
    """The final status of each, by its id."""

    def apply(self, cluster: Cluster) -> None:
        dependencies = cluster.app_for_update(self.application_id).dependencies
        assert dependencies is not None
        dependencies.outcomes |= self.outcomes
        met = [other for other, outcome in self.outcomes.items() if dependencies.unmet[other].is_met_by(outcome)]
        for other in met:
            del dependencies.unmet[other]
        cluster.dependents.remove(self.application_id, met)


class DependenciesMet(Event, frozen=True):
    """All of an application's dependencies are met. Its lifetime and its wait for resources begin now."""

    application_id: str
    deadline: int | None
    """When its lifetime ends."""

    def apply(self, cluster: Cluster) -> None:
        app = cluster.app_for_update(self.application_id)
        accounting.stop_waiting_for_dependencies(cluster, app)
        assert app.dependencies is not None
        app.dependencies.met_time, app.dependencies.skipped_ms = cluster.time, app.skipped_ms
        app.deadline = self.deadline
        cluster.set_timer(app.id, app.deadline)
