"""Compresses the archive's records one by one, so that any can be read alone.

Most of a record's JSON is the names of its fields and their defaults. zlib is given those beforehand, as a preset
dictionary, and refuses data that was compressed with a different one.
"""

import zlib
from functools import cache
from typing import TypeVar

from msgspec import NODEFAULT, Struct, inspect

from clew.adapters.serialization import from_json, to_json

T = TypeVar("T", bound=Struct)

# A small window and little memory, since setting those up takes longer than compressing one record.
_WINDOW_BITS, _MEMORY_LEVEL = 12, 3


def pack(record: Struct) -> bytes:
    compressor = _compressor(type(record)).copy()
    return compressor.compress(to_json(record)) + compressor.flush()


def unpack(data: bytes, kind: type[T]) -> T:
    return from_json(zlib.decompressobj(zdict=_dictionary(kind)).decompress(data), kind)


@cache
def _compressor(kind: type[Struct]) -> "zlib._Compress":
    return zlib.compressobj(wbits=_WINDOW_BITS, memLevel=_MEMORY_LEVEL, zdict=_dictionary(kind))


@cache
def _dictionary(kind: type[Struct]) -> bytes:
    return _outline(inspect.type_info(kind))


def _outline(kind: inspect.Type) -> bytes:
    """A record's JSON, with each field at its default. A field that has none is left without a value."""
    if isinstance(kind, inspect.ListType):
        return b"[%s]" % _outline(kind.item_type)
    if not isinstance(kind, inspect.StructType) or kind.array_like:
        return b""
    return b"{%s}" % b",".join(b'"%s":%s' % (field.encode_name.encode(), _value(field)) for field in kind.fields)


def _value(field: inspect.Field) -> bytes:
    if field.required or isinstance(field.type, inspect.ListType):
        return _outline(field.type)
    return to_json(field.default if field.default_factory is NODEFAULT else field.default_factory())
