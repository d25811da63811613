"""Where a command about history gets its answers, with a progress bar while a log is replayed."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Annotated

from typer import Option

from clew.adapters.api.moments import Moment
from clew.adapters.cli.options import queries
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.client.queries import Queries
from clew.adapters.transfer.progress import silent

if TYPE_CHECKING:
    from clew.adapters.local.replay import Replay

Since = Annotated[str | None, Option("--since", metavar="TIME", help='An ISO time, or such as "2h ago".')]
Until = Annotated[str | None, Option("--until", metavar="TIME", help="Likewise.")]


@contextmanager
def history(server: str | None, log: str | None, at: str | None, *, bar: bool = True) -> Iterator[Queries]:
    """Leave out the bar where results are printed as they come."""
    with replaying(log, at, bar=bar) if log is not None and server is None else queries(server, log, at) as source:
        yield source


@contextmanager
def replaying(log: str, at: str | None, *, bar: bool = True) -> Iterator["Replay"]:
    from clew.adapters.local.replay import Replay

    moment = None if at is None else Moment.parse(at)
    with (
        progress_bar() if bar else nullcontext(silent) as report,
        Replay(log, moment, lambda position: report("Replaying events", position, None)) as replay,
    ):
        yield replay
