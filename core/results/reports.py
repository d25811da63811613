"""The part of an application's report that is about its results."""

from clew.core.applications.state import Application
from clew.core.results.decisions import saves_results, totals_of
from clew.core.results.outcomes import ResultsState, ResultsSummary, ResultsTotals
from clew.core.state.cluster import Cluster

_SAVING = ResultsState.SAVING.value
_STOPPING = "Its containers are still stopping. Each one's results are saved as it ends."


def summary(cluster: Cluster, app: Application) -> ResultsSummary | None:
    totals = totals_of(cluster, app)
    if not app.live and (stopping := sum(saves_results(cluster, each) for each in app.containers.values())):
        known = totals or ResultsTotals()
        counts = known.containers | {_SAVING: known.containers.get(_SAVING, 0) + stopping}
        totals = ResultsTotals(counts, known.notes | {_SAVING: _STOPPING}, known.size_bytes)
    if totals is None:
        return None
    return ResultsSummary(totals.state, totals.notes.get(totals.state, ""), totals.size_bytes, totals.containers)
