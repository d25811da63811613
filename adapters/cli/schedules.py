"""`clew schedule`: add, list, show, pause, resume, run and remove schedules."""

import shlex
from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from clew.adapters.cli.follow_output import exit_code, follow
from clew.adapters.cli.option_groups import with_option_groups
from clew.adapters.cli.options import At, Json, Log, Server, duration, queries, split
from clew.adapters.cli.output import Columns, local_time, show_json, show_list, show_message, show_record
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.cli.run_options import RunOptions
from clew.adapters.client.client import Client
from clew.core.schedules.definition import Overlap, Timetable
from clew.core.schedules.reports import OccurrenceReport, ScheduleReport
from clew.core.values.units import format_duration

group = Typer()

_NAME_HELP = "The name of a schedule of yours, or OWNER:NAME."
Name = Annotated[str, Argument(metavar="SCHEDULE", help=_NAME_HELP, show_default=False)]
Names = Annotated[list[str], Argument(metavar="SCHEDULE...", help=_NAME_HELP, show_default=False)]
_schedule_option = partial(Option, rich_help_panel="Schedule")

_COLUMNS: Columns[ScheduleReport] = {
    "schedule": lambda each: each.schedule_id,
    "state": lambda each: each.state,
    "cron": lambda each: each.cron,
    "timezone": lambda each: each.timezone,
    "next": lambda each: local_time(each.next_time),
    "last": lambda each: each.last_occurrence and local_time(each.last_occurrence.scheduled_time),
    "outcome": lambda each: each.last_occurrence and each.last_occurrence.outcome,
}
_OCCURRENCE_COLUMNS: Columns[OccurrenceReport] = {
    "time": lambda each: local_time(each.scheduled_time),
    "outcome": lambda each: each.outcome,
    "application": lambda each: each.application_id,
    "note": lambda each: "Run by hand." if each.manual else each.message,
}


@group.command()
@with_option_groups
def add(
    schedule: Annotated[
        str, Argument(metavar="NAME", help="A name that none of your other schedules has.", show_default=False)
    ],
    job: RunOptions,
    cron: Annotated[
        str,
        _schedule_option(
            metavar="TIMES",
            help="The minute, hour, day, month and weekday, as in `0 2 * * *`. Or a name such as @daily.",
        ),
    ],
    timezone: Annotated[
        str, _schedule_option(metavar="ZONE", help="The zone of those times, such as Europe/Berlin.")
    ] = "UTC",
    overlap: Annotated[
        Overlap,
        _schedule_option(case_sensitive=False, help="What to do at a time when the last run has not ended."),
    ] = Overlap.SKIP,
    start_within: Annotated[
        str | None,
        _schedule_option(metavar="DURATION", help="Skip a run that an outage has made later than this."),
    ] = None,
    replace: Annotated[bool, _schedule_option("--replace", help="Replace your schedule of this name, if any.")] = False,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Run a command at the times that a cron expression gives. Its environment and files are stored now.

    For example: `clew schedule add nightly --cron '0 2 * * *' --timezone Europe/Berlin --file etl.py -- python etl.py`
    """
    timetable = Timetable(cron, timezone, overlap, duration(start_within))
    with Client(server) as client, progress_bar() as progress:
        report = client.add_schedule(schedule, timetable, job.submission(), replace=replace, progress=progress)
    if as_json:
        show_json(report)
    else:
        _show_state(report)


@group.command("list")
def list_(
    user: Annotated[list[str] | None, Option(help="Only this user's. May be repeated.")] = None,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List the schedules that you may view. Times are in your own zone."""
    with queries(server, log, at) as cluster:
        found = cluster.list_schedules(split(user))
    show_list(found, _COLUMNS, as_json=as_json, empty="No schedules found. Add one with `clew schedule add`.")


@group.command()
def status(schedule: Name, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show a schedule, and its latest occurrences. Times are in your own zone."""
    with queries(server, log, at) as cluster:
        report = cluster.get_schedule_report(schedule)
        occurrences = [] if as_json else cluster.list_occurrences(schedule)
    fields = {
        "Schedule": report.schedule_id,
        "State": report.state,
        "Diagnostics": report.diagnostics,
        "Cron": report.cron,
        "Timezone": report.timezone,
        "Next": local_time(report.next_time),
        "Overlap": report.overlap.lower(),
        "Start within": report.start_within_ms and format_duration(report.start_within_ms),
        "Queue": report.queue,
        "Size": report.resource,
        "Tasks": report.tasks if report.tasks > 1 else None,
        "Array": report.array,
        "Image": report.image,
        "Command": shlex.join(report.command),
        "Files": ", ".join(report.files),
        "Added": local_time(report.add_time),
    }
    show_record(report, fields, as_json=as_json)
    if occurrences:
        print()
        show_list(occurrences, _OCCURRENCE_COLUMNS, as_json=False, empty="")


@group.command()
def pause(
    schedules: Names,
    reason: Annotated[str, Option(help="Shown with the schedule until it is resumed.", show_default=False)] = "",
    server: Server = None,
) -> None:
    """Submit nothing until the schedule is resumed. Its applications keep running."""
    with Client(server) as client:
        for each in schedules:
            client.pause_schedule(each, reason)
            show_message(f"Paused {each}.")


@group.command()
def resume(schedules: Names, server: Server = None) -> None:
    """Resume a paused schedule. The occurrences that it missed do not run."""
    with Client(server) as client:
        for each in schedules:
            client.resume_schedule(each)
            show_message(f"Resumed {each}.")


@group.command()
def run(
    schedule: Name,
    follow_output: Annotated[
        bool, Option("--follow", "-f", help="Show its output, and exit with its exit code. Ctrl-C leaves it running.")
    ] = False,
    request_id: Annotated[
        str | None, Option(help="An idempotency key. Repeating the command with it submits nothing new.")
    ] = None,
    server: Server = None,
) -> None:
    """Submit a schedule's job now, even if it is paused, and print the application's id. Its times do not change."""
    with Client(server) as client:
        application_id = client.run_schedule(schedule, request_id)
    if follow_output:
        raise Exit(exit_code(follow(server, application_id)))
    print(application_id)


@group.command()
def remove(schedules: Names, server: Server = None) -> None:
    """Remove a schedule. Its applications keep running, and `clew audit OWNER:NAME` still shows its history."""
    with Client(server) as client:
        for each in schedules:
            client.remove_schedule(each)
            show_message(f"Removed {each}.")


def _show_state(report: ScheduleReport) -> None:
    if report.next_time:
        show_message(f"{report.schedule_id} next runs at {local_time(report.next_time)}, your local time.")
    else:
        show_message(f"{report.schedule_id} is {report.state}. {report.diagnostics}")
