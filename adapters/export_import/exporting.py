"""Exports a log. The file appears under its name only when it is complete and every event has passed its checks."""

import os
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from msgspec import Struct

from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.avro.event_codec import decode
from clew.adapters.export_import.avro_file import AvroExport
from clew.adapters.export_import.input_file import FileError
from clew.adapters.export_import.json_lines import JsonExport
from clew.adapters.export_import.log_scanner import LogScanner
from clew.adapters.log.interface import Log
from clew.adapters.log.sqlite.database import sync_folder
from clew.adapters.progress import ProgressCallback, no_progress
from clew.core.events.leadership import ClusterCreated


class ExportFormat(StrEnum):
    AVRO = "avro"
    JSONL = "jsonl"
    PARQUET = "parquet"


class ExportSummary(Struct, frozen=True):
    events: int
    head: str
    """The checksum of all the events, as `clew verify` prints it."""
    end_time: int

    @staticmethod
    def of(scanner: LogScanner) -> "ExportSummary":
        return ExportSummary(scanner.cluster.position, scanner.chain.hex(), scanner.cluster.time)


def export_log(
    log: Log,
    path: Path,
    file_format: ExportFormat,
    *,
    until: AsOf | None = None,
    progress: ProgressCallback = no_progress,
) -> ExportSummary:
    if file_format is ExportFormat.PARQUET and not find_spec("pyarrow"):
        raise FileError("Parquet needs pyarrow. Install it with: pip install 'clew[parquet]'")
    with _write_atomically(path) as scratch:
        if file_format is ExportFormat.PARQUET:
            return _write_tables(log, scratch, until, progress)
        scratch.touch(mode=0o600)
        with scratch.open("r+b") as file:
            exported = (write_avro if file_format is ExportFormat.AVRO else write_json_lines)(
                log, file, until, progress
            )
            file.flush()
            os.fsync(file.fileno())
            return exported


@contextmanager
def _write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` unless the block raises."""
    if os.path.lexists(path):
        raise FileError(f"{path} exists, and an export never overwrites. Remove it, or give another name.")
    try:
        with tempfile.TemporaryDirectory(prefix=".clew-export-", dir=path.parent) as folder:
            yield (scratch := Path(folder, "export"))
            scratch.rename(path)
            sync_folder(path.parent)
    except OSError as error:
        raise FileError(f"{path} cannot be written: {error.strerror or error}.") from None


def write_avro(log: Log, file: IO[bytes], until: AsOf | None, progress: ProgressCallback) -> ExportSummary:
    out = AvroExport(file, _first_level(log))
    scanner = LogScanner(lambda entry, value: out.add(value))
    deque(scanner.scan(log, until, progress), maxlen=0)
    out.finish(scanner.chain.hex())
    return ExportSummary.of(scanner)


def _first_level(log: Log) -> int:
    with closing(log.reader()) as reader:
        first = [decode(value, 1).event for value in reader.read()[:1]]
    return next((event.format_level for event in first if isinstance(event, ClusterCreated)), 1)


def write_json_lines(log: Log, file: IO[bytes], until: AsOf | None, progress: ProgressCallback) -> ExportSummary:
    out = JsonExport(file)
    scanner = LogScanner(out.add)
    deque(scanner.scan(log, until, progress), maxlen=0)
    out.finish(scanner.chain.hex())
    return ExportSummary.of(scanner)


def _write_tables(log: Log, folder: Path, until: AsOf | None, progress: ProgressCallback) -> ExportSummary:
    from clew.adapters.export_import.parquet import ParquetExport

    folder.mkdir(mode=0o700)
    out = ParquetExport(folder)
    scanner = LogScanner(lambda entry, value: out.add(entry))
    for record in scanner.scan(log, until, progress):
        out.add_finished(record, scanner.cluster.time)
    out.finish(scanner.cluster)
    return ExportSummary.of(scanner)
