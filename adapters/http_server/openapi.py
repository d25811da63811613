"""Generates the OpenAPI document from the route table and the request types."""

from functools import cache
from typing import Any

import msgspec

from clew import __version__
from clew.adapters.api_contract.errors import Refusal
from clew.adapters.api_contract.requests import PutFile
from clew.adapters.api_contract.routes import ROUTES, Route, reply_type
from clew.adapters.api_contract.uploads import PutPart
from clew.adapters.avro.schema_builder import field_docs
from clew.adapters.serialization import to_json
from clew.core.queries.base import Query

_RESOURCE = {
    "type": "object",
    "description": "memory_mb (1024 if left out), vcores (1 if left out), and any named counts such as gpus.",
    "additionalProperties": {"type": "integer"},
}
_BYTES: dict[str, Any] = {"application/octet-stream": {}}
_AT = {
    "name": "at",
    "in": "query",
    "description": "Answer as of a position in the log, or an ISO time.",
    "schema": {"type": "string"},
}


@cache
def document() -> bytes:
    paths: dict[str, dict[str, Any]] = {}
    components: dict[str, Any] = {}

    def schema_of(kind: Any) -> dict[str, Any]:
        return _schema(msgspec.inspect.type_info(kind), components)

    for route in ROUTES:
        reply = reply_type(route.request)
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": route.request.__name__,
            "summary": " ".join((route.request.__doc__ or "").split()),
            **_inputs(route, _object(msgspec.inspect.type_info(route.request), components)),
            "responses": {
                "200": {"description": "Done.", "content": _BYTES if reply is bytes else _json(schema_of(reply))},
                "default": {"description": "Refused.", "content": _json(schema_of(Refusal))},
            },
        }
    return to_json(
        {
            "openapi": "3.1.0",
            "info": {"title": "Clew", "version": __version__},
            "paths": paths,
            "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
            "security": [{"token": []}],
        }
    )


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _inputs(route: Route, request: dict[str, Any]) -> dict[str, Any]:
    fields, required = request["properties"], request["required"]
    parameters = [
        {
            "name": name,
            "in": "path" if name in route.in_path else "query",
            "required": name in required,
            "schema": schema,
        }
        for name, schema in fields.items()
        if name in route.in_path or not route.has_body
    ]
    inputs: dict[str, Any] = {"parameters": [*parameters, _AT] if issubclass(route.request, Query) else parameters}
    if route.has_body:
        body = {
            "type": "object",
            "properties": {name: schema for name, schema in fields.items() if name not in route.in_path},
            "required": [name for name in required if name not in route.in_path],
        }
        inputs["requestBody"] = {"content": _BYTES if route.request in (PutFile, PutPart) else _json(body)}
    return inputs


def _schema(kind: msgspec.inspect.Type, components: dict[str, Any]) -> dict[str, Any]:
    """msgspec's own generator would omit the fields' docstrings, and cannot show a resource as a default."""
    types = msgspec.inspect
    match kind:
        case types.StructType():
            name = kind.cls.__name__
            components.setdefault(name, _object(kind, components))
            return {"$ref": f"#/components/schemas/{name}"}
        case types.UnionType():
            return {"anyOf": [_schema(each, components) for each in kind.types]}
        case types.VarTupleType() | types.ListType():
            return {"type": "array", "items": _schema(kind.item_type, components)}
        case types.DictType():
            return {"type": "object", "additionalProperties": _schema(kind.value_type, components)}
        case types.EnumType():
            return {"enum": [server.value for server in kind.cls]}
        case types.CustomType():
            return _RESOURCE
        case types.BytesType():
            return {"type": "string", "contentEncoding": "base64"}
    names = {types.NoneType: "null", types.BoolType: "boolean", types.IntType: "integer", types.FloatType: "number"}
    name = "string" if isinstance(kind, types.StrType) else names.get(type(kind), "")
    return {"type": name} if name else {}


def _object(kind: Any, components: dict[str, Any]) -> dict[str, Any]:
    docs, properties = field_docs(kind.cls), {}
    for field in kind.fields:
        schema = _schema(field.type, components)
        schema = schema | ({"description": docs[field.name]} if field.name in docs else {})
        properties[field.name] = schema | ({} if field.default is msgspec.NODEFAULT else {"default": field.default})
    return {"type": "object", "properties": properties, "required": [f.name for f in kind.fields if f.required]}
