"""Encodes records with fastavro, and remembers the bytes of each field's recent values.

An Avro record is its fields in sequence, with nothing between them. Most values in a log repeat, such as a queue's
name, a size, or an option left at its default, and looking one up is many times quicker than encoding it again.
"""

from collections.abc import Callable
from functools import cache, partial
from io import BytesIO
from operator import attrgetter, getitem
from typing import Any

from fastavro import parse_schema, schemaless_writer
from msgspec import Struct, inspect

from clew.adapters.serialization import to_plain

Encode = Callable[[Any], bytes]

_MAX_REMEMBERED = 512
_MAX_REMEMBERED_BYTES = 256


class Encodings(dict[Any, bytes]):
    """Maps any value of one Avro type to its encoding. It holds only recent, short ones, and encodes the others."""

    def __init__(self, encode: Encode) -> None:
        self._encode = encode

    def __missing__(self, value: object) -> bytes:
        encoded = self._encode(value)
        if len(encoded) <= _MAX_REMEMBERED_BYTES:
            if len(self) >= _MAX_REMEMBERED:
                self.clear()
            self[value] = encoded
        return encoded


def encode_value(schema: Any, value: object) -> bytes:
    out = BytesIO()
    schemaless_writer(out, schema, value, disable_tuple_notation=True)
    return out.getvalue()


@cache
def encodings_of(primitive: str) -> Encodings:
    """All the fields of a primitive type share these, since one id appears in several events."""
    return Encodings(partial(encode_value, primitive))


def record_encoder(kind: type[Struct], schema: dict[str, Any]) -> Encode:
    """The schema may lack some of the record's fields, as an earlier version does."""
    named: dict[str, Any] = {}
    return _encoder(inspect.type_info(kind), parse_schema(schema, named), named)


def _encoder(kind: inspect.Type, schema: Any, named: dict[str, Any]) -> Encode:
    if isinstance(kind, inspect.StructType) and _is_hashable(kind):
        fields = (named[schema] if isinstance(schema, str) else schema)["fields"]
        if len(fields) > 1:
            types = {field.name: field.type for field in kind.fields}
            values_of = attrgetter(*(field["name"] for field in fields))
            encodings = [_field_encodings(types[field["name"]], field["type"], named) for field in fields]
            return lambda record: b"".join(map(getitem, encodings, values_of(record)))
    # A record with one field is encoded as that field is, and it can refer to types that were defined elsewhere.
    alone = parse_schema({"type": "record", "name": "Alone", "fields": [{"name": "value", "type": schema}]}, named)
    return lambda value: encode_value(alone, {"value": to_plain(value)})


def _field_encodings(kind: inspect.Type, schema: Any, named: dict[str, Any]) -> Encodings:
    is_primitive = isinstance(schema, str) and schema not in named
    return encodings_of(schema) if is_primitive else Encodings(_encoder(kind, schema, named))


def _is_hashable(kind: inspect.Type) -> bool:
    match kind:
        case inspect.StructType():
            return kind.cls.__struct_config__.frozen and all(_is_hashable(field.type) for field in kind.fields)
        case inspect.UnionType():
            return all(map(_is_hashable, kind.types))
        case inspect.VarTupleType():
            return _is_hashable(kind.item_type)
        case _:
            return not isinstance(kind, inspect.DictType)
