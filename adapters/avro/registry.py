"""Every version of every schema in `schemas/`.

`NAME.avsc` is the version of format level 1, and `NAME.vN.avsc` is the one that level N added. A level uses the
newest version of each schema that is not above it.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fastavro.schema import fingerprint, to_parsing_canonical_form

import clew.schemas

FOLDER = Path(clew.schemas.__file__).parent
PUBLISHED = "published"
KINDS = ("events", "requests", PUBLISHED)
MARKER = b"\xc3\x01"
PREFIX_BYTES = 10


class SchemaVersion(NamedTuple):
    name: str
    level: int
    """The first format level that uses it."""
    prefix: bytes
    """The ten bytes with which its single-object encodings begin: the marker, then the fingerprint."""
    schema: dict[str, Any]

    @property
    def fingerprint(self) -> str:
        return self.prefix.removeprefix(MARKER).hex()


def prefix_of(schema: dict[str, Any]) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def file_name(name: str, level: int) -> str:
    return f"{name}.avsc" if level == 1 else f"{name}.v{level}.avsc"


@cache
def versions_in(kind: str) -> dict[bytes, SchemaVersion]:
    """The schemas of one of `KINDS` by their prefixes, in order of level."""
    versions = []
    for path in (FOLDER / kind).glob("*.avsc"):
        name, _, level = path.stem.partition(".v")
        schema = json.loads(path.read_bytes())
        versions.append(SchemaVersion(name, int(level or 1), prefix_of(schema), schema))
    return {each.prefix: each for each in sorted(versions, key=lambda each: (each.level, each.name))}


def in_use_at(versions: Iterable[SchemaVersion], level: int) -> dict[str, SchemaVersion]:
    """By name, the version that a format level uses. `versions` must be in order of level."""
    return {each.name: each for each in versions if each.level <= level}
