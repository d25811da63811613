"""`clew app kill`."""

from dataclasses import astuple
from typing import Annotated

from typer import Abort, Argument, Exit, Option, confirm

from clew.adapters.cli.app_filters import AppFilters
from clew.adapters.cli.app_list import COLUMNS
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.options import Server, split
from clew.adapters.cli.output import show_list, show_message
from clew.adapters.client.client import Client
from clew.core.applications.task_state import TaskState
from clew.core.errors import AccessDeniedError, InvalidRequestError, NotFoundError
from clew.core.values.units import plural

_REFUSALS = NotFoundError, AccessDeniedError, InvalidRequestError


@with_option_groups
def kill(
    apps: Annotated[
        list[str] | None, Argument(metavar="[APP...]", help="Ids, numbers or names.", show_default=False)
    ] = None,
    *,
    filters: AppFilters,
    everything: Annotated[bool, Option("--all", "-a", help="Every live application that you may kill.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="With filters or --all: do not ask for confirmation.")] = False,
    tasks: Annotated[
        list[int] | None, Option("--task", metavar="N", help="Kill only this task of a sweep. May be repeated.")
    ] = None,
    reason: Annotated[str, Option(help="Recorded in the application's diagnostics.")] = "",
    server: Server = None,
) -> None:
    """Kill the applications that you name, or those that match filters. One that has already ended keeps its outcome.

    With filters, it lists the live applications that match and that you may kill, and asks before it kills them.
    """
    if bool(apps) == (everything or filters != AppFilters()):
        raise InvalidRequestError("Either name the applications, or give filters or --all. See `clew app kill --help`.")
    if tasks and not apps:
        raise InvalidRequestError("--task needs the application that the task belongs to. Name it, without filters.")
    refused = False
    with Client(server) as client:
        for reference in dict.fromkeys(apps) if apps else _confirmed_matches(client, filters, ask=not yes):
            try:
                app = client.resolve_application(reference, to_change=True)
                if tasks:
                    _kill_tasks(client, app, tasks, reason)
                else:
                    client.kill_application(app, reason)
                    show_message(f"{app} is {client.get_application_report(app).state}.")
            except _REFUSALS as error:
                refused = True
                show_message(str(error))
    if refused:
        raise Exit(1)


def _kill_tasks(client: Client, app: str, tasks: list[int], reason: str) -> None:
    for task in tasks:
        client.kill_task(app, task, reason)
        state = client.get_task_report(app, task).state
        show_message(f"Task {task} of {app} is {'being stopped' if state is TaskState.RUNNING else state}.")


def _confirmed_matches(client: Client, filters: AppFilters, *, ask: bool) -> list[str]:
    """The ids are newest first, so a job is killed before the end of an earlier one can let it start."""
    _require_narrowing(filters)
    found = client.get_applications(**filters.arguments(finished=False), modifiable=True)
    if ask or not found:
        show_list(found, COLUMNS, as_json=False, empty="No live application that you may kill matches.")
    if ask and found:
        try:
            confirm(f"Kill {plural(len(found), 'application')}?", abort=True, err=True)
        except Abort:
            show_message("Nothing was killed. To kill without being asked, add --yes.")
            raise Exit(1) from None
    return [app.application_id for app in found]


def _require_narrowing(filters: AppFilters) -> None:
    """Refuse a filter that seems to choose some live applications, and would choose them all."""
    for value in astuple(filters):
        if value == "" or (isinstance(value, list) and not split(value)):
            raise InvalidRequestError("A filter is empty, so nothing was killed. Check for an unset shell variable.")
    if filters.since:
        raise InvalidRequestError("--since matches every live application. Leave it out, or use --all.")
