"""`clew app status` and `clew app attempts`."""

import shlex

from clew.adapters.cli.app_list import COLUMNS, wait_text
from clew.adapters.cli.options import App, At, Json, Log, Server, queries
from clew.adapters.cli.output import Columns, local_time, show_list, show_record
from clew.core.applications.reports import ApplicationReport, AttemptReport
from clew.core.values.units import format_duration, format_progress

_ATTEMPT_COLUMNS: Columns[AttemptReport] = {
    "id": lambda attempt: attempt.attempt_id,
    "state": lambda attempt: attempt.state,
    "started": lambda attempt: local_time(attempt.start_time),
    "finished": lambda attempt: local_time(attempt.finish_time),
    "ran": lambda attempt: None if attempt.run_ms is None else format_duration(attempt.run_ms),
    "master": lambda attempt: attempt.master_container_id,
    "diagnostics": lambda attempt: attempt.diagnostics,
}


def status(app: App, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show an application, live or finished."""
    with queries(server, log, at) as cluster:
        report = cluster.get_application_report(cluster.resolve_application(app))
    fields: dict[str, object] = {name.capitalize(): cell(report) for name, cell in COLUMNS.items()}
    fields |= {"Started": local_time(report.launch_time), "Finished": local_time(report.finish_time)}
    fields |= {"Wait": None if report.wait_ms is None else wait_text(report)}
    fields |= {"Ran": None if report.run_ms is None else format_duration(report.run_ms)}
    fields |= {"Time limit": report.time_limit_ms and format_duration(report.time_limit_ms)}
    fields |= {"Deadline": local_time(report.deadline), "Type": report.application_type, "Priority": report.priority}
    if report.containers >= 0:
        usage = report.usage
        fields |= {
            "Command": shlex.join(report.command),
            "Image": report.image,
            "Tasks": _tasks(report) if report.tasks > 1 or report.keep_going else None,
            "Array": report.array,
            "Max parallel": report.max_parallel,
            "Rerun of": report.rerun_of,
            "Schedule": report.schedule_id and f"{report.schedule_id}, for {local_time(report.scheduled_time)}",
            "Tasks per node": report.tasks_per_node,
            "Only on": ", ".join(report.nodes),
            "Not on": ", ".join(report.avoid_nodes),
            "Signal": report.signal,
            "Kill grace": None if report.kill_grace_ms is None else format_duration(report.kill_grace_ms),
            "Waiting for": report.pending or None,
            "Progress": format_progress(report.progress),
            "Usage": f"{usage.vcore_seconds:,.1f} vcore-seconds, {usage.memory_mb_seconds / 1024:,.1f} GiB-seconds",
            "Attempt": report.current_attempt_id,
            "Settled by": report.outcome_container_id,
            "Results": report.results,
            "Master": report.host and f"{report.host}:{report.rpc_port}",
            "Reservation": report.reservation_id,
            "URL": report.tracking_url,
        }
    show_record(report, fields | {"Diagnostics": report.diagnostics}, as_json=as_json)


def _tasks(report: ApplicationReport) -> str:
    return f"{report.tasks}" + (f" ({report.task_counts})" if report.task_counts else "")


def attempts(app: App, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """List an application's attempts."""
    with queries(server, log, at) as cluster:
        found = cluster.get_application_attempts(cluster.resolve_application(app))
    show_list(found, _ATTEMPT_COLUMNS, as_json=as_json, empty="It has had no attempt.")
