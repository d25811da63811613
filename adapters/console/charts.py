"""The geometry of charts, and the values that their tooltips show.

Coordinates are percentages of the plot, so the browser can draw a chart at any size. A chart is a row of columns, one
for each interval of time. `edges` gives the x of each column's left side, and then of the last one's right side.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from clew.core.resources import MEMORY
from clew.core.values.units import format_size

COLOURS = 8
MIN_BAR_WIDTH = 0.5
"""More than a pixel, even on a phone."""
_MAX_GRID_LINES = 5


class Window(NamedTuple):
    """The stretch of time that a chart covers."""

    start: int
    end: int

    def x(self, time: int) -> float:
        return round(min(max(100 * (time - self.start) / max(self.end - self.start, 1), 0), 100), 2)


class Band(NamedTuple):
    """One layer of a stacked chart."""

    name: str | None
    """None for a layer that adds up several series."""
    colour: str
    """A CSS class."""
    path: str


class Stack(NamedTuple):
    bands: list[Band]
    lines: list[tuple[float, str]]
    """The y and the label of each grid line."""
    capacity_path: str
    """The SVG path of the dashed line. It is empty if there is no capacity."""

    def colour_of(self, name: str) -> str:
        return next((band.colour for band in self.bands if band.name == name), "rest")


class Reading(NamedTuple):
    """One line of a tooltip."""

    label: str
    colour: str
    amount: str


class Tooltip(NamedTuple):
    left: float
    right: float
    title: str
    readings: list[Reading]
    empty: bool = False
    """Whether the column has no bar. A pointer near a bar picks the bar instead."""


def stack(
    series: Mapping[str, Sequence[float]],
    capacity: Sequence[float],
    resource: str,
    *,
    edges: Sequence[float] = (),
    unlisted: Sequence[float] = (),
) -> Stack:
    """Stack the series in name order. The smallest share one band if there are more than `COLOURS`.

    `unlisted` is an amount whose owners the viewer may not know, and goes on top. Columns are of equal width unless
    `edges` is given.
    """
    largest = sorted(series, key=lambda name: -sum(series[name]))
    named = largest if len(largest) <= COLOURS else largest[: COLOURS - 1]
    layers: list[tuple[str | None, str, Sequence[float]]] = [
        (name, f"c{index}", series[name]) for index, name in enumerate(sorted(named))
    ]
    if rest := largest[len(named) :]:
        layers.append((None, "rest", totals([series[name] for name in rest])))
    if any(unlisted):
        layers.append((None, "unlisted", unlisted))
    top = 1.06 * max([1, *capacity, *totals([amounts for _, _, amounts in layers])])
    bands: list[Band] = []
    below: Sequence[float] = ()
    for name, colour, amounts in layers:
        below = totals([below, amounts]) if below else amounts
        # Each band reaches down to the axis and is painted behind the one before, so that no seams show.
        bands.append(Band(name, colour, area(below, top, edges)))
    step = _grid_step(top / _MAX_GRID_LINES, resource)
    lines = [(_y(amount, top), format_value(amount, resource)) for amount in range(0, int(top) + 1, step)]
    return Stack(bands, lines, f"M0 {_y(capacity[0], top):g}{_outline(capacity, top)}" if any(capacity) else "")


def totals(series: Sequence[Sequence[float]]) -> list[float]:
    return [sum(column) for column in zip(*series, strict=True)]


def area(amounts: Sequence[float], top: float, edges: Sequence[float] = ()) -> str:
    """The SVG path of the area under the amounts. `top` is the amount at the plot's upper edge."""
    return f"M0 100{_outline(amounts, top, edges)}V100Z"


def widen_bars(edges: Sequence[float], heights: Sequence[float]) -> list[float]:
    """Widen each column that is too narrow to see, at the expense of a lower neighbour and never of a higher one."""
    wide = list(edges)
    for index, height in enumerate(heights):
        if index + 1 < len(heights) and heights[index + 1] < height:
            wide[index + 1] = max(wide[index + 1], min(wide[index] + MIN_BAR_WIDTH, wide[index + 2]))
        if index and heights[index - 1] < height:
            wide[index] = min(wide[index], max(wide[index + 1] - MIN_BAR_WIDTH, wide[index - 1]))
    return [round(edge, 2) for edge in wide]


def tooltips(columns: Iterable[Tooltip]) -> str:
    """The JSON that static/tooltips.js reads. Each label is sent once, and the columns refer to it by index."""
    series: dict[tuple[str, str], int] = {}
    encoded = [
        {
            "left": column.left,
            "right": column.right,
            "title": column.title,
            "empty": column.empty,
            "values": [(series.setdefault(each[:2], len(series)), each.amount) for each in column.readings],
        }
        for column in columns
    ]
    # Names stay unescaped, so that the page's filter of control characters sees them.
    return json.dumps({"series": list(series), "columns": encoded}, ensure_ascii=False, separators=(",", ":"))


def format_value(amount: float, resource: str) -> str:
    """An amount on an axis or in a tooltip. Only a mean can have a fraction."""
    if resource == MEMORY and amount:
        return format_size(math.ceil(round(amount, 3)))
    return "<0.1" if 0 < amount < 0.05 else f"{amount:,.1f}".removesuffix(".0")


def _outline(amounts: Sequence[float], top: float, edges: Sequence[float] = ()) -> str:
    heights = [_y(amount, top) for amount in amounts]
    edges = edges or [*(100 * index / len(heights) for index in range(len(heights))), 100]
    turns = (index for index, height in enumerate(heights) if not index or height != heights[index - 1])
    return "".join(f"H{edges[index]:.4g}V{heights[index]:g}" for index in turns) + f"H{edges[-1]:.4g}"


def _y(amount: float, top: float) -> float:
    return round(100 - 100 * amount / top, 1)


def _grid_step(least: float, resource: str) -> int:
    """The smallest round amount that is at least `least`."""
    if least <= 1:
        return 1
    if resource == MEMORY:
        return int(2 ** math.ceil(math.log2(least)))
    power = int(10 ** math.floor(math.log10(least)))
    return next(power * times for times in (1, 2, 5, 10) if power * times >= least)
