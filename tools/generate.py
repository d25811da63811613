"""Writes the files that are made from the source: Avro schemas, `clew.events`, and two pages of the manual."""

import sys
from itertools import groupby
from pathlib import Path

from clew.adapters.avro.event_codec import HEADER
from clew.adapters.avro.registry import file_name, versions_in
from clew.adapters.avro.schema_builder import event_schema, record_schema
from clew.core.events.base import Entry, Event
from clew.core.events.catalog import EVENTS, EVENTS_BY_CATEGORY
from tools import lifecycles
from tools.schemas import RELEASED_LEVEL, SchemaChangeError, added_at, all_versions, schema_files

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Made by `make schemas`. Change the source, not this page. -->"
EVENTS_MODULE_HEAD = '''"""The class of each event, for `isinstance` and `match` on the events that `clew.follow` gives.

An event's fields are those of its schema, and `subject` is the id of what it is about. Its methods are internal.
"""

# Made by `make schemas`. Change the source, not this file.
'''
_LINE_LENGTH = 120
EVENTS_INTRO = """# Events

This page lists every type of event in the log, with its fields. [Reading events](consumers.md) shows how to consume
them, and [Lifecycles](lifecycles.md) shows the state changes that they cause. To see real ones:

```sh
clew events --last 3 --json
```

Each event is one record, keyed by the id of its subject, which is its first field after the header. A resource is a
map such as `{"memory_mb": 1024, "vcores": 1}`. Times are epoch milliseconds.

The bytes are Avro's single-object encoding: `C3 01`, the schema's 8-byte CRC-64-AVRO fingerprint, and the record.
An event that has gained fields has several schemas, and one log can hold them all, so choose the schema by its
fingerprint. The tables here show the newest version.

Commands, names and diagnostics stay readable in the log for ever, and reading the log directly bypasses all ACLs.
Tokens and environments are never readable there.

## The header

Every event begins with these fields.
"""


def generated() -> dict[str, str]:
    """Each file's text, by its path."""
    return schema_files() | {
        "clew/events.py": _events_module(),
        "docs/building/events.md": _events_page(),
        "docs/building/lifecycles.md": f"{NOTICE}\n\n{lifecycles.page()}",
    }


def stale(files: dict[str, str]) -> list[Path]:
    """Schemas of the open format level that the source no longer gives."""
    open_level = ROOT.glob(f"schemas/*/*.v{RELEASED_LEVEL + 1}.avsc")
    return [path for path in open_level if str(path.relative_to(ROOT)) not in files]


def _events_module() -> str:
    """Plain imports, so that editors and type checkers see every class. They are laid out as ruff would."""
    classes = sorted([Event, *EVENTS.values()], key=lambda each: (each.__module__, each.__name__.lower()))
    lines = [EVENTS_MODULE_HEAD]
    for module, defined in groupby(classes, key=lambda each: each.__module__):
        names = [each.__name__ for each in defined]
        line = f"from {module} import {', '.join(names)}"
        wrapped = [f"from {module} import (", *(f"    {name}," for name in names), ")"]
        lines += [line] if len(line) <= _LINE_LENGTH else wrapped
    lines += ["", "__all__ = [", *(f'    "{name}",' for name in sorted(each.__name__ for each in classes)), "]", ""]
    return "\n".join(lines)


def _events_page() -> str:
    named: dict[str, dict] = {}
    versions = all_versions("events")
    added = added_at(versions)
    parts = [NOTICE, EVENTS_INTRO.rstrip(), _table(record_schema(Entry)["fields"][: len(HEADER)], named, {})]
    for topic, events in EVENTS_BY_CATEGORY.items():
        parts.append(f"## {topic}")
        for event in events:
            schema = event_schema(event)
            name = schema["name"]
            files = (
                f"`{file_name(name, each.level)}` is `{each.fingerprint}`" for each in versions if each.name == name
            )
            parts += [f"### {name}", schema["doc"], f"Fingerprints: {'; '.join(files)}."]
            parts.append(_table(schema["fields"][len(HEADER) :], named, added.get(name, {})))
    parts.append("## Types within events")
    shown: set[str] = set()
    while waiting := sorted(named.keys() - shown):
        for name in waiting:
            schema = named[name]
            symbols = ", ".join(f"`{symbol}`" for symbol in schema.get("symbols", ()))
            body = symbols or _table(schema["fields"], named, added.get(name, {}))
            parts += [f"### {name}", *filter(None, [schema.get("doc")]), body]
        shown.update(waiting)
    return "\n\n".join(parts) + "\n"


def _table(fields: list[dict], named: dict[str, dict], levels: dict[str, int]) -> str:
    rows = []
    for field in fields:
        since = f" From format level {levels[field['name']]}." if field["name"] in levels else ""
        rows.append(f"| `{field['name']}` | {_type(field['type'], named)} | {(field.get('doc', '') + since).strip()} |")
    return "\n".join(["| Field | Type | Meaning |", "|---|---|---|", *rows])


def _type(schema: str | list | dict, named: dict[str, dict]) -> str:
    if isinstance(schema, list):
        return " or ".join(_type(each, named) for each in reversed(schema))
    if isinstance(schema, str):
        return f"[{schema}](#{schema.lower()})" if schema[0].isupper() else schema
    if "name" in schema:
        named.setdefault(schema["name"], schema)
        return _type(schema["name"], named)
    return f"{schema['type']} of {_type(schema.get('items') or schema['values'], named)}"


def main() -> None:
    try:
        # The page of lifecycles comes from a log of every event, which cannot be written until each has its schema.
        _write(schema_files())
    except SchemaChangeError as error:
        sys.exit(str(error))
    versions_in.cache_clear()
    _write(generated())


def _write(files: dict[str, str]) -> None:
    for path in stale(files):
        path.unlink()
    for name, text in files.items():
        (ROOT / name).write_text(text)


if __name__ == "__main__":
    main()
