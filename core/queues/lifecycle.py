"""A queue's lifecycle, under YARN's names."""

from enum import StrEnum

from clew.core.values.lifecycle import Lifecycle


class QueueState(StrEnum):
    RUNNING = "RUNNING"
    DRAINING = "DRAINING"
    STOPPED = "STOPPED"


QUEUE = Lifecycle(
    "queue",
    QueueState,
    initial=QueueState.RUNNING,
    transitions=[
        ("stop", QueueState.RUNNING, QueueState.DRAINING),
        ("empty", QueueState.DRAINING, QueueState.STOPPED),
        ("start", [QueueState.DRAINING, QueueState.STOPPED], QueueState.RUNNING),
    ],
)
