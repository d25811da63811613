"""The schemas in `schemas/`, each under the ten bytes with which its single-object encodings begin."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from fastavro.schema import fingerprint, to_parsing_canonical_form

import clew.schemas

FOLDER = Path(clew.schemas.__file__).parent
MARKER = b"\xc3\x01"
PREFIX_BYTES = 10


def prefix_of(schema: dict[str, Any]) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


@cache
def schemas_in(folder: str) -> dict[bytes, dict[str, Any]]:
    schemas = (json.loads(path.read_bytes()) for path in sorted((FOLDER / folder).glob("*.avsc")))
    return {prefix_of(schema): schema for schema in schemas}
