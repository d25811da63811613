"""`clew app kill`."""

from typing import Annotated

from typer import Exit, Option

from clew.adapters.cli.options import Apps, Server
from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.core.errors import AccessDeniedError, InvalidRequestError, NotFoundError


def kill(
    apps: Apps,
    reason: Annotated[str, Option(help="Recorded in the application's diagnostics.")] = "",
    server: Server = None,
) -> None:
    """Kill applications. One that has already ended keeps its outcome."""
    refused = False
    with Client(server) as client:
        for reference in apps:
            try:
                app = client.resolve_application(reference, to_change=True)
                client.kill_application(app, reason)
                show_message(f"{app} is {client.get_application_report(app).state}.")
            except (NotFoundError, AccessDeniedError, InvalidRequestError) as error:
                refused = True
                show_message(str(error))
    if refused:
        raise Exit(1)
