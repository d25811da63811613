"""`clew export`: writes a log to a file."""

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
from clew.adapters.home import Home
from clew.adapters.log.urls import open_log
from clew.adapters.progress import no_progress
from clew.core.errors import InvalidRequestError
from clew.core.values.units import plural

_BY_SUFFIX = {f".{export_format}": export_format for export_format in ExportFormat} | {".ndjson": ExportFormat.JSONL}


def export(
    file: Annotated[
        Path,
        Argument(
            help="NAME.avro, NAME.jsonl, a folder NAME.parquet, or - for JSON Lines on stdout.", show_default=False
        ),
    ],
    export_format: Annotated[
        ExportFormat | None, Option("--format", help="By default, the file's extension decides.")
    ] = None,
    log: Annotated[
        str | None, Option("--log", metavar="URL", help="The log to export. By default, this machine's.")
    ] = None,
    at: At = None,
    as_json: Json = False,
) -> None:
    """Verify a log and write it to a file: Avro for a backup, JSON Lines for scripts, or Parquet for analysis.

    The server may be running. `clew import` creates a log again from Avro or JSON Lines.
    """
    piped = str(file) == "-"
    export_format = export_format or (ExportFormat.JSONL if piped else _BY_SUFFIX.get(file.suffix.lower()))
    if export_format is None:
        raise InvalidRequestError(f"End the name {file} in .avro, .jsonl or .parquet, or give --format.")
    if piped and (export_format is not ExportFormat.JSONL or as_json):
        raise InvalidRequestError("Standard output takes only JSON Lines, without --json. Name a file.")
    until = None if at is None else AsOf.parse(at)
    with closing(open_log(log or Home().last_log)) as source:
        if piped:
            write_json_lines(source, sys.stdout.buffer, until, no_progress)
            return
        with progress_bar() as progress:
            done = export_log(source, file, export_format, until=until, progress=progress)
    if as_json:
        show_json(done)
    else:
        show_message(
            f"Wrote {plural(done.events, 'event')}, up to {local_time(done.end_time)}, to {file}.\nHead: {done.head}"
        )
