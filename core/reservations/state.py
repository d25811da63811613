"""The state of a reservation. Only events change it."""

from msgspec import Struct

from clew.core.reservations.definition import ReservationDefinition
from clew.core.reservations.lifecycle import LIVE_STATES, ReservationState
from clew.core.reservations.plan import Booking
from clew.core.resources import ZERO, Resource


class Reservation(Struct, eq=False):
    id: str
    user: str
    queue: str
    definition: ReservationDefinition
    booking: Booking
    state: ReservationState
    accept_time: int
    due: int | None
    """When its reserved amount next changes. Once it has expired, when it leaves the plan."""
    room: Resource = ZERO
    """The resources that its applications are guaranteed now."""
    used: Resource = ZERO
    applications: dict[str, None] = {}
    finish_time: int = 0
    diagnostics: str = ""
    changed: int = 0
    """The log position at which it last changed."""

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES
