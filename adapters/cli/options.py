"""Options that many commands share, and the functions that interpret them."""

import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Argument, Option

from clew.adapters.client.client import Client
from clew.adapters.client.queries import Queries
from clew.adapters.home import Home
from clew.core.errors import ApplicationNotFoundError, InvalidRequestError, UnavailableError, UpgradeRequiredError
from clew.core.resources import DEFAULT_CONTAINER, GPUS, MEMORY, VCORES, Resource
from clew.core.values.units import parse_duration, parse_size

Server = Annotated[
    str | None,
    Option(
        "--server",
        metavar="URL",
        help="The server's URL, or several with commas. By default CLEW_SERVER, or else this machine's server.",
    ),
]
Log = Annotated[str | None, Option("--log", metavar="URL", help="Read this log directly, without a server.")]
At = Annotated[
    str | None, Option("--at", metavar="WHEN", help='As of a log position, an ISO time, or a time such as "10m ago".')
]
Since = Annotated[
    str | None, Option("--since", metavar="TIME", help='From this time: an ISO time, or one such as "2h ago".')
]
Until = Annotated[
    str | None, Option("--until", metavar="TIME", help='Up to this time: an ISO time, or one such as "1h ago".')
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Memory = Annotated[str | None, Option("--memory", metavar="SIZE", help="An amount of memory, such as 512M or 2G.")]
Vcores = Annotated[int | None, Option("--vcores", metavar="N", help="A number of CPU cores.")]
Gpus = Annotated[int | None, Option("--gpus", metavar="N", help="A number of GPUs.")]
App = Annotated[str, Argument(metavar="APP", help="An application's id, number or name.", show_default=False)]
"""Pass it to `Queries.resolve_application` before anything else."""
Apps = Annotated[list[str], Argument(metavar="APP...", help="Ids, numbers or names.", show_default=False)]
Task = Annotated[int | None, Option("--task", metavar="N", help="Only this task.")]


@contextmanager
def queries(server: str | None, log: str | None, at: str | None, *, bar: bool = True) -> Iterator[Queries]:
    """The queries of a server, or with `log` of the log itself. Set `bar` to False if results are streamed."""
    if log is None:
        with Client(server) as client, _suggesting_offline_read(client.server):
            yield client if at is None else client.at(at)
        return
    if server is not None:
        raise InvalidRequestError("--log reads with no server. Give --log or --server, and not both.")
    from clew.adapters.cli.offline_queries import replaying

    with replaying(log, at, bar=bar) as replayed:
        yield replayed


@contextmanager
def _suggesting_offline_read(server: str) -> Iterator[None]:
    """If this machine's server is down, add to the error that `--log` can answer without it."""
    try:
        yield
    except UnavailableError as error:
        home = Home()
        if server == home.read("url"):
            raise UnavailableError(
                f"{error} To read its log directly, add --log {shlex.quote(home.last_log)}"
            ) from None
        raise


def application_or_same(cluster: Queries, subject: str) -> str:
    """For a subject that is no node or queue: the id of the application with this number or name, if there is one."""
    try:
        return cluster.resolve_application(subject)
    except (ApplicationNotFoundError, UpgradeRequiredError):
        return subject


def resource(
    memory: str | None, vcores: int | None, gpus: int | None, default: Resource = DEFAULT_CONTAINER
) -> Resource:
    given = {MEMORY: None if memory is None else parse_size(memory), VCORES: vcores, GPUS: gpus}
    return Resource.of(default.as_dict() | {name: amount for name, amount in given.items() if amount is not None})


def duration(text: str | None) -> int | None:
    return None if text is None else parse_duration(text)


def split(values: Iterable[str] | None) -> tuple[str, ...]:
    """The values of an option that may be repeated, or given as a comma-separated list."""
    return tuple(filter(None, (part.strip() for value in values or () for part in value.split(","))))
