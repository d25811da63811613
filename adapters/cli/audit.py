"""`clew audit`: print one subject's audit trail."""

from typing import Annotated

from typer import Argument, Option

from clew.adapters.api_contract.history import EVENTS_PAGE
from clew.adapters.cli.options import At, Json, Log, Server, application_or_same, queries
from clew.adapters.cli.output import local_time, safe, show_json, show_message
from clew.core.errors import NotFoundError
from clew.core.values.units import plural


def audit(
    subject: Annotated[
        str, Argument(metavar="ID", help="An id, a name, or an application's number.", show_default=False)
    ],
    limit: Annotated[int, Option("--limit", metavar="N", help="Keep the first and last N/2 events.")] = EVENTS_PAGE,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """Show who did what to an application, container, node, queue, reservation or schedule."""
    with queries(server, log, at) as cluster:
        try:
            trail = cluster.audit(subject, limit)
        except NotFoundError:
            trail = cluster.audit(application_or_same(cluster, subject), limit)
    if as_json:
        show_json(trail)
        return
    for line in trail.lines:
        print(safe(f"{line.position:>6}  {local_time(line.time)}  {line.sentence}"))
    if trail.omitted:
        show_message(
            f"The middle is left out: {plural(trail.omitted, 'event')}. See `clew events --subject {trail.subject}`."
        )
    elif not trail.lines:
        show_message(f"Nothing that you may see has happened to {trail.subject}.")
