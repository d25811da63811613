"""The resource vector: memory, vcores and named counts such as GPUs."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import cast

from clew.core.errors import InvalidRequestError
from clew.core.values.units import FOREVER, format_size, plural

MEMORY = "memory_mb"
VCORES = "vcores"
GPUS = "gpus"
MAX_AMOUNT = 2**40
MAX_TYPES = 16
_TYPE_NAME = re.compile(r"[A-Za-z][\w./-]{0,63}", re.ASCII)

_new = object.__new__
_Named = tuple[tuple[str, int], ...]


class Resource:
    """An amount of each resource type: `Resource(memory_mb=512, vcores=1, gpus=2)`. Immutable, and equal by value.

    Memory defaults to 1024 MiB, vcores to 1, and every other type to 0.
    """

    __slots__ = ("_memory_mb", "_named", "_vcores")
    _memory_mb: int
    _vcores: int
    _named: _Named

    def __init__(self, memory_mb: int = 1024, vcores: int = 1, **named: int) -> None:
        self._memory_mb = memory_mb
        self._vcores = vcores
        self._named = tuple(sorted(item for item in named.items() if item[1]))

    @staticmethod
    def of(amounts: Mapping[str, int]) -> Resource:
        """Build one from its JSON form, in which every type that is left out is 0."""
        return _shared(tuple(amounts.items()))

    @staticmethod
    def total(resources: Iterable[Resource]) -> Resource:
        return sum(resources, ZERO)

    # Read very often, and `attrgetter` runs no Python.
    memory_mb = cast(int, property(operator.attrgetter("_memory_mb")))
    vcores = cast(int, property(operator.attrgetter("_vcores")))

    @property
    def gpus(self) -> int:
        return self[GPUS]

    @property
    def named(self) -> _Named:
        """The nonzero amounts other than memory and vcores, sorted by name."""
        return self._named

    def as_dict(self) -> dict[str, int]:
        amounts = {MEMORY: self._memory_mb, VCORES: self._vcores}
        if self._named:
            amounts.update(self._named)
        return amounts

    def __getitem__(self, name: str) -> int:
        if name == MEMORY:
            return self._memory_mb
        if name == VCORES:
            return self._vcores
        for other, count in self._named:
            if other == name:
                return count
        return 0

    def __add__(self, other: Resource) -> Resource:
        # Each grant makes ten additions, so `_make` is inlined here and in `__sub__`.
        total = _new(Resource)
        total._memory_mb = self._memory_mb + other._memory_mb
        total._vcores = self._vcores + other._vcores
        total._named = _combine(self._named, other._named, operator.add) if other._named else self._named
        return total

    def __sub__(self, other: Resource) -> Resource:
        rest = _new(Resource)
        rest._memory_mb = self._memory_mb - other._memory_mb
        rest._vcores = self._vcores - other._vcores
        rest._named = _combine(self._named, other._named, operator.sub) if other._named else self._named
        return rest

    def __mul__(self, times: int) -> Resource:
        if times == 1:
            return self
        named = tuple([(name, count * times) for name, count in self._named]) if self._named and times else ()
        return _make(self._memory_mb * times, self._vcores * times, named)

    def max(self, other: Resource) -> Resource:
        """The larger amount of each type."""
        named = _combine(self._named, other._named, max)
        return _make(max(self._memory_mb, other._memory_mb), max(self._vcores, other._vcores), named)

    def min(self, other: Resource) -> Resource:
        """The smaller amount of each type."""
        named = _combine(self._named, other._named, min)
        return _make(min(self._memory_mb, other._memory_mb), min(self._vcores, other._vcores), named)

    def shortfall(self, room: Resource) -> Resource:
        """The amount of each type by which this exceeds `room`, or 0 where it fits."""
        memory_mb, vcores = self._memory_mb - room._memory_mb, self._vcores - room._vcores
        named = _combine(self._named, room._named, _excess) if self._named or room._named else ()
        return _make(memory_mb if memory_mb > 0 else 0, vcores if vcores > 0 else 0, named)

    def fits_in(self, room: Resource) -> bool:
        if self._memory_mb > room._memory_mb or self._vcores > room._vcores:
            return False
        return not self._named or all(count <= room[name] for name, count in self._named)

    def would_exceed(self, used: Resource, most: Mapping[str, int]) -> bool:
        """Whether adding this to `used` would exceed a limit in `most`. Types of which this has 0 are not checked."""
        if self._memory_mb and self._memory_mb + used._memory_mb > most.get(MEMORY, FOREVER):
            return True
        if self._vcores and self._vcores + used._vcores > most.get(VCORES, FOREVER):
            return True
        return bool(self._named) and any(count + used[name] > most.get(name, FOREVER) for name, count in self._named)

    def count_that_fit(self, room: Resource) -> int:
        """How many containers of this size fit in `room`."""
        times = room._memory_mb // self._memory_mb if self._memory_mb else FOREVER
        if self._vcores and (by_vcores := room._vcores // self._vcores) < times:
            times = by_vcores
        for name, count in self._named:
            times = min(times, room[name] // count)
        return times if times > 0 else 0

    def share_of(self, whole: Resource) -> float:
        """The dominant share: the largest fraction of `whole` that this takes, among the types that `whole` has."""
        share = self._memory_mb / whole._memory_mb if whole._memory_mb else 0.0
        if whole._vcores and (part := self._vcores / whole._vcores) > share:
            share = part
        for name, count in self._named:
            if total := whole[name]:
                share = max(share, count / total)
        return share

    def parts_of(self, whole: Resource) -> list[tuple[float, int, str]]:
        """The share, amount and name of memory, vcores and each other type in `whole`, largest share first."""
        parts = [
            (self._memory_mb / (whole._memory_mb or 1), self._memory_mb, MEMORY),
            (self._vcores / (whole._vcores or 1), self._vcores, VCORES),
        ]
        for name, total in whole._named:
            amount = self[name] if self._named else 0
            parts.append((amount / total, amount, name))
        parts.sort(reverse=True)
        return parts

    # The public names that 0.1.0 gave these methods.
    upper, lower, beyond, passes, times_in = max, min, shortfall, would_exceed, count_that_fit

    def __bool__(self) -> bool:
        return bool(self._memory_mb or self._vcores or self._named)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Resource):
            return NotImplemented
        return self._memory_mb == other._memory_mb and self._vcores == other._vcores and self._named == other._named

    def __hash__(self) -> int:
        return hash((self._memory_mb, self._vcores, self._named))

    def __repr__(self) -> str:
        return f"Resource({', '.join(f'{name}={count}' for name, count in self.as_dict().items())})"

    def __str__(self) -> str:
        return ", ".join(format_amount(name, count) for name, count in self.as_dict().items() if count) or "nothing"


def format_amount(name: str, count: int) -> str:
    """Format an amount of one type, such as `2 GiB` or `1 vcore`."""
    if name == MEMORY:
        return format_size(count)
    return plural(count, {VCORES: "vcore", GPUS: "GPU"}[name]) if name in (VCORES, GPUS) else f"{count:,} {name}"


def require_valid(resource: Resource, what: str) -> None:
    """Refuse amounts that no machine could have. Call it on every resource that comes from outside."""
    amounts = resource.as_dict()
    if len(amounts) > MAX_TYPES:
        raise InvalidRequestError(f"{what} names {len(amounts)} resource types, and the limit is {MAX_TYPES}.")
    for name, count in amounts.items():
        if not _TYPE_NAME.fullmatch(name):
            raise InvalidRequestError(f"{what} names {name!r}, which is not a resource type such as gpus.")
        if type(count) is not int or not 0 <= count <= MAX_AMOUNT:
            raise InvalidRequestError(f"{what} has {name} = {count!r}. Give a whole number from 0 to {MAX_AMOUNT:,}.")


def _make(memory_mb: int, vcores: int, named: _Named) -> Resource:
    # Arithmetic is the scheduler's inner loop, so it skips the constructor's keyword handling.
    resource = _new(Resource)
    resource._memory_mb = memory_mb
    resource._vcores = vcores
    resource._named = named
    return resource


def _excess(count: int, room: int) -> int:
    return max(count - room, 0)


@lru_cache(maxsize=4096)
def _combine(left: _Named, right: _Named, combine: Callable[[int, int], int]) -> _Named:
    """Cached, because named counts are small and the same operations recur."""
    a, b = dict(left), dict(right)
    counts = ((name, combine(a.get(name, 0), b.get(name, 0))) for name in sorted(a.keys() | b.keys()))
    return tuple(item for item in counts if item[1])


@lru_cache(maxsize=4096)
def _shared(items: tuple[tuple[str, int], ...]) -> Resource:
    """Cached, so that containers of the same size share one object. A cluster has few distinct sizes."""
    amounts = dict(items)
    memory_mb, vcores = amounts.pop(MEMORY, 0), amounts.pop(VCORES, 0)
    return _make(memory_mb, vcores, tuple(sorted(item for item in amounts.items() if item[1])))


ZERO = Resource(0, 0)
DEFAULT_CONTAINER = Resource()
"""The size of a container for which none is given."""
