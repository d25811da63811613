"""`clew events`."""

import sys
from typing import Annotated

from typer import Option

from clew.adapters.api_contract.history import EventReport
from clew.adapters.cli.options import At, Json, Log, Server, Since, Until, queries, split
from clew.adapters.cli.output import local_time, safe, show_json, show_message
from clew.core.errors import InvalidRequestError


def events(
    start: Annotated[int, Option("--from", metavar="POSITION", min=0, help="Begin with this position.")] = 1,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on to wait for new events.")] = False,
    last: Annotated[int | None, Option("--last", "-n", metavar="N", min=0, help="Only the newest N.")] = None,
    types: Annotated[list[str] | None, Option("--type", metavar="TYPE", help="Such as ContainerFinished.")] = None,
    subject: Annotated[
        str | None, Option("--subject", metavar="ID", help="An application, container, node, queue or reservation.")
    ] = None,
    actor: Annotated[str | None, Option("--actor", metavar="NAME", help="A user, agent:NODE, or clew.")] = None,
    since: Since = None,
    until: Until = None,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List the log's events, oldest first. With --json, each line is one event with all its fields."""
    if follow and (at or until):
        raise InvalidRequestError("No new event can come before --at or --until. Leave them out, or else --follow.")
    shown = False
    with queries(server, log, at, bar=False) as cluster:
        for event in cluster.events(
            max(start - 1, 0),
            types=split(types),
            subject=subject,
            actor=actor,
            since=since,
            until=until,
            last=last,
            follow=follow,
        ):
            shown = True
            _show(event, as_json)
            if follow:
                sys.stdout.flush()
    if not shown and not follow and not as_json:
        show_message("No event that you may see matches.")


def _show(event: EventReport, as_json: bool) -> None:
    if as_json:
        show_json(event.as_dict())
    else:
        print(safe(f"{event.position:>6}  {local_time(event.time)}  {event.type:<21} {event.sentence}"))
