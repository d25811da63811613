"""Recognises the format of a file by its content, and reads it if it is a trace."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from enum import StrEnum
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from clew.adapters.export_import.avro_file import MAGIC
from clew.adapters.export_import.input_file import FileError, InputFile
from clew.adapters.traces.swf_trace import swf_trace
from clew.adapters.traces.trace import Trace
from clew.adapters.traces.yarn_log import RECORD
from clew.adapters.traces.yarn_trace import yarn_trace
from clew.core.errors import InvalidRequestError
from clew.core.queues.validation import quoted

_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?", re.ASCII | re.IGNORECASE)
_SAMPLE_BYTES = 2**16
_UNSUPPORTED = {
    b"PAR1": "a Parquet table, which is for analysis. To restore a log, import an Avro or JSON Lines export",
    b"SQLite format 3": "a SQLite database. To copy a log, run `clew export` on it and import the export",
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"BZh": "compressed with bzip2. Unpack it first, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it first, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first, or use gzip",
}


class FileKind(StrEnum):
    AVRO = "avro"
    JSONL = "jsonl"
    SWF = "swf"
    YARN = "yarn"


def kind_of(source: InputFile) -> FileKind:
    with source.opened() as file:
        sample = file.read(_SAMPLE_BYTES)
    if sample.startswith(MAGIC):
        return FileKind.AVRO
    for start, what in _UNSUPPORTED.items():
        if sample.startswith(start):
            raise FileError(f"{source.path} is {what}.")
    if b"\0" in sample[:100]:
        raise FileError(f"{source.path} is not UTF-8 text, nor an Avro export. If it is text, save it as UTF-8.")
    text = sample.decode("utf-8-sig", "replace").strip()
    if not text:
        raise FileError(f"{source.path} is empty.")
    lines = text.splitlines()
    if any(map(RECORD.match, lines)):
        return FileKind.YARN
    if any(line.lstrip().startswith("{") for line in lines):
        return FileKind.JSONL
    # A Hadoop log with another line format cannot be read. Treat it as YARN anyway, so that the error says so.
    is_log = any("org.apache.hadoop" in line for line in lines if not line.lstrip().startswith(";"))
    return FileKind.YARN if is_log else FileKind.SWF


def read_trace(source: InputFile, kind: FileKind, zone: tzinfo | None = None) -> Trace:
    if kind in (FileKind.AVRO, FileKind.JSONL):
        raise FileError(f"{source.path} is not a trace. If it is an export, import it, and name the log with --log.")
    return yarn_trace(source, zone) if kind is FileKind.YARN else swf_trace(source)


def parse_zone(text: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(text.strip()):
        return timezone(timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)) * int(f"{offset[1]}1"))
    try:
        return UTC if text.upper() in ("UTC", "Z") else ZoneInfo(text)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidRequestError(f"{quoted(text)} is not a time zone. Write Europe/Prague, UTC or -07:00.") from None
