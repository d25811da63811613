"""Tells what kind of file someone has brought, by what is in it."""

from enum import StrEnum

from clew.adapters.traces.yarn_log import RECORD
from clew.adapters.transfer.avro_file import MAGIC
from clew.adapters.transfer.source import FileError, Source

_SAMPLE_BYTES = 2**16
_UNSUPPORTED = {
    b"PAR1": "a Parquet table, which is for analysis. To restore a log, import an Avro or JSON Lines export",
    b"SQLite format 3": "a SQLite database. To copy a log, run `clew export` on it and import the export",
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"BZh": "compressed with bzip2. Unpack it first, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it first, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it first, or use gzip",
}


class Kind(StrEnum):
    AVRO = "avro"
    JSONL = "jsonl"
    SWF = "swf"
    YARN = "yarn"


def kind_of(source: Source) -> Kind:
    with source.opened() as file:
        sample = file.read(_SAMPLE_BYTES)
    if sample.startswith(MAGIC):
        return Kind.AVRO
    for start, what in _UNSUPPORTED.items():
        if sample.startswith(start):
            raise FileError(f"{source.path} is {what}.")
    if b"\0" in sample[:100]:
        raise FileError(f"{source.path} is not UTF-8 text, nor an Avro export. If it is text, save it as UTF-8.")
    text = sample.decode("utf-8-sig", "replace").strip()
    if not text:
        raise FileError(f"{source.path} is empty.")
    if any(RECORD.match(line) for line in text.splitlines()):
        return Kind.YARN
    return Kind.JSONL if text.startswith(("{", "[")) else Kind.SWF
