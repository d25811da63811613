"""An export as JSON Lines: one object for each event, with its type, its header and its own fields.

An object has the fields of the schema version with which the event was stored. For versions above format level 1,
`export_schema` gives the schema's fingerprint. An import encodes with the same version, which reproduces the stored
bytes.
"""

from collections.abc import Iterator
from functools import cache
from typing import IO, Any

import msgspec

from clew.adapters.avro.event_codec import HEADER, EventFormat, formats
from clew.adapters.avro.registry import MARKER, PREFIX_BYTES
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.format_levels import compatible_plain
from clew.adapters.serialization import from_json, to_json
from clew.core.events.base import Entry
from clew.core.events.catalog import EVENTS

_HEAD_KEY = "export_head"
"""The checksum of all the events. Only the last line has it, so an import notices a file truncated between lines."""
_LINES_PER_BATCH = 2_000
_GET_ANOTHER_COPY = "Get another copy of the export, or upgrade Clew if a newer one wrote it."


class _Header(msgspec.Struct):
    type: str
    position: int
    epoch: int
    time: int
    actor: str
    request_id: str | None
    ends_decision: bool
    export_schema: str | None = None
    export_head: str | None = None


class JsonExport:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._last: dict[str, Any] | None = None

    def add(self, entry: Entry, value: bytes) -> None:
        if self._last:
            self._file.write(to_json(self._last) + b"\n")
        header = {name: getattr(entry, name) for name in HEADER}
        form = formats()[value[:PREFIX_BYTES]]
        self._last = {"type": entry.type, **header, **compatible_plain(entry.event, form.level)}
        if fingerprint := _fingerprint(form):
            self._last["export_schema"] = fingerprint

    def finish(self, head: str) -> None:
        self._file.write(to_json((self._last or {}) | {_HEAD_KEY: head}) + b"\n")


class JsonImport:
    def __init__(self, source: InputFile) -> None:
        self.head: str | None = None
        self.location = "line 1"
        self._source = source

    def batches(self) -> Iterator[list[bytes]]:
        """Yield the events as the log stored them. Encoding is deterministic, and the checksums confirm the result."""
        batch: list[bytes] = []
        first = number = 1
        for number, line in self._source.lines():
            if line.strip():
                batch.append(self._encode(line.encode(), number))
            if len(batch) == _LINES_PER_BATCH:
                self.location = f"lines {first:,} to {number:,}"
                yield batch
                batch, first = [], number + 1
        self.location = f"lines {first:,} to {number:,}"
        yield batch
        self.location = f"after line {number:,}"

    def _encode(self, line: bytes, number: int) -> bytes:
        try:
            header = from_json(line, _Header)
            self.head = header.export_head
            form = _format_of(header)
            event = from_json(line, form.event)
            return form.encode(Entry(**{name: getattr(header, name) for name in HEADER}, event=event))
        except (msgspec.DecodeError, ValueError, OverflowError) as error:
            advice = _GET_ANOTHER_COPY if number > 1 else "Clew imports no other kind of JSON."
            problem = f"it is not an event as `clew export` writes them ({error}). {advice}"
            raise self._source.error(f"line {number:,}", problem) from None


def _format_of(header: _Header) -> EventFormat:
    if header.type not in EVENTS:
        raise ValueError(f"this Clew knows no event of type {header.type[:80]!r}")
    if form := _formats_by_name().get((header.type, header.export_schema)):
        return form
    raise ValueError(f"this Clew does not know this version of {header.type}")


@cache
def _formats_by_name() -> dict[tuple[str, str | None], EventFormat]:
    return {(form.event.__name__, _fingerprint(form)): form for form in formats().values()}


def _fingerprint(form: EventFormat) -> str | None:
    return form.prefix.removeprefix(MARKER).hex() if form.level > 1 else None
