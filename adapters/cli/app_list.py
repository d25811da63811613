"""`clew app list`."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Option

from clew.adapters.cli.options import At, Json, Log, Server, queries, split
from clew.adapters.cli.output import Columns, local_time, show_list, show_message
from clew.adapters.client.queries import members
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState
from clew.core.applications.reports import ApplicationReport
from clew.core.values.units import format_duration

TABLE_ROWS = 100
Repeatable = list[str] | None
COLUMNS: Columns[ApplicationReport] = {
    "id": lambda app: app.application_id,
    "name": lambda app: app.name,
    "user": lambda app: app.user,
    "queue": lambda app: app.queue,
    "state": lambda app: app.state,
    "result": lambda app: None if app.state in LIVE_STATES else app.final_status,
    "using": lambda app: app.used if app.containers > 0 else None,
    "submitted": lambda app: local_time(app.start_time),
}


class Sort(StrEnum):
    SUBMITTED = "submitted"
    WAIT = "wait"
    FINISHED = "finished"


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
        before = before and cluster.resolve_application(before)
        found = cluster.get_applications(**filters, order=sort, reverse=reverse, before=before, limit=rows and rows + 1)
    empty = "No application matches." if historic or state else "No live application matches. Add --all for the rest."
    columns = {**COLUMNS, "wait": wait_text} if waiting or sort is Sort.WAIT else COLUMNS
    show_list(found[:rows], columns, as_json=as_json, empty=empty)
    if rows and len(found) > rows:
        show_message(f"There are more. Add --before {found[rows - 1].application_id}, or a larger --limit.")


def wait_text(app: ApplicationReport) -> str:
    return format_duration(app.wait_ms or 0) + ("" if app.waiting_since is None else " so far")
