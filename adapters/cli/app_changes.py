"""`clew app move` and `clew app priority`."""

from typing import Annotated

from typer import Argument

from clew.adapters.cli.lowered_limits import show_if_priority_lowered
from clew.adapters.cli.options import App, Server
from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.core.values.units import format_duration


def move(
    app: App, queue: Annotated[str, Argument(help="The leaf queue to move it to.")], server: Server = None
) -> None:
    """Move an application to another queue. Its containers keep running."""
    with Client(server) as client:
        app = client.resolve_application(app, to_change=True)
        before = client.get_application_report(app)
        client.move_application_across_queues(app, queue)
        after = client.get_application_report(app)
        show_message(f"{app} is in {after.queue}.")
        show_if_priority_lowered(after, before.priority)
        if after.time_limit_ms and after.time_limit_ms != before.time_limit_ms:
            show_message(f"{after.queue} gave it a time limit of {format_duration(after.time_limit_ms)}.")


def priority(app: App, priority: Annotated[int, Argument(help="A whole number.")], server: Server = None) -> None:
    """Change an application's priority. Within a queue, a higher priority is scheduled first."""
    with Client(server) as client:
        app = client.resolve_application(app, to_change=True)
        client.update_application_priority(app, priority)
        show_if_priority_lowered(client.get_application_report(app), priority)
