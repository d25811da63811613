"""`clew app wait`."""

import time
from typing import Annotated

from typer import Exit, Option

from clew.adapters.cli import follow_output
from clew.adapters.cli.options import Apps, Json, Server, duration
from clew.adapters.cli.output import show_json, show_message
from clew.adapters.client.client import Client
from clew.core.applications.reports import ApplicationReport
from clew.core.errors import WaitTimeoutError
from clew.core.values.units import SECOND


def wait(
    apps: Apps,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Give up after this long in all.")] = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Wait until applications end, print each one's final status, and exit as `clew run` would.

    With several, the exit code is that of the first in your list that did not succeed.
    """
    timeout_ms, several = duration(timeout), len(apps) > 1
    seconds = None if timeout_ms is None else timeout_ms / SECOND
    with Client(server) as client:
        ids = [client.get_application_report(client.resolve_application(app)).application_id for app in apps]
    started = time.monotonic()
    ended: list[ApplicationReport] = []
    with Client(server, patience=follow_output.RETRY_TIMEOUT if seconds is None else seconds) as client:
        for app in ids:
            left = None if seconds is None else max(started + seconds - time.monotonic(), 0)
            try:
                ended.append(report := client.wait_for_application(app, left))
            except WaitTimeoutError:
                show_message(f"{app} is still {client.get_application_report(app).state} after {seconds:g}s.")
                continue
            if not as_json:
                _show(report, f"{app} " if several else "")
    if len(ended) < len(ids):
        raise Exit(1)
    if as_json:
        show_json(ended if several else ended[0])
    raise Exit(next(filter(None, map(follow_output.exit_code, ended)), 0))


def _show(report: ApplicationReport, prefix: str) -> None:
    print(prefix + report.final_status, flush=True)
    if report.diagnostics:
        show_message(report.diagnostics)
    follow_output.warn_of_missing_results(report, prefix)
