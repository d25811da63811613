"""Derive Avro schemas from the Python records that define them. `make schemas` writes the result to `schemas/`."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

import msgspec
import msgspec.inspect as types

from clew.adapters.serialization import to_json
from clew.core.events.base import Entry, Event
from clew.core.resources import Resource

NAMESPACE = "clew"
Schema = dict[str, Any]

_SCALARS: dict[type, str] = {
    types.NoneType: "null",
    types.BoolType: "boolean",
    types.IntType: "long",
    types.FloatType: "double",
    types.StrType: "string",
    types.BytesType: "bytes",
}


def event_schema(event: type[Event]) -> Schema:
    """An event's schema, which has the header's fields followed by the event's own."""
    header = [field for field in record_schema(Entry)["fields"] if field["name"] != "event"]
    schema = record_schema(event)
    return schema | {"fields": header + schema["fields"]}


def record_schema(record: type[msgspec.Struct]) -> Schema:
    return {"namespace": NAMESPACE, **_schema(types.type_info(record), set())}


def field_docs(record: type) -> dict[str, str]:
    """Each field's docstring, which is the string that follows it in the source."""
    docs = {}
    for each in reversed(record.__mro__):
        if each.__module__.startswith("clew."):
            definition = ast.parse(inspect.getsource(each)).body[0]
            for field, after in pairwise(getattr(definition, "body", [])):
                match field, after:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        docs[name] = " ".join(text.split())
    return docs


def _schema(kind: types.Type, named: set[type]) -> Any:
    match kind:
        case types.UnionType():
            return sorted((_schema(each, named) for each in kind.types), key=lambda each: each != "null")
        case types.VarTupleType():
            return {"type": "array", "items": _schema(kind.item_type, named)}
        case types.DictType():
            return {"type": "map", "values": _schema(kind.value_type, named)}
        case types.CustomType() if kind.cls is Resource:
            return {"type": "map", "values": "long"}
        case types.EnumType() | types.StructType() if kind.cls in named:
            return kind.cls.__name__
        case types.EnumType():
            named.add(kind.cls)
            return {"type": "enum", **_name_and_doc(kind.cls), "symbols": [member.value for member in kind.cls]}
        case types.StructType():
            named.add(kind.cls)
            docs = field_docs(kind.cls)
            return {
                "type": "record",
                **_name_and_doc(kind.cls),
                "fields": [_field(f, docs, named) for f in kind.fields],
            }
        case _:
            return _SCALARS[type(kind)]


def _name_and_doc(kind: type) -> Schema:
    return {"name": kind.__name__} | ({"doc": " ".join(kind.__doc__.split())} if kind.__doc__ else {})


def _field(field: types.Field, docs: dict[str, str], named: set[type]) -> Schema:
    schema = {"name": field.name, "type": _schema(field.type, named)}
    if field.name in docs:
        schema["doc"] = docs[field.name]
    if not field.required:
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        schema["default"] = json.loads(to_json(default))
    return schema
