"""The names and formats that a YARN container's launch script (`yarn/launch_script.py`) shares with its agent.

The script travels in the container's environment, beside the variables that are named here. Anyone can set those, so
the agent trusts them no further than any other part of a launch.
"""

import gzip
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable

from .messages import YarnResource

LISTED_VARIABLE = "CLEW_YARN_RESOURCES"
"""The container's local resources, from `encode_resources`."""
PLACED_VARIABLE = "CLEW_YARN_PLACED"
"""The numbers of the local resources that the supervisor has already put in place."""
CREDENTIALS_VARIABLE = "CLEW_YARN_CREDENTIALS"
"""The credentials file with which to fetch remote resources, in base64."""
SHUFFLE_VARIABLE = "CLEW_YARN_SHUFFLE"
"""The secret with which reducers sign their requests for the container's map output, in hexadecimal."""

FETCHED_FOLDER = ".fetched"
"""Until the script has run, this holds a link to each remote resource, named by the resource's number."""
SCRATCH_FOLDER = "tmp"
"""YARN's `LOCAL_DIRS`."""
TOKENS_PREFIX = ".tokens."
"""A credentials file's name is this and random letters. It is never listed, so the job's viewers cannot read it."""

MAX_LISTED_BYTES = 2**21
_MAX_LISTED = 2_000
_FIELDS = 4


def encode_resources(resources: Iterable[YarnResource]) -> str:
    """Each field ends with a NUL, which a shell can read. Compression fits a thousand resources in an environment."""
    text = "".join(f"{each.name}\0{each.source}\0{each.timestamp}\0{each.unpacker}\0" for each in resources)
    # Higher levels take seconds over some input, and this runs on the server's event loop.
    return b64encode(gzip.compress(text.encode(), compresslevel=1, mtime=0)).decode()


def decode_resources(listed: str) -> list[YarnResource]:
    """Empty if the text is not such a list."""
    try:
        text = zlib.decompressobj(wbits=31).decompress(b64decode(listed), MAX_LISTED_BYTES).decode()
        fields = text.split("\0", _FIELDS * _MAX_LISTED)[:-1]
        rows = (fields[start : start + _FIELDS] for start in range(0, len(fields), _FIELDS))
        return [YarnResource(name, source, int(timestamp[:18]), unpacker) for name, source, timestamp, unpacker in rows]
    except (ValueError, zlib.error):
        return []
