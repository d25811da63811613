"""The description of an ask.

An ask is an application's request for containers of one kind, like YARN's ResourceRequest. Tasks, masters, workers and
containers that want to grow all wait for the scheduler through asks. `ask_state.py` tracks their progress.
"""

from enum import StrEnum

from msgspec import Struct

from clew.core.resources import DEFAULT_CONTAINER, Resource

TASKS_KEY = "tasks"
MASTER_KEY = "master"


class Purpose(StrEnum):
    """What an ask's resources are for."""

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
    """Why resources are held for an ask. The kinds are listed from the highest precedence to the lowest."""

    RESERVATION = "RESERVATION"
    PREEMPTION = "PREEMPTION"
    TURN = "TURN"
