"""`clew app wait`."""

from typing import Annotated

from typer import Exit, Option

from clew.adapters.cli import follow_output
from clew.adapters.cli.options import App, Json, Server, duration
from clew.adapters.cli.output import show_json, show_message
from clew.adapters.client.client import Client


def wait(
    app: App,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up after this long.")] = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Wait until an application ends, print its final status, and exit as `clew run` would."""
    timeout_ms = duration(timeout)
    with Client(server) as client:
        app = client.resolve_application(app)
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
