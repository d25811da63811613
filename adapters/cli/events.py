"""`clew events`: list, count or follow the log's events."""

import sys
from typing import Annotated, Any

from typer import Option

from clew.adapters.api_contract.history import EventReport
from clew.adapters.cli.options import At, Json, Log, Server, Since, Until, application_or_same, queries, split
from clew.adapters.cli.output import local_time, safe, show_json, show_message
from clew.core.errors import InvalidRequestError


def events(
    start: Annotated[int, Option("--from", metavar="POSITION", min=0, help="Start at this position.")] = 1,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing new events.")] = False,
    last: Annotated[int | None, Option("--last", "-n", metavar="N", min=0, help="Only the newest N.")] = None,
    types: Annotated[list[str] | None, Option("--type", metavar="TYPE", help="Such as ContainerFinished.")] = None,
    subject: Annotated[
        str | None,
        Option("--subject", metavar="ID", help="An application, container, node, queue, reservation or schedule."),
    ] = None,
    search: Annotated[
        str | None, Option("--search", metavar="TEXT", help="Like --subject, or part of an application's name or id.")
    ] = None,
    actor: Annotated[str | None, Option("--actor", metavar="NAME", help="A user, agent:NODE, or clew.")] = None,
    since: Since = None,
    until: Until = None,
    count: Annotated[bool, Option("--count", help="Print only the number of matches.")] = False,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List the log's events, oldest first. With --json, each line is one event with all its fields."""
    if follow and (at or until):
        raise InvalidRequestError("--follow waits for new events, so it cannot be used with --at or --until.")
    shown, after = False, max(start - 1, 0)
    filters: dict[str, Any] = {"subject": subject, "search": search, "actor": actor, "since": since, "until": until}
    with queries(server, log, at, bar=False) as cluster:
        if subject and not any(cluster.events(subject=subject)):
            filters["subject"] = application_or_same(cluster, subject)
        if count:
            matches = cluster.count_events(after, types=split(types), **filters)
            print(matches.count)
            if not matches.exact:
                show_message("The count stopped early, so there may be more. Narrow the filters for an exact count.")
            return
        for event in cluster.events(after, types=split(types), last=last, follow=follow, **filters):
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
