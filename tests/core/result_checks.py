"""What must be true of the reports of results. It is worked out from the log alone."""

from collections import Counter, defaultdict

from clew.core.access.caller import CLEW
from clew.core.applications.reports import GetApplication
from clew.core.containers.reports import GetContainer
from clew.core.ids import application_of
from clew.core.queries.base import QueryContext
from clew.core.results.outcomes import Results, ResultsState
from clew.core.state.volatile import VolatileState


def check_results(events, cluster):
    by_application, ended = defaultdict(dict), set()
    for event in events:
        match type(event).__name__:
            case "ResultsChanged":
                known = by_application[application_of(event.container_id)]
                before = known.get(event.container_id)
                assert before is None or before.state in ("SAVING", "DELAYED", "LOST"), "a final outcome changed"
                known[event.container_id] = event.results
            case "ResultsRemoved":
                known = by_application[event.application_id]
                known.update(dict.fromkeys(known, Results(ResultsState.REMOVED, event.note)))
            case "ContainerFinished":
                ended.add(event.container_id)
    view, pending = QueryContext(cluster, CLEW, cluster.time, VolatileState()), set()
    for application_id, known in by_application.items():
        assert known.keys() <= ended, "a running container has results"
        assert {each: GetContainer(each).answer(view).results for each in known} == known
        report = GetApplication(application_id).answer(view)
        assert report.results.size_bytes == sum(each.size_bytes for each in known.values())
        if not (report.finish_time and report.containers):
            assert report.results.containers == Counter(each.state for each in known.values())
        pending |= {each for each, results in known.items() if results.state in ("SAVING", "DELAYED")}
    assert pending == {each for node in cluster.nodes.values() for each in node.unsaved}
