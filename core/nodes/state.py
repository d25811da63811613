"""The state of a node. Only events change it."""

from msgspec import Struct

from clew.core.formats.versions import level_of
from clew.core.nodes.lifecycle import CONNECTED_STATES, NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import Resource

TIMER_PREFIX = "node:"
_BASE_SLOTS = 16
_MEMORY_MB_PER_SLOT = 256


def slots_in(capacity: Resource) -> int:
    """How many containers with no vcores a node may run. Its vcores limit the number of all other containers.

    Each container, however small, costs the node a supervisor process that is not charged to the container.
    """
    return _BASE_SLOTS + capacity.memory_mb // _MEMORY_MB_PER_SLOT


class Strikes(Struct):
    """Consecutive failures of a node to start containers whose work then started on other nodes."""

    count: int = 0
    node_faults: int = 0
    """How many of them the agent reported as faults of the node."""
    users: list[str] = []
    """The first two users whose containers failed."""
    last: str = ""
    """How the last one failed."""


class Suspension(Struct):
    until: int
    reason: str
    only_user: str | None


class Node(Struct, eq=False):
    name: str
    description: NodeDescription
    state: NodeState
    free: Resource
    """Negative if the node has shrunk below what its containers use."""
    since: int = 0
    problem: str | None = None
    """The health problem that its agent reports. It is kept during a drain, when the state cannot be UNHEALTHY."""
    drained: bool = False
    """Whether an operator took it out of service. A restart of its agent does not clear this."""
    drain_deadline: int | None = None
    drain_reason: str = ""
    strikes: Strikes | None = None
    strikes_from: int = 0
    """The position of its last start or suspension. Earlier failures no longer count."""
    suspension: Suspension | None = None
    suspensions: int = 0
    """How many times it has been suspended since it last started a container."""
    containers: dict[str, None] = {}
    used_slots: int = 0
    """How many of its containers have no vcores."""
    changed: int = 0
    """The position at which its orders last changed."""
    unsaved: dict[str, None] = {}
    """The containers that have ended, and whose results it is still trying to save."""

    @property
    def capacity(self) -> Resource:
        return self.description.capacity

    @property
    def used(self) -> Resource:
        return self.description.capacity - self.free

    @property
    def format_level(self) -> int:
        """The newest format level that its agent knows."""
        return level_of(self.description.version)

    @property
    def free_slots(self) -> int:
        return slots_in(self.description.capacity) - self.used_slots

    @property
    def diagnostics(self) -> str:
        if self.state not in CONNECTED_STATES:
            return ""
        return " ".join(filter(None, (self.problem, self.suspension.reason if self.suspension else None)))

    @property
    def due(self) -> int | None:
        """When its timer is next due: for the deadline of a drain, or the end of a suspension."""
        times = self.drain_deadline, self.suspension.until if self.suspension else None
        return min((time for time in times if time is not None), default=None)

    @property
    def timer(self) -> str:
        return TIMER_PREFIX + self.name
