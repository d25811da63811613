"""What is known of a node. Only events change it."""

from msgspec import Struct

from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.resources import Resource

TIMER_PREFIX = "node:"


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
    changed: int = 0
    """The position at which its orders last changed."""

    @property
    def capacity(self) -> Resource:
        return self.description.capacity

    @property
    def used(self) -> Resource:
        return self.description.capacity - self.free

    @property
    def timer(self) -> str:
        return TIMER_PREFIX + self.name
