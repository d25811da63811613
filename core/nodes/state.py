"""What is known of a node. Only events change it."""

from msgspec import Struct

from clew.core.format import level_of
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import Resource

TIMER_PREFIX = "node:"
_BASE_SLOTS = 16
_MEMORY_MB_PER_SLOT = 256


def slots_in(capacity: Resource) -> int:
    """How many containers with no vcores a node takes. Its vcores bound the number of all the others.

    Each container costs the node a supervisor process, which is not charged to it, however small the container is.
    """
    return _BASE_SLOTS + capacity.memory_mb // _MEMORY_MB_PER_SLOT


class Node(Struct, eq=False):
    name: str
    description: NodeDescription
    state: NodeState
    free: Resource
    """Below zero where the node has shrunk under its containers."""
    since: int = 0
    diagnostics: str = ""
    drained: bool = False
    """An operator took it out of service. That outlasts its agent's restarts."""
    drain_deadline: int | None = None
    containers: dict[str, None] = {}
    used_slots: int = 0
    """How many of those have no vcores."""
    changed: int = 0
    """The position at which its orders last changed."""

    @property
    def capacity(self) -> Resource:
        return self.description.capacity

    @property
    def used(self) -> Resource:
        return self.description.capacity - self.free

    @property
    def format_level(self) -> int:
        """The newest that its agent knows."""
        return level_of(self.description.version)

    @property
    def free_slots(self) -> int:
        return slots_in(self.description.capacity) - self.used_slots

    @property
    def timer(self) -> str:
        return TIMER_PREFIX + self.name
