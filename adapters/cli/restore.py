"""`clew restore`: prepares a log from a backup to be served again."""

import shlex
from typing import Annotated

from typer import Option

from clew.adapters.api_contract.timestamps import now
from clew.adapters.bootstrap.restore import restore_in_place
from clew.adapters.cli.options import Json
from clew.adapters.cli.output import local_time, show_message, show_record, show_table
from clew.adapters.cli.paused_schedules import show_paused
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.home import Home
from clew.adapters.server.credentials import own_user
from clew.core.values.units import plural


def restore(
    log: Annotated[
        str | None, Option("--log", metavar="URL", help="The log to restore. By default, this machine's.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Restore even if the log holds all that this machine's server has seen.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Prepare a log that was put back from a backup, or lost its newest events, to be served. Stop all servers first.

    Jobs that are live in the log are ended, since they may have run after the backup. Agents and clients keep their
    tokens.
    """
    home = Home()
    with progress_bar() as progress:
        done = restore_in_place(home, log or home.last_log, actor=own_user(), now=now(), force=force, progress=progress)
    fields = {
        "Events": f"{done.events:,}, up to {local_time(done.end_time)}",
        "Cluster": done.cluster_id,
        "Dropped reservations": ", ".join(done.dropped_reservations) or None,
    }
    show_record(done, fields, as_json=as_json)
    if as_json:
        return
    if done.ended:
        print(f"\n{plural(len(done.ended), 'application')} had not ended, and will not run unless submitted again:")
        rows = ((each.application_id, each.user, each.name, shlex.join(each.command)) for each in done.ended)
        show_table(["application", "user", "name", "command"], rows)
    show_paused(done.paused_schedules)
    show_message(
        "\nStart the servers. Tokens are as they were in the backup: create again those that were made after it, "
        "and cancel again those that were cancelled (`clew token list`)."
    )
