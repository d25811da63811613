"""An export as an Avro object container file, which any Avro library can read.

The file's schema is the union of the events' schemas. Avro encodes a union as the index of a branch, followed by the
branch's own encoding. So each datum is an event's stored bytes, with that index in place of the ten-byte prefix that
names its schema. No event is encoded again.

A union cannot hold two records of the same name, so schema versions added at format level N use the namespace
`clew.vN`.
"""

import zlib
from collections.abc import Iterator
from io import BytesIO
from types import SimpleNamespace
from typing import IO, Any, cast

from fastavro import block_reader, parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import SchemaParseException, UnknownType
from fastavro.write import Writer

from clew.adapters.avro.registry import PREFIX_BYTES, in_use_at, versions_in
from clew.adapters.avro.schema_builder import NAMESPACE
from clew.adapters.export_import.input_file import FileError, InputFile

MAGIC = b"Obj\x01"
_PREFIXES_KEY, _HEAD_KEY = "clew.prefixes", "clew.head"
_HEAD_PLACEHOLDER = "?" * 64
_BLOCK_BYTES = 2**18
_UNREADABLE = (EOFError, ValueError, LookupError, TypeError, OverflowError, MemoryError, StopIteration, zlib.error)


class AvroExport:
    def __init__(self, file: IO[bytes], first_level: int) -> None:
        schemas = _union(first_level)
        self._file = file
        self._branches = {prefix: _encode_long(number) for number, prefix in enumerate(schemas)}
        self._data: list[bytes] = []
        self._size = 0
        metadata = {_HEAD_KEY: _HEAD_PLACEHOLDER, _PREFIXES_KEY: " ".join(prefix.hex() for prefix in schemas)}
        self._writer = Writer(file, list(schemas.values()), codec="deflate", metadata=metadata)
        self._header_bytes = file.tell()

    def add(self, value: bytes) -> None:
        self._data.append(self._branches[value[:PREFIX_BYTES]] + value[PREFIX_BYTES:])
        self._size += len(value)
        if self._size >= _BLOCK_BYTES:
            self._write_block()

    def finish(self, head: str) -> None:
        """Put the checksum of all events in the header, so that an import notices truncation between blocks."""
        self._write_block()
        self._writer.flush()
        self._file.seek(0)
        self._file.seek(self._file.read(self._header_bytes).index(_HEAD_PLACEHOLDER.encode()))
        self._file.write(head.encode())

    def _write_block(self) -> None:
        if self._data:
            self._writer.write_block(SimpleNamespace(num_records=len(self._data), bytes_=BytesIO(b"".join(self._data))))
            self._data, self._size = [], 0


def _encode_long(number: int) -> bytes:
    out = BytesIO()
    schemaless_writer(out, "long", number)
    return out.getvalue()


def _union(first_level: int) -> dict[bytes, Any]:
    """The union's branches, by prefix: every schema that a log created at this format level can hold."""
    versions = versions_in("events").values()
    first = in_use_at(versions, first_level)
    defined: dict[str, set[str]] = {}
    branches = {}
    for version in versions:
        if version.level > first_level or first[version.name] is version:
            namespace = NAMESPACE if version.level <= first_level else f"{NAMESPACE}.v{version.level}"
            schema = version.schema | {"namespace": namespace}
            branches[version.prefix] = _each_name_once(schema, defined.setdefault(namespace, set()))
    return branches


def _each_name_once(schema: Any, defined: set[str]) -> Any:
    """Several events' schemas define the same records, and one schema may define a name only once."""
    if isinstance(schema, list):
        return [_each_name_once(each, defined) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if schema["type"] in ("record", "enum"):
        if schema["name"] in defined:
            return schema["name"]
        defined.add(schema["name"])
    nested = ("type", "fields", "items", "values")
    return {key: _each_name_once(value, defined) if key in nested else value for key, value in schema.items()}


class AvroImport:
    def __init__(self, source: InputFile) -> None:
        self.head: str | None = None
        self.location = "its header"
        self._source = source

    def batches(self) -> Iterator[list[bytes]]:
        """Yield the events of each block, as the log stored them."""
        with self._source.opened() as file:
            try:
                blocks = block_reader(file)
                branches = self._branches(blocks.metadata)
                self.location = f"the block at byte {file.tell():,}"
                for block in cast(Any, blocks):
                    yield _stored_events(block.bytes_.getvalue(), block.num_records, branches)
                    self.location = f"the block at byte {file.tell():,}"
                    self._source.report_progress()
            except FileError:
                raise
            except (*_UNREADABLE, SchemaParseException, UnknownType):
                problem = "it is damaged or cut short. Get another copy of the export."
                raise self._source.error(self.location, problem) from None

    def _branches(self, metadata: dict[str, str]) -> list[tuple[bytes, Any]]:
        if _PREFIXES_KEY not in metadata:
            raise FileError(f"{self._source.path} is an Avro file, but not one that `clew export` wrote.")
        self.head, known = metadata[_HEAD_KEY], versions_in("events")
        prefixes = map(bytes.fromhex, metadata[_PREFIXES_KEY].split())
        return [(prefix, parse_schema(known[prefix].schema) if prefix in known else None) for prefix in prefixes]


def _stored_events(data: bytes, count: int, branches: list[tuple[bytes, Any]]) -> list[bytes]:
    values, block = list[bytes](), BytesIO(data)
    for _ in range(count):
        prefix, schema = branches[cast(int, schemaless_reader(block, "long"))]
        if schema is None:
            # Without the schema, the datum's length is unknown. Decoding the bare prefix then asks for a newer Clew.
            return [*values, prefix]
        start = block.tell()
        schemaless_reader(block, schema)
        values.append(prefix + data[start : block.tell()])
    return values
