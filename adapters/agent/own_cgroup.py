"""The control groups that the agent itself is in: what they limit, and whether containers can be put beneath them."""

import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

from clew.adapters.agent.supervision.cgroup import Cgroup

log = logging.getLogger(__name__)

_PROC = Path("/proc/self")
_AGENT_LEAF = "clew-agent"


def lineage(controller: str, proc: Path = _PROC) -> list[Path]:
    """The agent's group for a controller, then each ancestor that it can see. Empty where there are no cgroups."""
    try:
        memberships = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (proc / "mountinfo").read_text(errors="replace").splitlines()]
    except OSError:
        return []
    version1 = [path for _, controllers, path in memberships if controller in controllers.split(",")]
    for path in version1 or [path for number, _, path in memberships if number == "0"]:
        for fields in mounts:
            root, mount, kind, options = fields[3], fields[4], fields[fields.index("-") + 1], fields[-1]
            suits = kind == "cgroup" and controller in options.split(",") if version1 else kind == "cgroup2"
            if suits and Path(path).is_relative_to(root):
                inside = Path(path).relative_to(root)
                return [Path(mount) / group for group in (inside, *inside.parents)]
    return []


def memory_limits(proc: Path = _PROC) -> list[int]:
    """In bytes."""
    files = [group / name for group in lineage("memory", proc) for name in ("memory.max", "memory.limit_in_bytes")]
    return [int(word) for word in _words(*files) if word.isdigit()]


def cpu_limits(proc: Path = _PROC) -> list[float]:
    """In CPUs."""
    quotas = (
        _words(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        for group in lineage("cpu", proc)
    )
    return [int(quota[0]) / int(quota[1]) for quota in quotas if quota and quota[0].isdigit()]


def parent_for_containers(proc: Path = _PROC) -> Path | None:
    """The agent's own memory group, if it may make groups there."""
    groups = lineage("memory", proc)
    if not groups:
        return None
    parent = groups[0].parent if groups[0].name == _AGENT_LEAF else groups[0]
    trial = Cgroup.at(str(parent / f"clew-{secrets.token_hex(8)}"))
    try:
        _delegate_memory(parent)
        trial.create(2**30)
    except OSError as error:
        log.debug("Cannot make memory cgroups in %s: %s", parent, error)
        return None
    finally:
        trial.remove()
    return parent


def _delegate_memory(group: Path) -> None:
    """Version 2 limits a group's children only if it has no processes of its own.

    An agent that has the group to itself steps down into a leaf. It never moves another process.
    """
    control = group / "cgroup.subtree_control"
    if "memory" not in _words(group / "cgroup.controllers") or "memory" in _words(control):
        return
    # Empty if the agent was started in the leaf, as systemd's DelegateSubgroup does.
    if set(_words(group / "cgroup.procs")) <= {str(os.getpid())}:
        (group / _AGENT_LEAF).mkdir(exist_ok=True)
        (group / _AGENT_LEAF / "cgroup.procs").write_text("0")
        control.write_text("+memory")


def _words(*files: Path) -> list[str]:
    words: list[str] = []
    for file in files:
        with suppress(OSError):
            words += file.read_text().split()
    return words
