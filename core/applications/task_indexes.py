"""The indexes of an application's tasks, and the text of an array, such as `0-99,200,300-400:10`.

A task's *index* is the number that its process and its user see. Its *ordinal* is its place in the array as written,
from 0, which is also the order in which tasks start. Without an array, the two are equal.
"""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise

from clew.core.errors import InvalidRequestError
from clew.core.values import limits

MAX_INDEX = 2**31 - 1
_PART = re.compile(r"([0-9]{1,20})(?:-([0-9]{1,20})(?::([0-9]{1,20}))?)?")


class TaskIndexes:
    """A sequence of distinct indexes. Its size in memory follows the number of its ranges."""

    __slots__ = ("_by_start", "_offsets", "ranges")

    def __init__(self, ranges: Iterable[range]) -> None:
        self.ranges = tuple(ranges)
        self._offsets = array("q", accumulate(map(len, self.ranges), initial=0))
        """The ordinal at which each range begins, and then the number of indexes."""
        self._by_start = array("q", sorted(range(len(self.ranges)), key=self._start))

    def __len__(self) -> int:
        return self._offsets[-1]

    def __contains__(self, index: int) -> bool:
        return self._part_with(index) is not None

    def __getitem__(self, ordinal: int) -> int:
        part = bisect_right(self._offsets, ordinal) - 1
        return self.ranges[part][ordinal - self._offsets[part]]

    def ordinal(self, index: int) -> int:
        if index in self.ranges[0]:
            return self.ranges[0].index(index)
        if (part := self._part_with(index)) is None:
            raise ValueError(f"There is no task {index}.")
        return self._offsets[part] + self.ranges[part].index(index)

    def _part_with(self, index: int) -> int | None:
        """It is the nearest range that starts at or below the index, unless ranges with steps are interleaved."""
        for at in reversed(range(bisect_right(self._by_start, index, key=self._start))):
            if index in self.ranges[part := self._by_start[at]]:
                return part
        return None

    def _start(self, part: int) -> int:
        return self.ranges[part].start


@lru_cache(maxsize=1024)
def first_indexes(count: int) -> TaskIndexes:
    return TaskIndexes([range(count)])


@lru_cache(maxsize=1024)
def parse_array(text: str) -> TaskIndexes:
    parts = text.split(",", limits.MAX_LIST)
    if len(parts) > limits.MAX_LIST:
        raise InvalidRequestError(
            f"An array may have at most {limits.MAX_LIST:,} parts. Use ranges, or look each value up by its index."
        )
    indexes = TaskIndexes(map(_parse_part, parts))
    limits.require_range(len(indexes), "The number of tasks in the array", 1, limits.MAX_TASKS)
    _require_distinct(indexes.ranges)
    return indexes


def _parse_part(text: str) -> range:
    match = _PART.fullmatch(text)
    if not match:
        raise InvalidRequestError(
            f"The array has the part {text[:80]!r}. Write indexes and ranges with commas, as in 0-99,200,300-400:10."
        )
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    limits.require_range(last, "An index of the array", 0, MAX_INDEX)
    limits.require_range(step, f"The step in {text}", 1, MAX_INDEX)
    if last < first:
        raise InvalidRequestError(f"The range {text} is empty. Put the lower index first.")
    return range(first, last + 1, step)


def _require_distinct(ranges: tuple[range, ...]) -> None:
    if all(one[-1] < following[0] for one, following in pairwise(ranges)):
        return
    seen: set[int] = set()
    for part in ranges:
        if repeated := seen.intersection(part):
            raise InvalidRequestError(f"The array has the index {min(repeated)} twice. Give each index once.")
        seen.update(part)
