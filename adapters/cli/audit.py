"""`clew audit`."""

from typing import Annotated

from typer import Argument, Option

from clew.adapters.api_contract.history import EVENTS_PAGE
from clew.adapters.cli.options import At, Json, Log, Server, queries
from clew.adapters.cli.output import local_time, safe, show_json, show_message
from clew.core.values.units import plural


def audit(
    subject: Annotated[str, Argument(metavar="ID", help="An id, or a node's or a queue's name.", show_default=False)],
    limit: Annotated[int, Option("--limit", metavar="N", help="Past so many events, cut the middle.")] = EVENTS_PAGE,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """Tell the story of an application, container, node, queue or reservation: who did what, and what it waited for."""
    with queries(server, log, at) as cluster:
        story = cluster.audit(subject, limit)
    if as_json:
        show_json(story)
        return
    for line in story.lines:
        print(safe(f"{line.position:>6}  {local_time(line.time)}  {line.sentence}"))
    if story.omitted:
        show_message(
            f"The middle is left out: {plural(story.omitted, 'event')}. See `clew events --subject {story.subject}`."
        )
    elif not story.lines:
        show_message(f"Nothing that you may see has happened to {story.subject}.")
