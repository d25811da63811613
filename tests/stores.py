"""Stores that a test can take down and bring back."""

from collections.abc import Callable
from typing import NamedTuple


class BreakableStore(NamedTuple):
    url: str
    stop: Callable[[], object]
    start: Callable[[], object]
