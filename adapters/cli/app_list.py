"""`clew app list`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from clew.adapters.cli.app_filters import AppFilters
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.options import At, Json, Log, Server, queries
from clew.adapters.cli.output import Columns, local_time, show_list, show_message
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import ApplicationReport
from clew.core.values.units import format_duration, plural

TABLE_ROWS = 100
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


@with_option_groups
def list_(
    filters: AppFilters,
    everything: Annotated[bool, Option("--all", "-a", help="Include finished applications.")] = False,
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
    historic = everything or filters.about_the_past
    wanted = filters.arguments(finished=historic)
    rows = limit or (None if as_json else TABLE_ROWS)
    with queries(server, log, at) as cluster:
        if count:
            print(cluster.count_applications(**wanted))
            return
        before = before and cluster.resolve_application(before)
        found = cluster.get_applications(**wanted, order=sort, reverse=reverse, before=before, limit=rows and rows + 1)
    only_live = not (historic or filters.state)
    empty = "No live application matches. Add --all for the rest." if only_live else "No application matches."
    columns = {**COLUMNS, "wait": wait_text} if filters.waiting or sort is Sort.WAIT else COLUMNS
    show_list(found[:rows], columns, as_json=as_json, empty=empty)
    if rows and len(found) > rows:
        show_message(f"There are more. Add --before {found[rows - 1].application_id}, or a larger --limit.")


def wait_text(app: ApplicationReport) -> str:
    if app.unmet_dependencies:
        return f"for {plural(app.unmet_dependencies, 'other application')}"
    return format_duration(app.wait_ms or 0) + ("" if app.waiting_since is None else " so far")
