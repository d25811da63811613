"""The options that many commands share, and what they lead to."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Argument, Option

from clew.adapters.client.client import Client
from clew.adapters.client.queries import Queries
from clew.adapters.home import Home
from clew.core.errors import InvalidRequestError, UnavailableError
from clew.core.resources import DEFAULT_CONTAINER, GPUS, MEMORY, VCORES, Resource
from clew.core.values.units import parse_duration, parse_size

Server = Annotated[
    str | None,
    Option("--server", metavar="URL", help="The server, or a comma list. By default CLEW_SERVER, or this machine's."),
]
Log = Annotated[str | None, Option("--log", metavar="URL", help="Read this log itself, with no server.")]
At = Annotated[str | None, Option("--at", metavar="WHEN", help='As of a position, an ISO time, or "10m ago".')]
Since = Annotated[str | None, Option("--since", metavar="TIME", help='An ISO time, or such as "2h ago".')]
Until = Annotated[str | None, Option("--until", metavar="TIME", help="Likewise.")]
Json = Annotated[bool, Option("--json", help="Give JSON.")]
Memory = Annotated[str | None, Option("--memory", metavar="SIZE", help="Such as 512M or 2G.")]
Vcores = Annotated[int | None, Option("--vcores", metavar="N")]
Gpus = Annotated[int | None, Option("--gpus", metavar="N")]
App = Annotated[str, Argument(metavar="APP", help="An application's id.", show_default=False)]


@contextmanager
def queries(server: str | None, log: str | None, at: str | None, *, bar: bool = True) -> Iterator[Queries]:
    """Leave out the progress bar where results are printed as they come."""
    if log is None:
        with Client(server) as client, _offering_the_log(client.server):
            yield client if at is None else client.at(at)
        return
    if server is not None:
        raise InvalidRequestError("--log reads with no server. Give --log or --server, and not both.")
    from clew.adapters.cli.offline_queries import replaying

    with replaying(log, at, bar=bar) as replayed:
        yield replayed


@contextmanager
def _offering_the_log(server: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        home = Home()
        if server == home.read("url"):
            raise UnavailableError(f"{error} To do without it, add --log {shlex.quote(home.last_log)}") from None
        raise


def resource(
    memory: str | None, vcores: int | None, gpus: int | None, otherwise: Resource = DEFAULT_CONTAINER
) -> Resource:
    given = {MEMORY: None if memory is None else parse_size(memory), VCORES: vcores, GPUS: gpus}
    return Resource.of(otherwise.as_dict() | {name: amount for name, amount in given.items() if amount is not None})


def duration(text: str | None) -> int | None:
    return None if text is None else parse_duration(text)


def split(values: Iterable[str] | None) -> tuple[str, ...]:
    """An option may be repeated, or given a comma list."""
    return tuple(filter(None, (part.strip() for value in values or () for part in value.split(","))))
