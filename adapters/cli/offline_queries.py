"""Opens a log for a command's `--log` option, with a progress bar while it is replayed."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.bootstrap.replay import Replay
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.progress import no_progress


@contextmanager
def replaying(log: str, at: str | None, *, bar: bool = True) -> Iterator[Replay]:
    as_of = None if at is None else AsOf.parse(at)
    with (
        progress_bar() if bar else nullcontext(no_progress) as report,
        Replay(log, as_of, lambda position: report("Replaying events", position, None)) as replay,
    ):
        yield replay
