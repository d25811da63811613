"""The GPUs that a node offers, and the variables that give them to a container.

A GPU is identified by its UUID, because its number depends on who is counting: nvidia-smi uses the driver's order,
and CUDA by default puts the fastest first. Many programs read `CUDA_VISIBLE_DEVICES` as integers, though. So a
container gets each GPU's place in PCI bus order, and `CUDA_DEVICE_ORDER` makes CUDA count in that same order.
"""

import csv
import logging
import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from itertools import takewhile

from msgspec import Struct

from clew.core.errors import InvalidRequestError
from clew.core.values.units import plural

log = logging.getLogger(__name__)

_BY_BUS = "PCI_BUS_ID"
_FASTEST_FIRST = "FASTEST_FIRST"
_NVIDIA_SMI_TIMEOUT_SECONDS = 20


class Gpu(Struct, frozen=True):
    name: str
    """Its entry in `CUDA_VISIBLE_DEVICES`. This is a number wherever one is known."""
    uuid: str | None = None
    order: str = _BY_BUS
    """The `CUDA_DEVICE_ORDER` under which the number is right."""

    def is_named_by(self, entry: str) -> bool:
        """CUDA also accepts a prefix of a UUID."""
        return entry == self.name or bool(self.uuid and self.uuid.startswith(entry))


def detect(count: int | None) -> tuple[Gpu, ...]:
    """The GPUs to offer. A stated count is trusted over nvidia-smi."""
    if count is not None and not 0 <= count <= 1024:
        raise InvalidRequestError(f"--gpus is {count}. Give a number from 0 to 1,024.")
    variable = os.environ.get("CUDA_VISIBLE_DEVICES")
    # CUDA itself stops at the first entry that names no device, which is how "-1" hides them all.
    words = (word.strip() for word in (variable or "").split(","))
    entries = list(takewhile(lambda word: word.isdecimal() or word.startswith(("GPU-", "MIG-")), words))
    installed, models = _installed() if count != 0 and (variable is None or entries) else ([], set())
    if variable is None:
        assumed = [Gpu(str(number)) for number in range(len(installed), count or 0)]
        return tuple([*installed, *assumed][:count])
    visible = _visible(entries, installed, len(models) == 1, trusted=count is not None)
    if count is not None and count > len(visible):
        raise InvalidRequestError(
            f"--gpus is {count}, but CUDA_VISIBLE_DEVICES lets this agent use {plural(len(visible), 'GPU')}. "
            "Lower --gpus, or list more GPUs in the variable."
        )
    return tuple(visible[:count])


def variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The variables that assign GPUs. A submitter may not override them: another order would select others' GPUs."""
    env = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.name for gpu in gpus)}
    if gpus:
        env["CUDA_DEVICE_ORDER"] = gpus[0].order
        if all(gpu.uuid for gpu in gpus):
            env["CLEW_GPU_UUIDS"] = ",".join(gpu.uuid or "" for gpu in gpus)
    return env


def _visible(entries: list[str], installed: list[Gpu], one_model: bool, trusted: bool) -> list[Gpu]:
    """The GPUs that the entries of the agent's own `CUDA_VISIBLE_DEVICES` select, as CUDA would read them."""
    # Among GPUs of one model, fastest first is bus order too.
    by_bus = one_model or os.environ.get("CUDA_DEVICE_ORDER") == _BY_BUS or not any(map(str.isdecimal, entries))
    if installed and not by_bus:
        log.warning(
            "This machine's GPUs differ, so the numbers in CUDA_VISIBLE_DEVICES may not be those that nvidia-smi "
            "shows. Name the GPUs by UUID there, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
        )
    # CUDA's numbers do not follow the bus where a GPU is split into MIG instances.
    mapped = by_bus and not any(entry.startswith("MIG-") for entry in entries)
    visible = []
    for entry in entries:
        matches = [gpu for gpu in installed if gpu.is_named_by(entry)]
        if len(matches) == 1 and mapped:
            visible.append(matches[0])
        elif len(matches) == 1 or trusted or (installed and entry.startswith("MIG-")):
            visible.append(Gpu(entry, None if entry.isdecimal() else entry, _BY_BUS if by_bus else _FASTEST_FIRST))
        else:
            break
    return list(dict.fromkeys(visible))


def _installed() -> tuple[list[Gpu], set[str]]:
    """The machine's GPUs in bus order, and the names of their models."""
    if not shutil.which("nvidia-smi"):
        return [], set()
    command = ["nvidia-smi", "--query-gpu=index,uuid,pci.bus_id,name", "--format=csv,noheader"]
    try:
        listing = subprocess.check_output(
            command, stderr=subprocess.STDOUT, text=True, timeout=_NVIDIA_SMI_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError) as error:
        output = error.output.strip() if isinstance(error, subprocess.CalledProcessError) else ""
        log.warning("Found no GPUs, because nvidia-smi failed (%s). Give their number with --gpus.", output or error)
        return [], set()
    rows = _rows(listing.splitlines())
    # Addresses are hexadecimal of a fixed width, so they sort as text. A value that is not known reads "[N/A]".
    rows.sort(key=lambda row: row["bus"].upper())
    gpus = [Gpu(str(place), row["uuid"] if row["uuid"].startswith("GPU-") else None) for place, row in enumerate(rows)]
    return gpus, {row["model"] for row in rows}


def _rows(lines: Iterable[str]) -> list[dict[str, str]]:
    """Parse nvidia-smi's rows, and skip the warnings that it prints among them."""
    table = csv.DictReader(lines, ["index", "uuid", "bus", "model"], restval="", skipinitialspace=True)
    return [row for row in table if row["index"].isdecimal()]
