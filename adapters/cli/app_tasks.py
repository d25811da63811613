"""`clew app tasks`."""

from typing import Annotated

from typer import Option

from clew.adapters.cli.options import App, At, Json, Log, Server, queries, split
from clew.adapters.cli.output import Columns, local_time, show_list
from clew.core.applications.reports import ApplicationReport
from clew.core.applications.task_reports import TaskReport
from clew.core.values.units import format_duration, plural

_COLUMNS: Columns[TaskReport] = {
    "task": lambda task: task.task,
    "state": lambda task: task.state,
    "exit": lambda task: task.exit_status,
    "node": lambda task: task.node,
    "started": lambda task: local_time(task.start_time),
    "ran": lambda task: None if task.run_ms is None else format_duration(task.run_ms),
    "container": lambda task: task.container_id,
    "diagnostics": lambda task: task.diagnostics,
}


def tasks(
    app: App,
    state: Annotated[
        list[str] | None,
        Option(help="WAITING, RUNNING, SUCCEEDED, FAILED or KILLED. May be repeated, or given a comma list."),
    ] = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Show only the first so many.")] = None,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List an application's tasks, each with its state and its last container."""
    with queries(server, log, at) as cluster:
        app = cluster.resolve_application(app)
        found = cluster.get_tasks(app, split(state), limit=limit)
        report = cluster.get_application_report(app)
    if report.task_counts is None:
        empty = f"{app} has a master, and no tasks. See `clew container list {app}`."
    else:
        empty = f"No task matches. {app} has {tasks_text(report)}."
    show_list(found, _COLUMNS, as_json=as_json, empty=empty)


def tasks_text(report: ApplicationReport) -> str:
    """Such as `20 tasks: 15 succeeded, 1 failed, 4 running`."""
    return plural(report.tasks, "task") + (f": {report.task_counts}" if report.task_counts else "")
