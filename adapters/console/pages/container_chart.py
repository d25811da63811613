"""A Gantt chart of an application's containers. A bar's thickness shows the container's size at that time."""

from itertools import pairwise
from typing import NamedTuple

from clew.adapters.api_contract.history import MAX_EVENTS_PAGE, EventReport, ListEvents
from clew.adapters.console.charts import Window
from clew.adapters.console.page_context import PageContext
from clew.adapters.serialization import from_plain
from clew.core.containers.exits import ExitStatus
from clew.core.containers.reports import ContainerReport, ListContainers
from clew.core.resources import ZERO, Resource

ROWS = 25
_SIZE_EVENTS = ("ContainerGranted", "ContainerResized")
_MARKS = {"ContainerResized": "resize", "PreemptionWarned": "warning", "ContainerWarned": "warning"}
_MIN_THICKNESS = 25


class Bar(NamedTuple):
    x: float
    width: float
    thickness: float
    size: Resource


class ChartRow(NamedTuple):
    container: ContainerReport
    outcome: str
    bars: list[Bar]
    marks: list[tuple[str, EventReport]]


class ContainerChart(NamedTuple):
    window: Window
    rows: list[ChartRow]
    skip: int
    total: int
    step: int = ROWS


async def build(ctx: PageContext, application_id: str, skip: int, total: int) -> ContainerChart:
    """One page of the application's `total` containers."""
    shown = await ctx.query(ListContainers(application_id, skip, ROWS))
    window = Window(
        min((each.start_time for each in shown), default=ctx.now),
        max((each.finish_time or ctx.now for each in shown), default=ctx.now),
    )
    events: dict[str, list[EventReport]] = {each.container_id: [] for each in shown}
    for each in shown:
        if each.version or each.preempt_at or each.warned_of or each.exit_status == ExitStatus.PREEMPTED:
            wanted = ListEvents(subject=each.container_id, types=tuple({*_SIZE_EVENTS, *_MARKS}), limit=MAX_EVENTS_PAGE)
            events[each.container_id] = (await ctx.query(wanted)).events
    sizes = {each.container_id: _sizes(each, events[each.container_id]) for each in shown}
    largest = ZERO
    for history in sizes.values():
        for _, size in history:
            largest = largest.max(size)
    rows = []
    for each in shown:
        bars = []
        for (since, size), (until, _) in pairwise([*sizes[each.container_id], (each.finish_time or ctx.now, ZERO)]):
            width = max(round(window.x(until) - window.x(since), 2), 0.3)
            bars.append(Bar(min(window.x(since), 100 - width), width, _thickness(size, largest), size))
        marks = [(_MARKS[event.type], event) for event in events[each.container_id] if event.type in _MARKS]
        rows.append(ChartRow(each, _outcome(each), bars, marks))
    return ContainerChart(window, rows, skip, total)


def _sizes(container: ContainerReport, events: list[EventReport]) -> list[tuple[int, Resource]]:
    changes = [(event.time, from_plain(event.resource, Resource)) for event in events if event.type in _SIZE_EVENTS]
    return changes or [(container.start_time, container.allocated_resource)]


def _thickness(size: Resource, largest: Resource) -> float:
    """A percentage of the row's height. It is the mean over the resource types, so a change in any one shows."""
    parts = [size[name] / most for name, most in largest.as_dict().items() if most]
    return round(max(100 * sum(parts) / max(len(parts), 1), _MIN_THICKNESS), 1)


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
