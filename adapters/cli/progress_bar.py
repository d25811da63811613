"""A progress bar on standard error, shown only if that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from clew.adapters.cli.output import safe
from clew.adapters.progress import ProgressCallback, no_progress


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[ProgressCallback]:
    """Nothing is drawn, or imported, until the first report."""
    if not (shown and sys.stderr.isatty()):
        yield no_progress
        return
    with ExitStack() as stack:
        start = cache(lambda: stack.enter_context(_drawn()))
        yield lambda stage, done, total: start()(stage, done, total)


@contextmanager
def _drawn() -> Iterator[ProgressCallback]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(text_format_no_percentage="{task.completed:,}"),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        tasks: dict[str, progress.TaskID] = {}

        def report(stage: str, done: int, total: int | None) -> None:
            if stage not in tasks:
                for finished in bar.task_ids:
                    bar.update(finished, visible=False)
                tasks[stage] = bar.add_task(safe(stage), total=total)
            bar.update(tasks[stage], completed=done)

        yield report
