"""`clew import`: creates a log from an export or a trace."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from clew.adapters.api_contract.timestamps import now
from clew.adapters.cli.options import Json
from clew.adapters.cli.output import local_time, safe, show_json, show_message, show_record, show_table
from clew.adapters.cli.paused_schedules import show_paused
from clew.adapters.cli.progress_bar import progress_bar
from clew.adapters.export_import.avro_file import AvroImport
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.export_import.json_lines import JsonImport
from clew.adapters.export_import.restoring import RestoreSummary, restore_export
from clew.adapters.traces.formats import FileKind, kind_of, parse_zone, read_trace
from clew.adapters.traces.importing import ImportSummary, import_trace
from clew.adapters.traces.trace import Finding
from clew.core.state.leadership import Origin
from clew.core.values.units import plural

Timezone = Annotated[
    str | None,
    Option(
        "--timezone",
        metavar="ZONE",
        help="The time zone of a ResourceManager log, such as Europe/Prague or -07:00. By default it is inferred.",
    ),
]
_MAX_REASONS = 20


def import_(
    file: Annotated[Path, Argument(help="The file to read, plain or gzipped.", show_default=False)],
    log: Annotated[str, Option("--log", metavar="URL", help="The URL of the log to create.", show_default=False)],
    kind: Annotated[FileKind | None, Option("--format", help="By default, detected from the content.")] = None,
    timezone: Timezone = None,
    as_json: Json = False,
) -> None:
    """Create a log from a `clew export` file, a Standard Workload Format trace or a YARN ResourceManager log.

    Importing a live cluster's export restores that cluster: jobs that were live are ended, and all tokens become
    invalid.
    """
    zone = None if timezone is None else parse_zone(timezone)
    with progress_bar() as progress:
        source = InputFile(file, progress)
        kind = kind or kind_of(source)
        done: ImportSummary | RestoreSummary
        if kind in (FileKind.AVRO, FileKind.JSONL):
            from clew.adapters.server.credentials import own_user

            export = AvroImport(source) if kind is FileKind.AVRO else JsonImport(source)
            done = restore_export(export, source, log, actor=own_user(), now=now(), progress=progress)
        else:
            done = import_trace(read_trace(source, kind, zone), log, progress)
    for warning in done.warnings if isinstance(done, ImportSummary) else ():
        show_message(f"Warning: {warning}")
    if as_json:
        show_json(done)
    elif isinstance(done, RestoreSummary):
        _show_restored(done, log)
    else:
        _show_imported(done, log)


def _show_imported(done: ImportSummary, log: str) -> None:
    fields = {
        "Jobs": f"{done.jobs:,}, from {local_time(done.start_time)} to {local_time(done.end_time)}",
        "Events": f"{done.events:,}",
        "Skipped": describe(done.skipped_records),
        "Kept": describe(done.oddities),
        "Notes": "\n".join(done.notes),
    }
    show_record(done, fields, as_json=False)
    show_message(f"Try: clew usage --by user --log {shlex.quote(log)}")


def _show_restored(done: RestoreSummary, log: str) -> None:
    fields = {"Events": f"{done.events:,}, up to {local_time(done.end_time)}", "Head": done.head}
    show_record(done, fields | {"Cluster": done.cluster_id}, as_json=False)
    if done.ended:
        print(f"\n{plural(len(done.ended), 'application')} had not ended, and will not run unless submitted again:")
        rows = ((each.application_id, each.user, each.name, shlex.join(each.command)) for each in done.ended)
        show_table(["application", "user", "name", "command"], rows)
    show_paused(done.paused_schedules)
    if done.origin is Origin.LIVE:
        show_message(
            f"\nStop the old cluster's servers, and run: clew serve --log {shlex.quote(log)}\n"
            "Then give users and agents new tokens, with `clew token create`."
        )


def describe(findings: Iterable[Finding]) -> str:
    """One line for each reason, the commonest first."""
    ranked = sorted(findings, key=lambda each: -each.count)
    lines = [
        f"{each.count:,}: {safe(each.reason)} ({'; '.join(each.examples[:2])}{'; ...' if each.count > 2 else ''})"
        for each in ranked[:_MAX_REASONS]
    ]
    if rest := ranked[_MAX_REASONS:]:
        lines.append(f"{sum(each.count for each in rest):,} for other reasons, which --json lists")
    return "\n".join(lines)
