"""Asks, through which tasks, masters and growing containers all wait for room, and the holds that protect them."""

from enum import StrEnum

from msgspec import Struct

from clew.core.resources import DEFAULT_CONTAINER, Resource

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
