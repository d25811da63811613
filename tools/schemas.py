"""Derives the schemas of the unreleased format level from the records, and refuses changes to released schemas."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from clew.adapters.avro.registry import KINDS, PUBLISHED, SchemaVersion, file_name, in_use_at, prefix_of, versions_in
from clew.adapters.avro.schema_builder import Schema, event_schema, record_schema
from clew.adapters.producer.requests import MESSAGES
from clew.adapters.publisher.topics import TOPICS, topic_schema
from clew.core.events.catalog import EVENTS
from clew.core.formats.versions import FORMAT_LEVEL

RELEASED_LEVEL = 1
"""The schemas up to this level are never written again. A release sets it to its own format level."""

_ADDED_HEADING = '''"""Made by `make schemas`: the format level at which each field or symbol was added to its type."""

ADDED: dict[str, dict[str, int]] = {
'''


_SOURCES: dict[str, tuple[Callable[[Any], Schema], Mapping[str, Any]]] = {
    "events": (event_schema, EVENTS),
    "requests": (record_schema, MESSAGES),
    PUBLISHED: (topic_schema, {topic.schema_name: topic for topic in TOPICS}),
}


class SchemaChangeError(Exception):
    """A record has changed in a way that stored data or released programs could not follow."""


def all_versions(kind: str) -> list[SchemaVersion]:
    """The released versions, and then one for each record that is new or has changed since."""
    released = [each for each in versions_in(kind).values() if each.level <= RELEASED_LEVEL]
    newest, versions = in_use_at(released, RELEASED_LEVEL), list(released)
    derive, records = _SOURCES[kind]
    if gone := sorted(newest.keys() - records.keys()):
        raise SchemaChangeError(f"{', '.join(gone)} was released, and cannot be removed or renamed.")
    for name in sorted(records):
        schema, old = derive(records[name]), newest.get(name)
        if old and (problems := "; ".join(_incompatibilities(old.schema, schema))):
            raise SchemaChangeError(f"{name} cannot change in this way: {problems}.")
        if old and old.prefix == prefix_of(schema):
            continue
        if FORMAT_LEVEL <= RELEASED_LEVEL:
            raise SchemaChangeError(
                f"{name} needs a new format level. Add one to RELEASES in core/formats/versions.py."
            )
        versions.append(SchemaVersion(name, FORMAT_LEVEL, prefix_of(schema), schema))
    return versions


def schema_files() -> dict[str, str]:
    """The text of each schema that is not released, and of the table of added fields, by path."""
    versions = {kind: all_versions(kind) for kind in KINDS}
    files = {
        f"schemas/{kind}/{file_name(each.name, each.level)}": _text(each.schema)
        for kind in KINDS
        for each in versions[kind]
        if each.level > RELEASED_LEVEL
    }
    added = added_at([each for kind in KINDS if kind != PUBLISHED for each in versions[kind]])
    rows = "".join(f'    "{name}": {{\n{_levels_text(levels)}    }},\n' for name, levels in sorted(added.items()))
    return files | {"core/formats/added_fields.py": f"{_ADDED_HEADING}{rows}}}\n"}


def added_at(versions: list[SchemaVersion]) -> dict[str, dict[str, int]]:
    """For each type that has grown, the level of each field or symbol that its first version lacks."""
    levels: dict[str, dict[str, int]] = {}
    for version in sorted(versions, key=lambda each: each.level):
        for name, definition in _definitions(version.schema).items():
            for member in _members(definition):
                levels.setdefault(name, {}).setdefault(member, version.level)
    grown = {
        name: {member: level for member, level in members.items() if level > min(members.values())}
        for name, members in levels.items()
    }
    return {name: members for name, members in grown.items() if members}


def _incompatibilities(old: Schema, new: Schema) -> Iterator[str]:
    """Describe each incompatible change. Adding a field with a default, or an enum symbol, is compatible."""
    definitions = _definitions(new)
    for name, definition in _definitions(old).items():
        before, after = _members(definition), _members(definitions.get(name, {}))
        for member, shape in before.items():
            if member not in after:
                yield f"{name}.{member} is gone"
            elif not _is_same_field(shape or {}, after[member] or {}):
                yield f"the type or the default of {name}.{member} has changed"
        if [member for member in after if member in before] != list(before):
            yield f"the order within {name} has changed"
        for member, shape in after.items():
            if member not in before and shape and "default" not in shape:
                yield f"the new field {name}.{member} has no default"


def _is_same_field(old: Schema, new: Schema) -> bool:
    return old.keys() == new.keys() and old.get("type") == new.get("type") and _only_gained_fields(old, new)


def _only_gained_fields(old: Any, new: Any) -> bool:
    """A record within a default gains that record's new fields, which are checked on their own."""
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_only_gained_fields, old, new))
    if old and isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and _only_gained_fields(value, new[key]) for key, value in old.items())
    return bool(old == new)


def _definitions(schema: Any) -> dict[str, Schema]:
    """Every record and enum that a schema defines, by name."""
    if isinstance(schema, list):
        return {name: found for each in schema for name, found in _definitions(each).items()}
    if not isinstance(schema, dict):
        return {}
    own = {schema["name"]: schema} if schema["type"] in ("record", "enum") else {}
    return own | _definitions([schema.get(key) for key in ("type", "fields", "items", "values")])


def _members(definition: Schema) -> dict[str, Schema | None]:
    """An enum's symbols, or a record's fields with their types and defaults."""
    fields = {
        field["name"]: {"type": _by_name(field["type"])} | ({"default": field["default"]} if "default" in field else {})
        for field in definition.get("fields", ())
    }
    return fields | dict.fromkeys(definition.get("symbols", ()))


def _by_name(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_by_name(each) for each in schema]
    if isinstance(schema, dict):
        return schema.get("name") or {key: _by_name(value) for key, value in schema.items()}
    return schema


def _text(schema: Schema) -> str:
    """Format a schema with one field on each line."""
    heading = "".join(
        f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in schema.items() if key != "fields"
    )
    fields = ",\n".join(f"    {json.dumps(field)}" for field in schema["fields"])
    return f'{{\n{heading}  "fields": [\n{fields}\n  ]\n}}\n'


def _levels_text(levels: dict[str, int]) -> str:
    return "".join(f'        "{member}": {level},\n' for member, level in levels.items())
