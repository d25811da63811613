"""Find and prepare the cgroup under which containers' cgroups are created, and read its limits.

It is the agent's own cgroup, unless `--cgroup-parent` names another. Under cgroup v1 each controller has its own
hierarchy, so one cgroup is several directories.
"""

import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path, PurePosixPath

from msgspec import Struct

from clew.adapters.agent.supervision.cgroup import Cgroup
from clew.adapters.agent.supervision.container_cgroups import ContainerCgroups
from clew.adapters.agent.supervision.messages import CgroupSpec
from clew.core.errors import InvalidRequestError

log = logging.getLogger(__name__)

_PROC = Path("/proc/self")
_SYSTEMD = Path("/run/systemd/system")
"""Exists if systemd manages this machine's cgroups."""
_LIMITING = ("memory", "cpu", "pids")
_CONTROLLERS = (*_LIMITING, "cpuacct")
_AGENT_LEAF = "clew-agent"
_SUPERVISORS_LEAF = "clew-supervisors"


class CgroupParent(Struct, frozen=True):
    directories: dict[str, Path]
    """The cgroup's directory for each usable controller."""
    supervisors: tuple[str, ...] = ()
    """The groups that supervisors move to, if the parent is not the agent's own."""

    def paths(self, name: str) -> dict[str, str]:
        return {controller: f"{directory}/{name}" for controller, directory in self.directories.items()}


def lineage(controller: str, named: str | None = None, proc: Path = _PROC) -> list[Path]:
    """The group's directory for a controller, then each ancestor that the agent can see. Empty without cgroups."""
    try:
        memberships = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (proc / "mountinfo").read_text(errors="replace").splitlines()]
    except OSError:
        return []
    version1 = [path for _, controllers, path in memberships if controller in controllers.split(",")]
    for own in version1 or [path for number, _, path in memberships if number == "0"]:
        path = Path(named or own)
        for fields in mounts:
            root, mount, kind, options = fields[3], fields[4], fields[fields.index("-") + 1], fields[-1]
            matches = kind == "cgroup" and controller in options.split(",") if version1 else kind == "cgroup2"
            if matches and path.is_relative_to(root):
                inside = path.relative_to(root)
                return [Path(mount) / group for group in (inside, *inside.parents)]
    return []


def memory_limits(named: str | None = None, proc: Path = _PROC) -> list[int]:
    """The memory limits of the cgroup and its ancestors, in bytes."""
    groups = lineage("memory", named, proc)
    files = [group / name for group in groups for name in ("memory.max", "memory.limit_in_bytes")]
    return [int(word) for word in _words(*files) if word.isdigit()]


def cpu_limits(named: str | None = None, proc: Path = _PROC) -> list[float]:
    """The CPU quotas of the cgroup and its ancestors, in CPUs."""
    quotas = (
        _words(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        for group in lineage("cpu", named, proc)
    )
    return [int(quota[0]) / int(quota[1]) for quota in quotas if quota and quota[0].isdigit()]


def parent_for_containers(named: str | None = None, proc: Path = _PROC) -> CgroupParent | None:
    """Prepare the parent cgroup. If no controller is usable, return None, or raise if `named` was given."""
    if named is not None and (not named.startswith("/") or ".." in PurePosixPath(named).parts):
        raise InvalidRequestError(
            f'--cgroup-parent is "{named}". Give a path from the root of the cgroup hierarchy, '
            "such as /system.slice/clew-containers.service."
        )
    problems: dict[str, OSError] = {}
    directories = {}
    for controller in _CONTROLLERS:
        try:
            directories[controller] = _prepare(controller, named, proc)
        except OSError as error:
            problems[controller] = error
    trial = ContainerCgroups(
        CgroupSpec(paths=CgroupParent(directories).paths(f"clew-{secrets.token_hex(8)}"), max_processes=1),
        problems.__setitem__,
    )
    trial.create(2**30, 1)
    trial.remove()
    if trial.controllers.keys() & set(_LIMITING):
        usable = {controller: directories[controller] for controller in trial.controllers}
        return CgroupParent(usable, _supervisors_groups(named, proc) if named else ())
    if named:
        raise InvalidRequestError(f"Cannot use --cgroup-parent {named}: {problems['memory']}.")
    log.info("Cannot use cgroups: %s.", problems["memory"])
    return None


def _prepare(controller: str, named: str | None, proc: Path) -> Path:
    """The directory to make groups in, with the controller enabled for them if that is allowed."""
    groups = lineage(controller, named, proc)
    if not groups:
        raise OSError(f"the {controller} controller is not mounted")
    if groups[0].name == _AGENT_LEAF and not named:
        del groups[0]
    group = groups[0]
    if not group.is_dir():
        raise OSError(f"{group} does not exist")
    if (group / "cgroup.controllers").exists():
        if _SYSTEMD.exists() and not _is_delegated(groups):
            raise OSError(f"systemd has not delegated {group}. Its unit needs Delegate=yes")
        if controller in _LIMITING:
            _enable(controller, group, named)
    return group


def _is_delegated(groups: list[Path]) -> bool:
    """Outside a delegated cgroup, systemd may disable controllers (on a reload, say) and so lift containers' limits."""
    unit = next((group for group in groups if group.suffix in (".service", ".scope")), None)
    if unit is None:
        return False
    for attribute in ("user.delegate", "trusted.delegate"):
        with suppress(OSError):
            return os.getxattr(unit, attribute) == b"1"
    # Before systemd 251 only root can read that attribute, but a delegated cgroup is also owned by the unit's User=.
    return unit.stat().st_uid != unit.parent.stat().st_uid


def _enable(controller: str, group: Path, named: str | None) -> None:
    """Enable a controller for the cgroup's children.

    Cgroup v2 allows that only if the cgroup has no processes of its own, so they are first moved to a leaf. In its own
    cgroup the agent moves only itself. In one named by `--cgroup-parent` it may move every process.
    """
    control = group / "cgroup.subtree_control"
    if controller in _words(control):
        return
    if controller not in _words(group / "cgroup.controllers"):
        raise OSError(f"{group} has no {controller} controller")
    members = _words(group / "cgroup.procs")
    # The machine's root group, which alone has no type, is exempt from the rule.
    if members and (group / "cgroup.type").exists():
        if not named and members != [str(os.getpid())]:
            raise OSError(f"the agent shares {group} with other processes")
        leaf = group / (_SUPERVISORS_LEAF if named else _AGENT_LEAF)
        leaf.mkdir(exist_ok=True)
        for pid in members:
            with suppress(ProcessLookupError):
                (leaf / "cgroup.procs").write_text(pid)
        if not named and group.suffix == ".service":
            log.warning(
                "systemd cannot restart %s while containers run (status 219/CGROUP). Use the units that come with "
                "Clew, or from systemd 254 add DelegateSubgroup=%s.",
                group.name,
                _AGENT_LEAF,
            )
    control.write_text(f"+{controller}")


def _supervisors_groups(named: str, proc: Path) -> tuple[str, ...]:
    """The cgroups that supervisors move to, including in the hierarchies that systemd uses to track its units."""
    lineages = (lineage(controller, named, proc) for controller in (*_CONTROLLERS, "name=systemd", "unified"))
    leaves = []
    for directory in dict.fromkeys(groups[0] for groups in lineages if groups):
        with suppress(OSError):
            leaf = Cgroup.at(str(directory / _SUPERVISORS_LEAF))
            leaf.create()
            leaves.append(leaf.path)
    return tuple(leaves)


def _words(*files: Path) -> list[str]:
    words: list[str] = []
    for file in files:
        with suppress(OSError):
            words += file.read_text().split()
    return words
