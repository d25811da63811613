"""The figures as a Markdown table, each beside its target and whether that was met."""

from collections.abc import Iterator
from typing import NamedTuple


class Results(NamedTuple):
    name: str
    durability: str
    figures: dict[str, float]
    gaps: list[str]
    """Why figures are missing."""


class Row(NamedTuple):
    key: str
    title: str
    more_is_better: bool = False
    of_yarn: float | None = None
    """The target, as a multiple of YARN's figure."""
    bounds: dict[str, float] = {}
    """Targets in the row's own unit, by side. They apply at a scale of 1."""


def rows(scale: float) -> list[Row]:
    thousand = round(1_000 * scale)
    large = f"{10 * thousand:,} simulated nodes holding {100 * thousand:,} containers"
    return [
        Row("launch", "Submit to process start, median (ms)", of_yarn=0.1),
        Row("submissions", "Durable submissions/s", True, 2, {"clew": 2_000, "kafka": 1_000}),
        Row("submission_cpu", "Server CPU for each (µs)"),
        Row("containers", f"Containers granted and released/s, {thousand:,} simulated nodes", True, 1, {"clew": 5_000}),
        Row("container_cpu", "Server CPU for each (µs)"),
        Row("restart", f"Restart with {10 * thousand:,} finished and {thousand:,} live applications (s)", of_yarn=0.2),
        Row("cold_start", "Cold start to a first finished job (s)", of_yarn=0.2),
        Row("idle_memory", "Idle memory of all processes (MB)", of_yarn=0.25),
        Row("large_memory", f"{large}: memory (MB)", bounds={"clew": 1_000}),
        Row("query_p99", f"{large}: query p99 (ms)", bounds={"clew": 100}),
        Row("list", "Listing applications, whole process (ms)", bounds={"clew": 300}),
    ]


def render(results: dict[str, Results], scale: float) -> str:
    table = [["Measure", *(side.name for side in results.values()), "Targets"], ["---"] * (len(results) + 2)]
    for row in rows(scale):
        figures = {name: side.figures[row.key] for name, side in results.items() if row.key in side.figures}
        cells = [_number(figures[name]) if name in figures else "not measured" for name in results]
        if figures:
            table.append([row.title, *cells, "; ".join(_verdicts(row, figures, results, scale))])
    notes = [f"- {side.name} makes durable: {side.durability}." for side in results.values()]
    notes += [f"- {side.name}: {gap}." for side in results.values() for gap in side.gaps]
    return "\n".join(["", *(f"| {' | '.join(line)} |" for line in table), "", *notes])


def _verdicts(row: Row, figures: dict[str, float], results: dict[str, Results], scale: float) -> Iterator[str]:
    def verdict(value: float, target: float) -> str:
        return "met" if (value >= target if row.more_is_better else value <= target) else "MISSED"

    for yarn in ("yarn", "tuned"):
        if row.of_yarn and {"clew", yarn} <= figures.keys():
            ratio = figures["clew"] / figures[yarn]
            yield f"{ratio:.2f} of {results[yarn].name} (target {row.of_yarn:g}): {verdict(ratio, row.of_yarn)}"
    for side, bound in row.bounds.items():
        if side in figures and scale == 1:
            yield f"{bound:,} for {results[side].name}: {verdict(figures[side], bound)}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
