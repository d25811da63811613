"""`clew app`: list, show, wait for, kill and change applications, and read their output and files."""

import shlex
import sys
from collections.abc import Iterable
from enum import StrEnum
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from clew.adapters.cli import follow_output
from clew.adapters.cli.containers import Follow, Streams, streams_of
from clew.adapters.cli.options import App, At, Json, Log, Server, duration, queries, split
from clew.adapters.cli.output import Columns, local_time, show_json, show_list, show_message, show_record
from clew.adapters.client.client import Client
from clew.adapters.client.queries import members
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState
from clew.core.applications.reports import ApplicationReport, AttemptReport
from clew.core.containers.lifecycle import ContainerState
from clew.core.containers.reports import ContainerReport
from clew.core.errors import AccessDeniedError, ClewError, ConflictError, InvalidRequestError, NotFoundError
from clew.core.values.units import format_bytes, format_duration, plural

group = Typer()

TABLE_ROWS = 100
Repeatable = list[str] | None
Apps = Annotated[list[str], Argument(metavar="APP...", help="One or more application ids.", show_default=False)]
Task = Annotated[int | None, Option("--task", metavar="N", help="Only this task.")]

_COLUMNS: Columns[ApplicationReport] = {
    "id": lambda app: app.application_id,
    "name": lambda app: app.name,
    "user": lambda app: app.user,
    "queue": lambda app: app.queue,
    "state": lambda app: app.state,
    "result": lambda app: None if app.state in LIVE_STATES else app.final_status,
    "using": lambda app: app.used if app.containers > 0 else None,
    "submitted": lambda app: local_time(app.start_time),
}
_ATTEMPT_COLUMNS: Columns[AttemptReport] = {
    "id": lambda attempt: attempt.attempt_id,
    "state": lambda attempt: attempt.state,
    "started": lambda attempt: local_time(attempt.start_time),
    "finished": lambda attempt: local_time(attempt.finish_time),
    "ran": lambda attempt: None if attempt.run_ms is None else format_duration(attempt.run_ms),
    "master": lambda attempt: attempt.master_container_id,
    "diagnostics": lambda attempt: attempt.diagnostics,
}


class Sort(StrEnum):
    SUBMITTED = "submitted"
    WAIT = "wait"
    FINISHED = "finished"


