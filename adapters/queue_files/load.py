"""Reads a queue file in any of its three formats."""

from pathlib import Path

from msgspec import Struct

from clew.adapters.queue_files.capacity_file import read_capacity
from clew.adapters.queue_files.fair_file import read_fair
from clew.adapters.queue_files.toml_file import read_toml
from clew.adapters.queue_files.xml_settings import SettingNotes, parse_xml
from clew.core.errors import QueueFileError
from clew.core.queues.config import SharingConfig
from clew.core.queues.validation import error_context, require_valid

MAX_FILE_MB = 16
# What may precede a file's first character: byte-order marks, the zero bytes of UTF-16, and white space.
_LEADING_BYTES = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"


class QueueFile(Struct, frozen=True):
    """A valid configuration, with a note for each setting in the file that Clew ignores or treats differently."""

    config: SharingConfig
    ignored: tuple[str, ...]


def load_queue_file(path: Path) -> QueueFile:
    """Raises QueueFileError, naming the file, the place and the cause."""
    with error_context(str(path)):
        notes = SettingNotes()
        config = _translate(_read(path), notes)
        require_valid(config)
        return QueueFile(config, notes.in_file_order())


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_MB * 2**20 + 1)
    except OSError as error:
        raise QueueFileError(f"The file cannot be read: {error.strerror}.") from None
    if len(data) > MAX_FILE_MB * 2**20:
        raise QueueFileError(f"The file is larger than {MAX_FILE_MB} MiB, which is the limit for a queue file.")
    return data


def _translate(data: bytes, notes: SettingNotes) -> SharingConfig:
    start = data.lstrip(_LEADING_BYTES)[:1]
    if not start:
        raise QueueFileError("The file is empty. For a cluster with one queue, write [queues.default].")
    if start != b"<":
        return read_toml(data)
    top = parse_xml(data)
    if top.name == "allocations":
        return read_fair(top, notes)
    if top.name == "configuration":
        return read_capacity(top, notes)
    raise QueueFileError(
        f"line {top.line}: the top element is <{top.name}>. "
        "A fair-scheduler.xml has <allocations>, and a capacity-scheduler.xml has <configuration>."
    )
