"""`clew app dependencies`."""

from clew.adapters.cli.options import App, At, Json, Log, Server, queries
from clew.adapters.cli.output import Columns, show_json, show_list, show_message
from clew.core.applications.dependency_reports import Dependency
from clew.core.applications.lifecycle import LIVE_STATES

_COLUMNS: Columns[tuple[str, Dependency]] = {
    "relation": lambda row: row[0],
    "id": lambda row: row[1].application_id,
    "name": lambda row: row[1].name,
    "status": lambda row: row[1].state if row[1].state in LIVE_STATES else row[1].final_status,
    "needs": lambda row: row[1].condition.lower(),
    "met": lambda row: "yes" if row[1].met else "no",
}


def dependencies(app: App, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """List the applications on which one depends, and those that wait for it."""
    with queries(server, log, at) as cluster:
        report = cluster.get_dependencies(cluster.resolve_application(app))
    if as_json:
        show_json(report)
        return
    rows = [("dependency", each) for each in report.dependencies] + [("dependent", each) for each in report.dependents]
    show_list(rows, _COLUMNS, as_json=False, empty="It depends on no application, and none waits for it.")
    if more := report.dependent_count - len(report.dependents):
        show_message(f"{more:,} more wait for it.")
