"""The state of an ask, and of the hold that keeps capacity for it. Only events change them."""

from msgspec import Struct

from clew.core.applications.asks import Demand, HoldKind, Purpose
from clew.core.resources import Resource
from clew.core.values.units import FOREVER

_PRECEDENCE = {kind: index for index, kind in enumerate(HoldKind)}
UNHELD = (len(HoldKind), 0)
"""The rank of an ask with no hold, which comes after that of every hold."""


class Hold(Struct):
    """Resources set aside for an ask as they become free, on nodes and under its queues' limits.

    YARN calls this a reserved container. `RoomHeld` documents the fields.
    """

    kind: HoldKind
    count: int
    nodes: dict[str, int]
    expected_start: int
    position: int
    """The position of the event that began the hold. Holds never wait for newer ones, so they cannot deadlock."""
    since: int
    """When these nodes were chosen."""
    queue: str | None = None
    user_only: bool = False
    awaited: tuple[str, ...] = ()

    @property
    def rank(self) -> tuple[int, int]:
        return _PRECEDENCE[self.kind], self.position


def rank_of_new(kind: HoldKind, position: int) -> tuple[int, int]:
    """The rank that a hold would have if it were the next event after this position. A lower rank goes first."""
    return _PRECEDENCE[kind], position + 1


class Ask(Struct, eq=False):
    application_id: str
    key: str
    """Unique within the application. A master chooses its own keys, and an increase uses its container's id."""
    purpose: Purpose
    demand: Demand
    position: int
    since: int
    """When it last began to wait."""
    count: int = 0
    """The cumulative count, including containers already granted, so that a repeated message asks for nothing more."""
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
        """The resources that the next grant takes."""
        return self.demand.resource * self.pending if self.demand.gang else self.demand.resource

    @property
    def rank(self) -> tuple[int, int]:
        return self.hold.rank if self.hold else UNHELD
