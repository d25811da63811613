"""A reservation's lifecycle."""

from enum import StrEnum

from clew.core.values.lifecycle import Lifecycle


class ReservationState(StrEnum):
    ACCEPTED = "ACCEPTED"
    ACTIVE = "ACTIVE"
    EXPIRED = "EXPIRED"
    DELETED = "DELETED"
    DROPPED = "DROPPED"


_R = ReservationState
LIVE_STATES = [_R.ACCEPTED, _R.ACTIVE]

RESERVATION = Lifecycle(
    "reservation",
    ReservationState,
    initial=_R.ACCEPTED,
    transitions=[
        ("activate", LIVE_STATES, _R.ACTIVE),
        ("pause", _R.ACTIVE, _R.ACCEPTED),
        ("expire", LIVE_STATES, _R.EXPIRED),
        ("delete", LIVE_STATES, _R.DELETED),
        ("drop", LIVE_STATES, _R.DROPPED),
    ],
)
