"""A schedule's lifecycle. A schedule that is removed leaves the state, as a node does."""

from enum import StrEnum

from clew.core.values.lifecycle import Lifecycle


class ScheduleState(StrEnum):
    ACTIVE = "ACTIVE"
    PAUSED = "PAUSED"


SCHEDULE = Lifecycle(
    "schedule",
    ScheduleState,
    initial=ScheduleState.ACTIVE,
    transitions=[
        ("pause", ScheduleState.ACTIVE, ScheduleState.PAUSED),
        ("resume", ScheduleState.PAUSED, ScheduleState.ACTIVE),
    ],
)
