"""A container's lifecycle, and the three states in which YARN shows it."""

from enum import StrEnum

from clew.core.values.lifecycle import Lifecycle


class ContainerPhase(StrEnum):
    GRANTED = "GRANTED"
    LAUNCHING = "LAUNCHING"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    COMPLETE = "COMPLETE"


GRANTED, LAUNCHING, RUNNING, STOPPING, COMPLETE = ContainerPhase

CONTAINER = Lifecycle(
    "container",
    ContainerPhase,
    initial=GRANTED,
    transitions=[
        ("launch", GRANTED, LAUNCHING),
        ("start", LAUNCHING, RUNNING),
        ("stop", [LAUNCHING, RUNNING], STOPPING),
        ("finish", [GRANTED, LAUNCHING, RUNNING, STOPPING], COMPLETE),
    ],
)


class ContainerState(StrEnum):
    NEW = "NEW"
    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"
