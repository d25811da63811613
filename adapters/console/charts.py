"""The geometry of charts. Places are in percent of the plot, so that the browser can give it any size."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from clew.core.resources import MEMORY
from clew.core.values.units import format_size

COLOURS = 8
_MOST_LINES = 5


class Window(NamedTuple):
    start: int
    end: int

    def x(self, time: int) -> float:
        return round(min(max(100 * (time - self.start) / max(self.end - self.start, 1), 0), 100), 2)


class Band(NamedTuple):
    name: str | None
    """None for all those that are too small for a colour of their own."""
    colour: str
    path: str


class Stack(NamedTuple):
    bands: list[Band]
    lines: list[tuple[float, str]]
    """Round amounts: where each is, and its label."""
    ceiling: str
    """The path of the limit."""


def stack(series: Mapping[str, Sequence[float]], ceiling: Sequence[float], resource: str) -> Stack:
    """Amounts in equal stretches of time, piled up in name order."""
    largest = sorted(series, key=lambda name: -sum(series[name]))
    named = largest if len(largest) <= COLOURS else largest[: COLOURS - 1]
    layers: list[tuple[str | None, Sequence[float]]] = [(name, series[name]) for name in sorted(named)]
    if rest := largest[len(named) :]:
        layers.append((None, totals([series[name] for name in rest])))
    top = 1.06 * max([1, *ceiling, *totals([amounts for _, amounts in layers])])
    bands: list[Band] = []
    below: Sequence[float] = ()
    for index, (name, amounts) in enumerate(layers):
        below = totals([below, amounts]) if below else amounts
        # Each band reaches down to the axis and is painted behind the one before, so that no seams show.
        bands.append(Band(name, "rest" if name is None else f"c{index}", area(below, top)))
    step = _round_step(top / _MOST_LINES, resource)
    lines = [(_y(amount, top), _amount(amount, resource)) for amount in range(0, int(top) + 1, step)]
    return Stack(bands, lines, f"M0 {_y(ceiling[0], top):g}{_steps(ceiling, top)}" if any(ceiling) else "")


def totals(series: Sequence[Sequence[float]]) -> list[float]:
    return [sum(column) for column in zip(*series, strict=True)]


def area(amounts: Sequence[float], top: float) -> str:
    return f"M0 100{_steps(amounts, top)}V100Z"


def _steps(amounts: Sequence[float], top: float) -> str:
    heights = [_y(amount, top) for amount in amounts]
    turns = (i for i, height in enumerate(heights) if not i or height != heights[i - 1])
    return "".join(f"H{100 * i / len(heights):.4g}V{heights[i]:g}" for i in turns) + "H100"


def _y(amount: float, top: float) -> float:
    return round(100 - 100 * amount / top, 1)


def _round_step(least: float, resource: str) -> int:
    if least <= 1:
        return 1
    if resource == MEMORY:
        return int(2 ** math.ceil(math.log2(least)))
    power = int(10 ** math.floor(math.log10(least)))
    return next(power * times for times in (1, 2, 5, 10) if power * times >= least)


def _amount(amount: int, resource: str) -> str:
    return format_size(amount) if resource == MEMORY and amount else f"{amount:,}"
