"""`clew export`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.cli.options import At, Json
from clew.adapters.cli.output import local_time, show_json, show_message
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.export_import.exporting import ExportFormat, export_log, write_json_lines
from clew.adapters.export_import.progress import no_progress
from clew.adapters.home import Home
from clew.adapters.log.urls import open_log
from clew.core.errors import InvalidRequestError
from clew.core.values.units import plural

_BY_SUFFIX = {f".{form}": form for form in ExportFormat} | {".ndjson": ExportFormat.JSONL}


def export(
    file: Annotated[
        Path, Argument(help="NAME.avro, NAME.jsonl, a folder NAME.parquet, or - for JSON Lines.", show_default=False)
    ],
    form: Annotated[ExportFormat | None, Option("--format", help="By default, what the name ends in.")] = None,
    log: Annotated[str | None, Option("--log", metavar="URL", help="By default, this machine's.")] = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Check a log and write it out: Avro for a backup, JSON Lines for scripts, or Parquet tables for analysis.

    The server may be running. `clew import` makes a log again from Avro or JSON Lines.
    """
    piped = str(file) == "-"
    form = form or (ExportFormat.JSONL if piped else _BY_SUFFIX.get(file.suffix.lower()))
    if form is None:
        raise InvalidRequestError(f"End the name {file} in .avro, .jsonl or .parquet, or give --format.")
    if piped and (form is not ExportFormat.JSONL or as_json):
        raise InvalidRequestError("Standard output can take JSON Lines, and nothing beside them. Name a file.")
    until = None if at is None else AsOf.parse(at)
    with closing(open_log(log or Home().last_log)) as source:
        if piped:
            write_json_lines(source, sys.stdout.buffer, until, no_progress)
            return
        with progress_bar() as progress:
            done = export_log(source, file, form, until=until, progress=progress)
    if as_json:
        show_json(done)
    else:
        show_message(
            f"Wrote {plural(done.events, 'event')}, up to {local_time(done.end_time)}, to {file}.\nHead: {done.head}"
        )
