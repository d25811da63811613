"""A finished job's outcome, as two files in its master's directory: one for Python, and one for everything else."""

import dataclasses
import io
import json
import math
import pickle
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from clew.iterative.classes import main_name
from clew.iterative.job import Outcome

PICKLE_FILE = "result.pickle"
JSON_FILE = "result.json"
MAX_JSON_RESULT = 16 * 2**20
"""As lists and text, an array takes over ten times its size, and could end a finished job for want of memory."""


def write_outcome(outcome: Outcome, folder: Path) -> None:
    size = (folder / PICKLE_FILE).write_bytes(pickle.dumps(outcome, pickle.HIGHEST_PROTOCOL))
    if size > MAX_JSON_RESULT:
        fetch = f"clew app fetch {outcome.application_id} {PICKLE_FILE}"
        outcome = structs.replace(outcome, result=f"The result is {size:,} bytes, too large for JSON. Run `{fetch}`.")
    (folder / JSON_FILE).write_text(json.dumps(_plain(outcome)))


def unpickle_outcome(data: bytes) -> Outcome:
    outcome: Outcome = _Unpickler(io.BytesIO(data)).load()
    return outcome


class _Unpickler(pickle.Unpickler):
    """The nodes know the submitting script by its file's name, but here its classes belong to `__main__`."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class("__main__" if module == main_name() else module, name)


def _plain(value: Any, within: tuple[int, ...] = ()) -> object:
    """Arrays become lists, and records objects. What JSON cannot hold, NaN included, becomes its `repr`."""
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, float):
        return repr(float(value))
    if isinstance(value, type) or id(value) in within:
        return repr(value)
    within = (*within, id(value))
    if isinstance(value, Mapping):
        return {str(key): _plain(each, within) for key, each in value.items()}
    if hasattr(value, "tolist") and type(listed := value.tolist()) is not type(value):
        return _plain(listed, within)
    if hasattr(value, "_asdict"):
        return _plain(value._asdict(), within)
    if isinstance(value, Struct):
        return _plain(structs.asdict(value), within)
    if dataclasses.is_dataclass(value):
        return _plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, within)
    if isinstance(value, list | tuple | Set):
        return [_plain(each, within) for each in (sorted(value, key=repr) if isinstance(value, Set) else value)]
    return repr(value)
