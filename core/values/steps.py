"""Work that can be paused, for queries whose cost grows with the size of the cluster or of one application.

Such work is a generator that yields wherever it may be paused, and returns its result. A server makes decisions during
the pauses, so the state can change at every `yield`: copy a collection before iterating over it, and expect that its
members may have ended. A reader that has the state to itself uses `run_to_completion`.
"""

from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

Steps = Generator[None, None, R]

_BATCH = 1_000


def run_to_completion(steps: Steps[R]) -> R:
    try:
        while True:
            next(steps)
    except StopIteration as finished:
        result: R = finished.value
        return result


def map_in_steps(convert: Callable[[T], R], items: Iterable[T]) -> Steps[list[R]]:
    """Convert one item in each step."""
    results = []
    for item in list(items):
        results.append(convert(item))
        yield
    return results


def scan_in_steps(visit: Callable[[list[T]], Iterable[R]], items: Iterable[T]) -> Steps[list[R]]:
    """Visit a batch of items in each step, and join the results. Use it when one item is too little work for a step."""
    everything = list(items)
    results: list[R] = []
    for start in range(0, len(everything), _BATCH):
        results += visit(everything[start : start + _BATCH])
        yield
    return results
