"""An agent's settings, as given on the command line."""

from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from clew.core.values.units import DAY


class CpuLimit(StrEnum):
    """How a container's vcores are enforced, where cgroups allow it."""

    WEIGHT = "weight"
    """Busy CPUs are divided in proportion to vcores. A container may use idle ones."""
    QUOTA = "quota"
    """The same weights, and a container never uses more CPUs than it has vcores."""
    NONE = "none"


class AgentSettings(Struct, frozen=True, kw_only=True):
    """A name or capacity that is None is detected."""

    work_dir: Path
    name: str | None = None
    memory_mb: int | None = None
    vcores: int | None = None
    gpus: int | None = None
    labels: tuple[str, ...] = ()
    rack: str | None = None
    advertise: str | None = None
    """Where other machines reach this one's containers. The host name by default."""
    run_as: str | None = None
    """The account for every container. By default an agent that is root uses each submitter's own."""
    keep_output_ms: int = 7 * DAY
    max_output_bytes: int = 256 * 2**20
    """The most output to keep for each stream of each container."""
    cgroups: bool = True
    """False enforces memory by watching processes, even where cgroups could do it."""
    cgroup_parent: str | None = None
    """The cgroup to put containers beneath, as /proc/PID/cgroup would name it. The agent's own by default."""
    cpu_limit: CpuLimit = CpuLimit.WEIGHT
    max_processes: int = 8192
    """The most processes and threads that a container may have. 0 means no limit."""
    store: str | None = None
    """The URL of the store."""
    cache_bytes: int = 20 * 2**30
    """The size of the cache of shipped files, unpacked archives and images. What is in use is kept even beyond it."""
    images: bool = True
    """False takes no jobs with images, even if Apptainer works."""
    rpc_port: int | None = None
    """The port on the advertised host at which to relay Hadoop RPC to the leader."""
    shuffle_port: int | None = None
    """The port on the advertised host at which to serve MapReduce's map output."""
