"""A finished job's outcome, as two files in its master's directory: a pickle for Python, and JSON for other readers."""

import dataclasses
import json
import math
import pickle
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from clew.iterative import pickling
from clew.iterative.job import Outcome
from clew.iterative.user_classes import main_name

PICKLE_FILE = "result.pickle"
JSON_FILE = "result.json"
MAX_JSON_RESULT = 16 * 2**20
"""In pickled bytes. As JSON an array takes over ten times its size, which could run a finished job out of memory."""


def write_outcome(outcome: Outcome, folder: Path) -> None:
    size = (folder / PICKLE_FILE).write_bytes(pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL))
    if size > MAX_JSON_RESULT:
        fetch = f"clew app fetch {outcome.application_id} {PICKLE_FILE}"
        outcome = structs.replace(outcome, result=f"The result is {size:,} bytes, too large for JSON. Run `{fetch}`.")
    (folder / JSON_FILE).write_text(json.dumps(_to_json_value(outcome)))


def unpickle_outcome(data: bytes) -> Outcome:
    outcome: Outcome = pickling.loads(data, main_name())
    return outcome


def _to_json_value(value: Any, ancestors: tuple[int, ...] = ()) -> object:
    """Convert arrays to lists, and records to dicts. A value that JSON cannot hold, such as NaN, becomes its `repr`."""
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, float):
        return repr(float(value))
    if isinstance(value, type) or id(value) in ancestors:
        return repr(value)
    ancestors = (*ancestors, id(value))
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(each, ancestors) for key, each in value.items()}
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return _to_json_value(listed, ancestors)
    if hasattr(value, "_asdict"):
        return _to_json_value(value._asdict(), ancestors)
    if isinstance(value, Struct):
        return _to_json_value(structs.asdict(value), ancestors)
    if dataclasses.is_dataclass(value):
        return _to_json_value(
            {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, ancestors
        )
    if isinstance(value, list | tuple | Set):
        return [
            _to_json_value(each, ancestors) for each in (sorted(value, key=repr) if isinstance(value, Set) else value)
        ]
    return repr(value)
