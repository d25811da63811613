"""Checks a schema from a registry, and prepares it for reading requests.

A producer may register a variant of one of Clew's schemas, and a registry may rewrite a schema's text. So a schema is
matched by its record's name, and its fields by theirs, as in Avro's schema resolution. Whoever can write to the
registry chooses the schema, so one is refused if a small record could take long to decode.
"""

import json
from collections.abc import Iterator
from typing import Any

from fastavro import parse_schema
from fastavro.schema import to_parsing_canonical_form

from clew.adapters.avro.registry import in_use_at, versions_in
from clew.adapters.producer.requests import MESSAGES, UnknownField, UnknownFields, UnreadableError, WriterSchema
from clew.core.formats.versions import FORMAT_LEVEL

_MAX_TEXT_LENGTH = 2**16
_MAX_TYPES = 2_000
"""Counting a named type at each of its uses. `SubmitRequest` has about 70."""
_MAX_DEPTH = 32
TOO_COSTLY = "Its schema is recursive, is far larger than a request's, or has types that take no bytes of their own."


def writer_schema(text: str) -> WriterSchema:
    """Raises `UnreadableError` if no request can be read with this schema."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise UnreadableError(TOO_COSTLY)
    try:
        names: dict[str, Any] = {}
        schema: Any = parse_schema(json.loads(text), names)
        name = schema["name"].rpartition(".")[2] if isinstance(schema, dict) and schema["type"] == "record" else None
        if name not in MESSAGES:
            raise UnreadableError("Its schema is not a record with the name of one in schemas/requests.")
        _require_cheap(schema, names)
        own_names: dict[str, Any] = {}
        own = parse_schema(in_use_at(versions_in("requests").values(), FORMAT_LEVEL)[name].schema, own_names)
        # The canonical form has no logical types, so a time that is marked as a timestamp is still read as a number.
        plain = parse_schema(json.loads(to_parsing_canonical_form(schema)))
        return WriterSchema(MESSAGES[name], plain, _unknown_fields(schema, names, own, own_names))
    except UnreadableError:
        raise
    except Exception:
        # fastavro does not validate a schema first, and so fails on a malformed one in many ways.
        raise UnreadableError("Its schema is not valid Avro, or refers to other schemas in the registry.") from None


def _require_cheap(schema: Any, names: dict[str, Any]) -> None:
    """Require that decoding makes only a few objects for each byte that it reads."""
    stack, count = [(schema, 0)], 0
    while stack:
        kind, depth = stack.pop()
        kind, count = _definition(kind, names), count + 1
        if count > _MAX_TYPES or depth > _MAX_DEPTH or not _takes_bytes(kind, names):
            raise UnreadableError(TOO_COSTLY)
        stack += [(part, depth + 1) for part in _parts(kind)]


def _takes_bytes(kind: Any, names: dict[str, Any]) -> bool:
    """Whether a type accounts for a byte beyond those of any one record inside it."""
    match kind:
        case "null" | {"type": "null"} | {"type": "record" | "error", "fields": []}:
            return False
        case {"type": "fixed", "size": size}:
            return bool(size > 0)
        case {"type": "record" | "error", "fields": [only]}:
            inner = _definition(only["type"], names)
            return not (isinstance(inner, dict) and "fields" in inner)
    return True


def _parts(kind: Any) -> list[Any]:
    """The types directly inside a type. A union's null is left out, because the union's index takes a byte."""
    if isinstance(kind, list):
        return [branch for branch in kind if branch not in ("null", {"type": "null"})]
    match kind:
        case {"type": "record" | "error", "fields": fields}:
            return [field["type"] for field in fields]
        case {"type": "array", "items": part} | {"type": "map", "values": part}:
            return [part]
    return []


def _definition(kind: Any, names: dict[str, Any]) -> Any:
    return names.get(kind, kind) if isinstance(kind, str) else kind


def _fields(kind: Any, names: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The fields of a record, or of the records in an array or a union."""
    match kind := _definition(kind, names):
        case {"type": "record", "fields": fields}:
            yield from fields
        case {"type": "array"} | list():
            for part in _parts(kind):
                yield from _fields(part, names)


def _unknown_fields(kind: Any, names: dict[str, Any], own: Any, own_names: dict[str, Any]) -> UnknownFields:
    known = {field["name"]: field["type"] for field in _fields(own, own_names)}
    found: UnknownFields = {}
    for field in _fields(kind, names) if known else ():
        name = field["name"]
        if name not in known:
            found[name] = UnknownField(field.get("default"))
        elif nested := _unknown_fields(field["type"], names, known[name], own_names):
            found[name] = nested
    return found
