"""Converts Hadoop's capacities, which are relative to the parent queue, into Clew's weights and cluster-wide bounds."""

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


class CapacityUnit(Enum):
    PERCENT = "percentages"
    WEIGHT = "weights"
    AMOUNT = "absolute amounts"


class CapacityValue(NamedTuple):
    value: float
    unit: CapacityUnit


Capacity = Mapping[str, CapacityValue]
"""A value for each resource type. The key `*` applies to every type."""
NO_CAPACITY: Capacity = {}


def parse_capacity(text: str) -> Capacity:
    """`12.5`, `2w`, `[memory=4Gi,vcores=2]` or `[memory=50%,vcores=2w]`."""
    cleaned = "".join(text.split())
    if not (cleaned.startswith("[") and cleaned.endswith("]")):
        return {EVERY_TYPE: _parse_value(cleaned if cleaned.lower().endswith(("w", "%")) else f"{cleaned}%", "", text)}
    pairs = (item.partition("=") for item in cleaned[1:-1].split(","))
    return {(name := read.resource_type(key)): _parse_value(value, name, text) for key, _, value in pairs}


def parse_maximum(text: str) -> Capacity:
    capacity = parse_capacity("100" if re.fullmatch(r"-1(\.0*)?", text.strip()) else text)
    if CapacityUnit.WEIGHT in units([capacity]):
        raise QueueFileError("a maximum cannot be a weight. Give a percentage or amounts.")
    return capacity


def units(capacities: Sequence[Capacity]) -> set[CapacityUnit]:
    return {part.unit for capacity in capacities for part in capacity.values()}


def require_consistent(siblings: Sequence[Capacity], parent: Bound, *, may_be_zero: bool, may_mix: bool) -> None:
    """Make Hadoop's checks on the capacities of one parent's children."""
    found = units(siblings)
    if len(found) > 1 and not may_mix:
        mixed = " and ".join(sorted(unit.value for unit in found))
        raise QueueFileError(f"these queues mix {mixed}. Use one kind, or set legacy-queue-mode.enabled to false.")
    if found <= {CapacityUnit.PERCENT} and not may_mix:
        total = _total(siblings, MEMORY, CapacityUnit.PERCENT)
        if abs(total - 100) > _TOLERANCE and not (total == 0 and may_be_zero):
            raise QueueFileError(f"the capacities of these queues add up to {total:g}. Make them add up to 100.")
    for name, amount in parent.amounts.items():
        if (total := _total(siblings, name, CapacityUnit.AMOUNT)) > amount:
            raise QueueFileError(f"these queues are given {total:,.0f} of {name}, and their parent has {amount:,}.")


def divide(parent: Bound, siblings: Sequence[Capacity]) -> list[tuple[float, Bound]]:
    """Return each sibling's weight and guarantee. Siblings with weights share what those with percentages leave."""
    names = {name for capacity in siblings for name in capacity} | {MEMORY}
    per_weight = {
        name: max(100 - _total(siblings, name, CapacityUnit.PERCENT), 0)
        / (_total(siblings, name, CapacityUnit.WEIGHT) or 1)
        for name in names
    }
    only_weights = units(siblings) == {CapacityUnit.WEIGHT}
    all_memory = _total(siblings, MEMORY, CapacityUnit.AMOUNT) or 1
    shares = []
    for capacity in siblings:
        parts = {
            name: CapacityValue(part.value * per_weight[name], CapacityUnit.PERCENT)
            if part.unit is CapacityUnit.WEIGHT
            else part
            for name, part in capacity.items()
        }
        memory = _value_for(capacity if only_weights else parts, MEMORY)
        weight = 100 * memory.value / all_memory if memory.unit is CapacityUnit.AMOUNT else memory.value
        shares.append((round(weight, 6), part_of(parent, parts)))
    return shares


def part_of(whole: Bound, capacity: Capacity) -> Bound:
    """Apply `capacity` to `whole`, of which its percentages are taken. A type that it leaves out is unbounded."""
    amounts: dict[str, int] = {}
    percents: dict[str, float] = {}
    for name in [*whole.amounts, *whole.percents, *capacity] if EVERY_TYPE in capacity else capacity:
        value, unit = _value_for(capacity, name)
        if unit is CapacityUnit.AMOUNT:
            amounts[name] = int(value)
        elif name in whole.amounts:
            amounts[name] = int(whole.amounts[name] * value / 100)
        elif (percent := whole.percents.get(name, whole.percents.get(EVERY_TYPE))) is not None:
            percents[name] = round(percent * value / 100, 8)
    return Bound(amounts, percents)


def times(bound: Bound, factor: float) -> Bound:
    return part_of(bound, {EVERY_TYPE: CapacityValue(100 * factor, CapacityUnit.PERCENT)})


def as_limit(bound: Bound) -> Bound:
    """Drop limits of 100% or more, which the size of the cluster already enforces."""
    if bound.percents.get(EVERY_TYPE, 100) < 100:
        return Bound(bound.amounts, {name: min(percent, 100) for name, percent in bound.percents.items()})
    return Bound(bound.amounts, {name: percent for name, percent in bound.percents.items() if percent < 100})


def only(bound: Bound, name: str) -> Bound:
    return part_of(bound, {name: CapacityValue(100, CapacityUnit.PERCENT)})


def without_zeros(bound: Bound) -> Bound:
    return Bound(
        {name: amount for name, amount in bound.amounts.items() if amount},
        {name: percent for name, percent in bound.percents.items() if percent},
    )


def _parse_value(spelling: str, name: str, text: str) -> CapacityValue:
    match = re.fullmatch(rf"{read.DECIMAL}(%|w|[kmgtp]i?|)", spelling.lower(), re.ASCII)
    if match and match[2] == "%" and float(match[1]) <= 100:
        return CapacityValue(float(match[1]), CapacityUnit.PERCENT)
    if match and match[2] == "w" and float(match[1]) <= 10_000:
        return CapacityValue(float(match[1]), CapacityUnit.WEIGHT)
    if match and match[2] not in ("%", "w") and (name == MEMORY or not match[2]):
        return CapacityValue(parse_size(spelling) if name == MEMORY else float(match[1]), CapacityUnit.AMOUNT)
    raise QueueFileError(
        f"{quoted(text.strip())} is not a capacity. Write a percentage from 0 to 100 such as 12.5, "
        "a weight up to 10000w, or amounts such as [memory=10240,vcores=12]."
    )


def _value_for(capacity: Capacity, name: str) -> CapacityValue:
    return capacity.get(name, capacity.get(EVERY_TYPE, CapacityValue(0, CapacityUnit.PERCENT)))


def _total(siblings: Sequence[Capacity], name: str, unit: CapacityUnit) -> float:
    return sum(part.value for capacity in siblings if (part := _value_for(capacity, name)).unit is unit)
