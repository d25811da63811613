"""What happens to results."""

from clew.core import ids
from clew.core.events.base import Event
from clew.core.results.outcomes import PENDING_STATES, Results, ResultsState, ResultsTotals
from clew.core.results.state import ResultsUpdate
from clew.core.state.cluster import Cluster


class ResultsChanged(Event, frozen=True):
    """A container's output and kept files were saved in the store, or it became known why they are not there.

    The first comes just before the container's ContainerFinished. Others follow if the save took longer.
    """

    container_id: str
    node: str
    results: Results
    previous: ResultsState | None = None
    totals_before: ResultsTotals | None = None
    """The totals of its application, if that has finished and has no containers left."""

    def apply(self, cluster: Cluster) -> None:
        if container := cluster.containers.get(self.container_id):
            container.results = self.results
        else:
            cluster.finished_store.keep_update(ResultsUpdate(self.container_id, cluster.position, self.results))
        application_id = ids.application_of(self.container_id) or ""
        app = cluster.applications.get(application_id)
        before = (app.results if app else self.totals_before) or ResultsTotals(cluster_id=cluster.id)
        _set_totals(cluster, application_id, before.after(self.previous, self.results))
        unsaved = cluster.nodes[self.node].unsaved
        if self.results.state in PENDING_STATES:
            unsaved[self.container_id] = None
        else:
            unsaved.pop(self.container_id, None)


class ResultsRemoved(Event, frozen=True):
    """A finished application's results were removed from the store. Any that were still to be saved never will be."""

    application_id: str
    note: str
    containers: int
    """How many of its containers had results."""
    unsaved_on: tuple[str, ...] = ()
    """The nodes that were still trying to save some."""
    expired_until: int | None = None
    """Set if retention removed them. It has dealt with every application that finished before this time."""

    def apply(self, cluster: Cluster) -> None:
        state = ResultsState.REMOVED.value
        _set_totals(cluster, self.application_id, ResultsTotals({state: self.containers}, {state: self.note}))
        for node in map(cluster.nodes.__getitem__, self.unsaved_on):
            node.unsaved = {each: None for each in node.unsaved if ids.application_of(each) != self.application_id}
        cluster.results_expired_until = self.expired_until or cluster.results_expired_until


def _set_totals(cluster: Cluster, application_id: str, totals: ResultsTotals) -> None:
    if application_id in cluster.applications:
        cluster.app_for_update(application_id, containers_only=True).results = totals
    else:
        cluster.finished_store.keep_update(ResultsUpdate(application_id, cluster.position, totals=totals))
