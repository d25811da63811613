"""Capacities, which are parts of the parent, as Clew's weights and parts of the cluster."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from clew.adapters.queue_files import hadoop_values as read
from clew.core.errors import QueueFileError
from clew.core.queues.config import EVERY_TYPE, Bound
from clew.core.queues.validation import quoted
from clew.core.resources import MEMORY
from clew.core.values.units import parse_size

WHOLE = Bound(percents={EVERY_TYPE: 100.0})
_TOLERANCE = 0.05


class Unit(Enum):
    PERCENT = "percentages"
    WEIGHT = "weights"
    AMOUNT = "absolute amounts"


class Part(NamedTuple):
    value: float
    unit: Unit


Capacity = Mapping[str, Part]
"""By resource type, with `*` for every type."""
NO_CAPACITY: Capacity = {}


def parse_capacity(text: str) -> Capacity:
    """`12.5`, `2w`, `[memory=4Gi,vcores=2]` or `[memory=50%,vcores=2w]`."""
    cleaned = "".join(text.split())
    if not (cleaned.startswith("[") and cleaned.endswith("]")):
        return {EVERY_TYPE: _part(cleaned if cleaned.lower().endswith(("w", "%")) else f"{cleaned}%", "", text)}
    pairs = (item.partition("=") for item in cleaned[1:-1].split(","))
    return {(name := read.resource_type(key)): _part(value, name, text) for key, _, value in pairs}


def parse_maximum(text: str) -> Capacity:
    capacity = parse_capacity("100" if re.fullmatch(r"-1(\.0*)?", text.strip()) else text)
    if Unit.WEIGHT in units([capacity]):
        raise QueueFileError("a maximum cannot be a weight. Give a percentage or amounts.")
    return capacity


def units(capacities: Sequence[Capacity]) -> set[Unit]:
    return {part.unit for capacity in capacities for part in capacity.values()}


def require_consistent(siblings: Sequence[Capacity], parent: Bound, *, may_be_zero: bool, may_mix: bool) -> None:
    found = units(siblings)
    if len(found) > 1 and not may_mix:
        mixed = " and ".join(sorted(unit.value for unit in found))
        raise QueueFileError(f"these queues mix {mixed}. Use one kind, or set legacy-queue-mode.enabled to false.")
    if found <= {Unit.PERCENT} and not may_mix:
        total = _total(siblings, MEMORY, Unit.PERCENT)
        if abs(total - 100) > _TOLERANCE and not (total == 0 and may_be_zero):
            raise QueueFileError(f"the capacities of these queues add up to {total:g}. Make them add up to 100.")
    for name, amount in parent.amounts.items():
        if (total := _total(siblings, name, Unit.AMOUNT)) > amount:
            raise QueueFileError(f"these queues are given {total:,.0f} of {name}, and their parent has {amount:,}.")


def divide(parent: Bound, siblings: Sequence[Capacity]) -> list[tuple[float, Bound]]:
    """Each sibling's weight and guarantee. Weights share what percentages leave."""
    names = {name for capacity in siblings for name in capacity} | {MEMORY}
    per_weight = {
        name: max(100 - _total(siblings, name, Unit.PERCENT), 0) / (_total(siblings, name, Unit.WEIGHT) or 1)
        for name in names
    }
    only_weights = units(siblings) == {Unit.WEIGHT}
    all_memory = _total(siblings, MEMORY, Unit.AMOUNT) or 1
    shares = []
    for capacity in siblings:
        parts = {
            name: Part(part.value * per_weight[name], Unit.PERCENT) if part.unit is Unit.WEIGHT else part
            for name, part in capacity.items()
        }
        memory = _of(capacity if only_weights else parts, MEMORY)
        weight = 100 * memory.value / all_memory if memory.unit is Unit.AMOUNT else memory.value
        shares.append((round(weight, 6), part_of(parent, parts)))
    return shares


def part_of(whole: Bound, capacity: Capacity) -> Bound:
    """Percentages are taken of `whole`. A type that `capacity` leaves out stays open."""
    amounts: dict[str, int] = {}
    percents: dict[str, float] = {}
    for name in [*whole.amounts, *whole.percents, *capacity] if EVERY_TYPE in capacity else capacity:
        value, unit = _of(capacity, name)
        if unit is Unit.AMOUNT:
            amounts[name] = int(value)
        elif name in whole.amounts:
            amounts[name] = int(whole.amounts[name] * value / 100)
        elif (percent := whole.percents.get(name, whole.percents.get(EVERY_TYPE))) is not None:
            percents[name] = round(percent * value / 100, 8)
    return Bound(amounts, percents)


def times(bound: Bound, factor: float) -> Bound:
    return part_of(bound, {EVERY_TYPE: Part(100 * factor, Unit.PERCENT)})


def as_limit(bound: Bound) -> Bound:
    """Without the percentages that the size of the cluster already enforces."""
    if bound.percents.get(EVERY_TYPE, 100) < 100:
        return Bound(bound.amounts, {name: min(percent, 100) for name, percent in bound.percents.items()})
    return Bound(bound.amounts, {name: percent for name, percent in bound.percents.items() if percent < 100})


def only(bound: Bound, name: str) -> Bound:
    return part_of(bound, {name: Part(100, Unit.PERCENT)})


def without_zeros(bound: Bound) -> Bound:
    return Bound(
        {name: amount for name, amount in bound.amounts.items() if amount},
        {name: percent for name, percent in bound.percents.items() if percent},
    )


def _part(spelling: str, name: str, text: str) -> Part:
    match = re.fullmatch(rf"{read.DECIMAL}(%|w|[kmgtp]i?|)", spelling.lower(), re.ASCII)
    if match and match[2] == "%" and float(match[1]) <= 100:
        return Part(float(match[1]), Unit.PERCENT)
    if match and match[2] == "w" and float(match[1]) <= 10_000:
        return Part(float(match[1]), Unit.WEIGHT)
    if match and match[2] not in ("%", "w") and (name == MEMORY or not match[2]):
        return Part(parse_size(spelling) if name == MEMORY else float(match[1]), Unit.AMOUNT)
    raise QueueFileError(
        f"{quoted(text.strip())} is not a capacity. Write a percentage from 0 to 100 such as 12.5, "
        "a weight up to 10000w, or amounts such as [memory=10240,vcores=12]."
    )


def _of(capacity: Capacity, name: str) -> Part:
    return capacity.get(name, capacity.get(EVERY_TYPE, Part(0, Unit.PERCENT)))


def _total(siblings: Sequence[Capacity], name: str, unit: Unit) -> float:
    return sum(part.value for capacity in siblings if (part := _of(capacity, name)).unit is unit)
