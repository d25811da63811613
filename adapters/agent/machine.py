"""What this machine has to offer."""

import logging
import os
import pwd
import shutil
import socket
import subprocess
from itertools import takewhile

import psutil
from msgspec.structs import replace

from clew.adapters.agent import own_cgroup
from clew.adapters.agent.settings import AgentSettings
from clew.core.errors import InvalidRequestError
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import Resource, require_valid
from clew.core.units import plural

log = logging.getLogger(__name__)

_NVIDIA_SMI_SECONDS = 20


def describe(settings: AgentSettings, instance: str, gpus: int) -> NodeDescription:
    capacity = Resource(
        memory_mb=_memory_mb() if settings.memory_mb is None else settings.memory_mb,
        vcores=_vcores() if settings.vcores is None else settings.vcores,
        gpus=gpus,
    )
    require_valid(capacity, "This node")
    node = NodeDescription(
        name=settings.name or socket.gethostname(),
        instance=instance,
        host=settings.advertise or socket.gethostname(),
        capacity=capacity,
        labels=tuple(settings.labels),
    )
    return replace(node, rack=settings.rack) if settings.rack else node


def gpu_devices(count: int | None) -> tuple[str, ...]:
    """The GPUs to offer, as `CUDA_VISIBLE_DEVICES` names them. A stated count is trusted over nvidia-smi."""
    if count is not None and not 0 <= count <= 1024:
        raise InvalidRequestError(f"--gpus is {count}. Give a number from 0 to 1,024.")
    variable = os.environ.get("CUDA_VISIBLE_DEVICES")
    if variable is None:
        return tuple(_installed_gpus() if count is None else map(str, range(count)))
    # CUDA itself stops at the first entry that names no device, which is how "-1" hides them all.
    entries = (entry.strip() for entry in variable.split(","))
    visible = tuple(dict.fromkeys(takewhile(lambda e: e.isdigit() or e.startswith(("GPU-", "MIG-")), entries)))
    if count is None:
        installed = _installed_gpus() if visible else []
        return tuple(takewhile(lambda e: e in installed if e.isdigit() else bool(installed), visible))
    if count > len(visible):
        raise InvalidRequestError(
            f"--gpus is {count}, but CUDA_VISIBLE_DEVICES lets this agent use {plural(len(visible), 'GPU')}. "
            "Lower the one or widen the other."
        )
    return visible[:count]


def require_usable_account(run_as: str | None) -> None:
    if run_as is None:
        return
    try:
        account = pwd.getpwnam(run_as)
    except KeyError:
        raise InvalidRequestError(f'--run-as names "{run_as}", and this machine has no such account.') from None
    if os.geteuid() not in (0, account.pw_uid):
        raise InvalidRequestError(f'Only root can run containers as "{run_as}". Run as root, or leave out --run-as.')


def _memory_mb() -> int:
    return min([psutil.virtual_memory().total, *own_cgroup.memory_limits()]) // 2**20


def _vcores() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min([cpus, *own_cgroup.cpu_limits()])))


def _installed_gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_NVIDIA_SMI_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        log.warning("Offering no GPUs, because nvidia-smi failed (%s). Name their number with --gpus.", error)
        return []
    return [line.strip() for line in listing.stdout.splitlines() if line.strip().isdigit()]
