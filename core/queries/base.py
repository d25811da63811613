"""What a query sees."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct

from clew.core.access.caller import Caller

if TYPE_CHECKING:
    from clew.core.state.cluster import Cluster


class VolatileState(Struct):
    """What the leader knows and does not log, so that the log grows with change and not with time."""

    heard: dict[str, int] = {}
    """When each node, and the master of each attempt, last called."""
    memory_mb: dict[str, tuple[int, int]] = {}
    """Each running container's present and peak use."""
    cpu_ms: dict[str, int] = {}
    """The CPU time that each running container has used so far."""
    agent_versions: dict[str, str] = {}
    """By node. A log at format level 1 cannot hold them."""
    progress: dict[str, float] = {}
    """By attempt."""


class QueryContext(Struct, frozen=True):
    cluster: Cluster
    caller: Caller
    now: int
    volatile: VolatileState
