"""Asks, through which tasks, masters and growing containers all wait for room, and the holds that protect them."""

from enum import StrEnum

from msgspec import Struct

from clew.core.resources import DEFAULT_CONTAINER, Resource
from clew.core.values.units import FOREVER

TASKS_KEY = "tasks"
MASTER_KEY = "master"


class Purpose(StrEnum):
    """What room is wanted for."""

    TASK = "TASK"
    MASTER = "MASTER"
    WORKER = "WORKER"
    INCREASE = "INCREASE"


class Demand(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The kind of container that an ask is for."""

    resource: Resource = DEFAULT_CONTAINER
    priority: int = 0
    """Within one application, the lower number goes first."""
    labels: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    """Preferred nodes, by name or host."""
    racks: tuple[str, ...] = ()
    relax_locality: bool = True
    """False confines the ask to its hosts and racks."""
    gang: bool = False
    """All the containers that are wanted are granted together, or none."""


class HoldKind(StrEnum):
    """Why room is held. Each kind goes before those after it."""

    RESERVATION = "RESERVATION"
    PREEMPTION = "PREEMPTION"
    TURN = "TURN"


_PRECEDENCE = {kind: index for index, kind in enumerate(HoldKind)}
UNHELD = (len(HoldKind), 0)


class Hold(Struct):
    """Room kept for an ask, on nodes and under its queues' limits, while others leave it."""

    kind: HoldKind
    count: int
    nodes: dict[str, int]
    expected_start: int
    position: int
    """Of the event that began the hold. Holds never wait for younger ones, so they cannot deadlock."""
    since: int
    """When these nodes were chosen."""
    queue: str | None = None
    user_only: bool = False
    awaited: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[int, int]:
        return _PRECEDENCE[self.kind], self.position


def rank_of_new(kind: HoldKind, position: int) -> tuple[int, int]:
    return _PRECEDENCE[kind], position + 1


class Ask(Struct, eq=False):
    application_id: str
    key: str
    """Chosen by the master. For an increase, the container's id."""
    purpose: Purpose
    demand: Demand
    position: int
    since: int
    """When it last began to wait."""
    count: int = 0
    """All that were ever wanted under this key, so that a repeated message asks for nothing more."""
    granted: int = 0
    granted_at: int = -FOREVER
    hold: Hold | None = None

    @property
    def pending(self) -> int:
        return self.count - self.granted if self.count > self.granted else 0

    @property
    def batch(self) -> int:
        """How many containers the next grant is for."""
        return self.pending if self.demand.gang else 1

    @property
    def need(self) -> Resource:
        """The room that the next grant takes."""
        return self.demand.resource * self.pending if self.demand.gang else self.demand.resource

    @property
    def rank(self) -> tuple[int, int]:
        return self.hold.rank if self.hold else UNHELD
