"""Writes the files that are made from the source: the Avro schemas, and the pages on events and lifecycles."""

import json
from pathlib import Path

from clew.adapters.avro.derive import event_schema, record_schema
from clew.adapters.avro.events import HEADER
from clew.adapters.avro.registry import prefix_of
from clew.adapters.producer.requests import MESSAGES
from clew.core.applications.lifecycle import APPLICATION, ATTEMPT
from clew.core.catalog import EVENTS, EVENTS_BY_TOPIC
from clew.core.containers.lifecycle import CONTAINER
from clew.core.event import Entry
from clew.core.nodes.lifecycle import NODE
from clew.core.queues.lifecycle import QUEUE
from clew.core.reservations.lifecycle import RESERVATION

ROOT = Path(__file__).parents[1]
NOTICE = "<!-- Made by `make schemas`. Change the source, not this page. -->"
EVENTS_INTRO = """# Events

Each event is one record in the log, keyed by the id of its subject, which is its first field after the header. Its
bytes are Avro's single-object encoding: `C3 01`, the schema's 8-byte CRC-64-AVRO fingerprint, then the record. The
schemas are in [`schemas/events`](../schemas/events), and `clew schemas DIR` writes them out. A resource is a map such
as `{"memory_mb": 1024, "vcores": 1}`. Times are epoch milliseconds.

Commands, names and diagnostics stay readable in the log for ever, and reading the log directly bypasses all ACLs.
Tokens and environments are never readable there.

## The header

Every event begins with these fields.
"""


def generated() -> dict[str, str]:
    """Each file's text, by its path."""
    files = {f"schemas/events/{name}.avsc": _text(event_schema(event)) for name, event in EVENTS.items()}
    files |= {f"schemas/requests/{name}.avsc": _text(record_schema(kind)) for name, kind in MESSAGES.items()}
    return files | {"docs/events.md": _events_page(), "docs/lifecycles.md": _lifecycles_page()}


def _text(schema: dict) -> str:
    """A field to a line, which is how people read a schema."""
    heading = "".join(
        f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in schema.items() if key != "fields"
    )
    fields = ",\n".join(f"    {json.dumps(field)}" for field in schema["fields"])
    return f'{{\n{heading}  "fields": [\n{fields}\n  ]\n}}\n'


def _events_page() -> str:
    named: dict[str, dict] = {}
    parts = [NOTICE, EVENTS_INTRO.rstrip(), _table(record_schema(Entry)["fields"][: len(HEADER)], named)]
    for topic, events in EVENTS_BY_TOPIC.items():
        parts.append(f"## {topic}")
        for event in events:
            schema = event_schema(event)
            parts += [f"### {schema['name']}", f"{schema['doc']} Fingerprint `{prefix_of(schema)[2:].hex()}`."]
            parts.append(_table(schema["fields"][len(HEADER) :], named))
    parts.append("## Types within events")
    shown: set[str] = set()
    while waiting := sorted(named.keys() - shown):
        for name in waiting:
            schema = named[name]
            body = ", ".join(f"`{symbol}`" for symbol in schema.get("symbols", ())) or _table(schema["fields"], named)
            parts += [f"### {name}", *filter(None, [schema.get("doc")]), body]
        shown.update(waiting)
    return "\n\n".join(parts) + "\n"


def _table(fields: list[dict], named: dict[str, dict]) -> str:
    rows = (f"| `{field['name']}` | {_type(field['type'], named)} | {field.get('doc', '')} |" for field in fields)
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


def _lifecycles_page() -> str:
    parts = [NOTICE, "# Lifecycles", "Each is one `transitions` machine, and an event may take no other step."]
    for lifecycle in (APPLICATION, ATTEMPT, CONTAINER, NODE, QUEUE, RESERVATION):
        steps = [f"{old} --> {new}: {trigger}" for trigger, row in lifecycle.table.items() for old, new in row.items()]
        lines = "\n    ".join(["stateDiagram-v2", f"[*] --> {lifecycle.initial}", *steps])
        parts += [f"## {lifecycle.name.capitalize()}", f"```mermaid\n{lines}\n```"]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / path).parent.mkdir(exist_ok=True)
        (ROOT / path).write_text(text)
