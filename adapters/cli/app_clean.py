"""`clew app clean`."""

from typer import Exit

from clew.adapters.cli.options import Apps, Json, Server
from clew.adapters.cli.output import show_json, show_message
from clew.adapters.client.client import Client
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError, NotFoundError
from clew.core.values.units import format_bytes, plural


def clean(
    apps: Apps,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Remove finished applications' output and files from their nodes and the store. Their history stays."""
    reports = []
    with Client(server) as client:
        for app in apps:
            try:
                reports.append(report := client.clean_application(client.resolve_application(app, to_change=True)))
            except (NotFoundError, AccessDeniedError, ConflictError, InvalidRequestError) as error:
                show_message(str(error))
                continue
            freed, nodes = format_bytes(report.freed_bytes), plural(len(report.cleaned), "node")
            stored = (
                f", and {format_bytes(report.store_freed_bytes)} from the store" if report.store_freed_bytes else ""
            )
            show_message(f"Removed {freed} of {report.application_id} from {nodes}{stored}.")
            if report.store_problem:
                show_message(f"Could not clean the store: {report.store_problem}")
            for node, why in report.not_cleaned.items():
                show_message(f"Could not clean {node}: {why}")
    if as_json:
        show_json(reports)
    if len(reports) < len(apps) or any(report.not_cleaned or report.store_problem for report in reports):
        raise Exit(1)