@group.command("list")
def list_(
    everything: Annotated[bool, Option("--all", "-a", help="Include finished applications.")] = False,
    state: Annotated[
        Repeatable, Option(help="Such as RUNNING. Each filter may be repeated, or given a comma list.")
    ] = None,
    final_status: Annotated[Repeatable, Option(help="Such as FAILED.")] = None,
    types: Annotated[Repeatable, Option("--type", help="The application type, such as SPARK.")] = None,
    user: Annotated[Repeatable, Option(help="The owner.")] = None,
    queue: Annotated[Repeatable, Option(help="A parent queue includes its descendants.")] = None,
    tag: Annotated[Repeatable, Option(help="Has at least one of these tags.")] = None,
    node: Annotated[
        str | None, Option(help="Has a live container on this node. With finished applications: has ever had one.")
    ] = None,
    waiting: Annotated[bool, Option("--waiting", help="Has not started, or waits for more containers.")] = False,
    search: Annotated[str | None, Option(help="Part of the name or the id.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Was live at or after this time.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Was live at or before this time.")] = None,
    sort: Annotated[Sort, Option(help="Newest, longest wait or latest finished first.")] = Sort.SUBMITTED,
    reverse: Annotated[bool, Option("--reverse", help="Reverse the order.")] = False,
    limit: Annotated[int | None, Option(min=1, help=f"By default, {TABLE_ROWS} in a table and all in JSON.")] = None,
    before: Annotated[str | None, Option(metavar="APP", help="Continue after this one, the last of a page.")] = None,
    count: Annotated[bool, Option("--count", help="Print only the number of matches.")] = False,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List live applications, newest first. A filter on the outcome or the time includes finished ones too."""
    historic = everything or final_status or since or until
    states = members(ApplicationState, split(state)) or (() if historic else sorted(LIVE_STATES))
    only_live = not historic and LIVE_STATES.issuperset(states)
    filters: dict[str, Any] = {
        "types": split(types),
        "states": states,
        "final_statuses": split(final_status),
        "users": split(user),
        "queues": split(queue),
        "tags": split(tag),
        "running_on" if only_live else "node": node,
        "waiting": waiting,
        "search": search,
        "since": since,
        "until": until,
    }
    rows = limit or (None if as_json else TABLE_ROWS)
    with queries(server, log, at) as cluster:
        if count:
            print(cluster.count_applications(**filters))
            return
        found = cluster.get_applications(**filters, order=sort, reverse=reverse, before=before, limit=rows and rows + 1)
    empty = "No application matches." if historic or state else "No live application matches. Add --all for the rest."
    columns = {**_COLUMNS, "wait": _wait} if waiting or sort is Sort.WAIT else _COLUMNS
    show_list(found[:rows], columns, as_json=as_json, empty=empty)
    if rows and len(found) > rows:
        show_message(f"There are more. Add --before {found[rows - 1].application_id}, or a larger --limit.")


@group.command()
def status(app: App, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show an application, live or finished."""
    with queries(server, log, at) as cluster:
        report = cluster.get_application_report(app)
    fields: dict[str, object] = {name.capitalize(): cell(report) for name, cell in _COLUMNS.items()}
    fields |= {"Started": local_time(report.launch_time), "Finished": local_time(report.finish_time)}
    fields |= {"Wait": None if report.wait_ms is None else _wait(report)}
    fields |= {"Ran": None if report.run_ms is None else format_duration(report.run_ms)}
    fields |= {"Deadline": local_time(report.deadline), "Type": report.application_type, "Priority": report.priority}
    if report.containers >= 0:
        usage = report.usage
        fields |= {
            "Command": shlex.join(report.command),
            "Tasks": report.tasks if report.tasks > 1 else None,
            "Waiting for": report.pending or None,
            "Progress": f"{report.progress:.0%}",
            "Usage": f"{usage.vcore_seconds:,.1f} vcore-seconds, {usage.memory_mb_seconds / 1024:,.1f} GiB-seconds",
            "Attempt": report.current_attempt_id,
            "Settled by": report.outcome_container_id,
            "Master": report.host and f"{report.host}:{report.rpc_port}",
            "Reservation": report.reservation_id,
            "URL": report.tracking_url,
        }
    show_record(report, fields | {"Diagnostics": report.diagnostics}, as_json=as_json)


@group.command()
def wait(
    app: App,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up after this long.")] = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Wait until an application ends, print its final status, and exit as `clew run` would."""
    timeout_ms = duration(timeout)
    with Client(server) as client:
        client.get_application_report(app)
    with Client(server, patience=follow_output.RETRY_TIMEOUT if timeout_ms is None else timeout_ms / 1000) as client:
        report = client.wait_for_application(app, None if timeout_ms is None else timeout_ms / 1000)
    if as_json:
        show_json(report)
    else:
        print(report.final_status)
        if report.diagnostics:
            show_message(report.diagnostics)
    raise Exit(follow_output.exit_code(report))


@group.command()
def logs(app: App, task: Task = None, stream: Streams = None, follow: Follow = False, server: Server = None) -> None:
    """Print the output of an application's containers, one after another."""
    with Client(server) as client:
        containers = _started_containers(client, app, task)
        if follow:
            if task is not None or stream is not None:
                raise InvalidRequestError("To follow one task or one stream, use `clew container logs ID --follow`.")
            follow_output.follow(server, app, narrate=False)
            return
        if not containers:
            which = "No container" if task is None else f"No task {task}"
            show_message(f"{which} of {app} has started. `clew why {app}` says what it waits for.")
        failures = []
        for container in containers:
            if len(containers) > 1:
                show_message(f"==> {container.container_id} on {container.assigned_node} <==")
            try:
                follow_output.copy_output(client, container.container_id, streams_of(stream))
            except ClewError as error:
                failures.append(error)
                show_message(str(error))
    if failures:
        raise Exit(1)


@group.command()
def fetch(
    app: App,
    path: Annotated[str, Argument(help="Relative to the container's working directory.", show_default=False)],
    destination: Annotated[str | None, Argument(help="A file, a folder, or - to print it.")] = None,
    task: Task = None,
    output: Annotated[str | None, Option("--output", "-o", help="The same as DESTINATION.")] = None,
    server: Server = None,
) -> None:
    """Copy a file from a container's working directory: by default task 0's or the master's, to this folder."""
    destination = output or destination
    with Client(server) as client:
        started = _started_containers(client, app, task)
        chosen = [each for each in started if each.task == (task or 0) or each.key == "master"]
        if not chosen:
            raise NotFoundError(f"Task {task or 0} of {app} has not run, so it has left no files.")
        pieces = client.read_file(chosen[-1].container_id, path)
        # Read the first piece now, so that a missing file is reported before the destination is touched.
        contents = chain([next(pieces, b"")], pieces)
        if destination == "-":
            sys.stdout.buffer.writelines(contents)
            return
        target = Path(destination or ".")
        if target.is_dir() or (destination or "").endswith("/"):
            target /= PurePosixPath(path).name
        _save(target, contents)
    show_message(f"Wrote {target}.")


@group.command()
def kill(
    apps: Apps,
    reason: Annotated[str, Option(help="Recorded in the application's diagnostics.")] = "",
    server: Server = None,
) -> None:
    """Kill applications. One that has already ended keeps its outcome."""
    refused = False
    with Client(server) as client:
        for app in apps:
            try:
                client.kill_application(app, reason)
                show_message(f"{app} is {client.get_application_report(app).state}.")
            except (NotFoundError, AccessDeniedError, InvalidRequestError) as error:
                refused = True
                show_message(str(error))
    if refused:
        raise Exit(1)


@group.command()
def clean(
    apps: Apps,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Remove finished applications' output and files from their nodes. Their history stays."""
    reports = []
    with Client(server) as client:
        for app in apps:
            try:
                reports.append(report := client.clean_application(app))
            except (NotFoundError, AccessDeniedError, ConflictError, InvalidRequestError) as error:
                show_message(str(error))
                continue
            freed, nodes = format_bytes(report.freed_bytes), plural(len(report.cleaned), "node")
            show_message(f"Removed {freed} of {report.application_id} from {nodes}.")
            for node, why in report.not_cleaned.items():
                show_message(f"Could not clean {node}: {why}")
    if as_json:
        show_json(reports)
    if len(reports) < len(apps) or any(report.not_cleaned for report in reports):
        raise Exit(1)


@group.command()
def move(
    app: App, queue: Annotated[str, Argument(help="The leaf queue to move it to.")], server: Server = None
) -> None:
    """Move an application to another queue. Its containers keep running."""
    with Client(server) as client:
        client.move_application_across_queues(app, queue)
        show_message(f"{app} is in {client.get_application_report(app).queue}.")


@group.command(context_settings={"ignore_unknown_options": True})
def priority(app: App, priority: Annotated[int, Argument(help="A whole number.")], server: Server = None) -> None:
    """Change an application's priority. Within a queue, a higher priority is scheduled first."""
    with Client(server) as client:
        client.update_application_priority(app, priority)


@group.command()
def attempts(app: App, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """List an application's attempts."""
    with queries(server, log, at) as cluster:
        found = cluster.get_application_attempts(app)
    show_list(found, _ATTEMPT_COLUMNS, as_json=as_json, empty="It has had no attempt.")


def _wait(app: ApplicationReport) -> str:
    return format_duration(app.wait_ms or 0) + ("" if app.waiting_since is None else " so far")


def _save(target: Path, contents: Iterable[bytes]) -> None:
    """A regular file is replaced only after the download completes. A link, pipe or device is written directly."""
    if target.is_symlink() or (target.exists() and not target.is_file()):
        with target.open("wb") as file:
            file.writelines(contents)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.part")
    try:
        with partial.open("wb") as file:
            file.writelines(contents)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _started_containers(client: Client, app: str, task: int | None) -> list[ContainerReport]:
    containers = client.get_containers(app)
    return [each for each in containers if each.state is not ContainerState.NEW and task in (None, each.task)]
