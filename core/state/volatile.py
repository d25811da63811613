"""What the leader knows and does not log, so that the log grows with change and not with time."""

from msgspec import Struct


class VolatileState(Struct):
    """Events do not change it, and a new leader starts with an empty one."""

    last_heartbeat: dict[str, int] = {}
    """The time of the last heartbeat of each node, by its timer's name, and of each master, by its attempt's id."""
    memory_mb: dict[str, tuple[int, int]] = {}
    """Each running container's current and peak memory use."""
    cpu_ms: dict[str, int] = {}
    """The CPU time that each running container has used so far."""
    agent_versions: dict[str, str] = {}
    """The release that each node's agent runs. A log at format level 1 cannot record it."""
    progress: dict[str, float] = {}
    """The latest progress that each attempt's master reported."""
