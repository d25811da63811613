"""A reservation's definition, which the user writes, and the segments that the planner allocates for it."""

from enum import StrEnum

from msgspec import Struct

from clew.core.resources import Resource


class Interpreter(StrEnum):
    """Which stages must be placed: any one, all, all in order, or all in order with no gap between them."""

    R_ANY = "R_ANY"
    R_ALL = "R_ALL"
    R_ORDER = "R_ORDER"
    R_ORDER_NO_GAP = "R_ORDER_NO_GAP"


class ReservationStage(Struct, frozen=True, kw_only=True):
    """`num_containers` of one size, each for `duration_ms`, in gangs of `concurrency` that run together."""

    capability: Resource
    num_containers: int
    duration_ms: int
    concurrency: int = 1


class ReservationDefinition(Struct, frozen=True, kw_only=True):
    """The resources wanted at some time between `arrival` and `deadline`, both in epoch milliseconds."""

    arrival: int
    deadline: int
    stages: tuple[ReservationStage, ...]
    interpreter: Interpreter = Interpreter.R_ALL
    name: str = ""
    period_ms: int = 0
    """If above 0, the allocation repeats with this period until the reservation is deleted."""


class Segment(Struct, frozen=True):
    """Resources reserved from `start_time` up to, but not including, `end_time`."""

    start_time: int
    end_time: int
    resource: Resource
