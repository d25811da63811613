"""Detect this machine's capacity, and describe it as a node."""

import os
import pwd
import socket

import psutil
from msgspec.structs import replace

from clew.adapters.agent import parent_cgroup
from clew.adapters.agent.settings import AgentSettings
from clew.core.errors import InvalidRequestError
from clew.core.nodes.features import IMAGES, STORE
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import Resource, require_valid


def describe(settings: AgentSettings, instance: str, gpus: int, *, images: bool = False) -> NodeDescription:
    capacity = Resource(
        memory_mb=_memory_mb(settings.cgroup_parent) if settings.memory_mb is None else settings.memory_mb,
        vcores=_vcores(settings.cgroup_parent) if settings.vcores is None else settings.vcores,
        gpus=gpus,
    )
    require_valid(capacity, "This node")
    node = NodeDescription(
        name=settings.name or socket.gethostname(),
        instance=instance,
        host=settings.advertise or socket.gethostname(),
        capacity=capacity,
        labels=tuple(settings.labels),
        features=tuple(feature.name for feature, has in ((IMAGES, images), (STORE, settings.store)) if has),
        rpc_port=settings.rpc_port,
        shuffle_port=settings.shuffle_port,
    )
    return replace(node, rack=settings.rack) if settings.rack else node


def require_usable_account(run_as: str | None) -> None:
    if run_as is None:
        return
    try:
        account = pwd.getpwnam(run_as)
    except KeyError:
        raise InvalidRequestError(f'--run-as names "{run_as}", and this machine has no such account.') from None
    if os.geteuid() not in (0, account.pw_uid):
        raise InvalidRequestError(f'Only root can run containers as "{run_as}". Run as root, or leave out --run-as.')


def _memory_mb(cgroup: str | None) -> int:
    return min([psutil.virtual_memory().total, *parent_cgroup.memory_limits(cgroup)]) // 2**20


def _vcores(cgroup: str | None) -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min([cpus, *parent_cgroup.cpu_limits(cgroup)])))
