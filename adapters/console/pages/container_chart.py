"""An application's containers over time. A bar is as thick as its container was large."""

from itertools import pairwise
from typing import NamedTuple

from clew.adapters.api_contract.history import MAX_EVENTS_PAGE, EventReport, ListEvents
from clew.adapters.console.charts import Window
from clew.adapters.console.page_context import PageContext
from clew.adapters.serialization import from_plain
from clew.core.containers.exits import ExitStatus
from clew.core.containers.reports import ContainerReport
from clew.core.resources import ZERO, Resource

ROWS = 25
_SIZES = ("ContainerGranted", "ContainerResized")
_MARKS = {"ContainerResized": "resize", "PreemptionWarned": "warning"}
_THINNEST = 25


class Stretch(NamedTuple):
    x: float
    width: float
    thickness: float
    size: Resource


class Row(NamedTuple):
    container: ContainerReport
    outcome: str
    stretches: list[Stretch]
    marks: list[tuple[str, EventReport]]


class Timeline(NamedTuple):
    window: Window
    rows: list[Row]
    skip: int
    total: int
    step: int = ROWS


async def draw(ctx: PageContext, containers: list[ContainerReport], skip: int, total: int) -> Timeline:
    """The containers are those from `skip` on."""
    shown = containers[:ROWS]
    window = Window(
        min((each.start_time for each in shown), default=ctx.now),
        max((each.finish_time or ctx.now for each in shown), default=ctx.now),
    )
    events: dict[str, list[EventReport]] = {each.container_id: [] for each in shown}
    for each in shown:
        if each.version or each.preempt_at or each.exit_status == ExitStatus.PREEMPTED:
            wanted = ListEvents(subject=each.container_id, types=tuple({*_SIZES, *_MARKS}), limit=MAX_EVENTS_PAGE)
            events[each.container_id] = (await ctx.query(wanted)).events
    sizes = {each.container_id: _sizes(each, events[each.container_id]) for each in shown}
    largest = ZERO
    for history in sizes.values():
        for _, size in history:
            largest = largest.max(size)
    rows = []
    for each in shown:
        stretches = []
        for (since, size), (until, _) in pairwise([*sizes[each.container_id], (each.finish_time or ctx.now, ZERO)]):
            width = max(round(window.x(until) - window.x(since), 2), 0.3)
            stretches.append(Stretch(min(window.x(since), 100 - width), width, _thickness(size, largest), size))
        marks = [(_MARKS[event.type], event) for event in events[each.container_id] if event.type in _MARKS]
        rows.append(Row(each, _outcome(each), stretches, marks))
    return Timeline(window, rows, skip, total)


def _sizes(container: ContainerReport, events: list[EventReport]) -> list[tuple[int, Resource]]:
    changes = [(event.time, from_plain(event.resource, Resource)) for event in events if event.type in _SIZES]
    return changes or [(container.start_time, container.allocated_resource)]


def _thickness(size: Resource, largest: Resource) -> float:
    """The mean over the types, so that a change in any one of them shows."""
    parts = [size[name] / most for name, most in largest.as_dict().items() if most]
    return round(max(100 * sum(parts) / max(len(parts), 1), _THINNEST), 1)


def _outcome(container: ContainerReport) -> str:
    match container.exit_status:
        case None:
            return "running"
        case ExitStatus.SUCCESS:
            return "succeeded"
        case ExitStatus.PREEMPTED:
            return "preempted"
        case (
            ExitStatus.ABORTED
            | ExitStatus.KILLED_BY_APPMASTER
            | ExitStatus.KILLED_BY_RESOURCEMANAGER
            | ExitStatus.KILLED_AFTER_APP_COMPLETION
        ):
            return "stopped"
    return "failed"
