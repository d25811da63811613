"""The figures of a comparison as a Markdown table, each beside its targets and whether they were met."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple


class Results(NamedTuple):
    name: str
    durability: str
    figures: dict[str, float]
    gaps: list[str]
    """Why figures are missing."""


class Ratio(NamedTuple):
    """A target for one side, as a multiple of another's figure."""

    peer: str
    times: float
    side: str = "clew"
    peer_key: str | None = None
    """The row of the peer's figure, if it is another one."""


class Row(NamedTuple):
    key: str
    title: str
    more_is_better: bool = False
    ratios: Sequence[Ratio] = ()
    bounds: Mapping[str, float] = {}
    """Targets in the row's own unit, by side."""


def render(rows: Sequence[Row], results: Mapping[str, Results]) -> str:
    table = [["Measure", *(side.name for side in results.values()), "Targets"], ["---"] * (len(results) + 2)]
    for row in rows:
        cells = [_number(side.figures[row.key]) if row.key in side.figures else "" for side in results.values()]
        if any(cells):
            table.append([row.title, *cells, "; ".join(_verdicts(row, results))])
    notes = [f"- {side.name} makes durable: {side.durability}." for side in results.values() if side.durability]
    notes += [f"- {side.name}: {gap}." for side in results.values() for gap in side.gaps]
    return "\n".join(["", *(f"| {' | '.join(line)} |" for line in table), "", *notes])


def _verdicts(row: Row, results: Mapping[str, Results]) -> Iterator[str]:
    def figure(side: str, key: str | None = None) -> float | None:
        return results[side].figures.get(key or row.key) if side in results else None

    def verdict(value: float, target: float) -> str:
        return "met" if (value >= target if row.more_is_better else value <= target) else "MISSED"

    for peer, times, side, peer_key in row.ratios:
        if (ours := figure(side)) and (theirs := figure(peer, peer_key)):
            ratio = f"{results[side].name} is {ours / theirs:.3f} of {results[peer].name}"
            yield f"{ratio} (target {times:.2g}): {verdict(ours / theirs, times)}"
    for side, bound in row.bounds.items():
        if ours := figure(side):
            yield f"{bound:,} for {results[side].name}: {verdict(ours, bound)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
