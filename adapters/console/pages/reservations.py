"""The reservations page: a chart of each queue's plan, and the list of reservations."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

from clew.adapters.console import charts, forms
from clew.adapters.console.charts import Reading, Stack, Tooltip, Window
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.pages.queues import resource_choices
from clew.adapters.console.rendering import Page
from clew.core.queues.reports import ListQueues
from clew.core.reservations.lifecycle import LIVE_STATES, ReservationState
from clew.core.reservations.plan_reports import ListPlans, PlanInterval, PlanReport
from clew.core.reservations.reports import ListReservations
from clew.core.reservations.validation import MAX_AHEAD
from clew.core.values.units import DAY, HOUR, MINUTE

PAGE = 50
_BUCKETS = round(100 / charts.MIN_BAR_WIDTH)
_SPANS = {"Hour": HOUR, "Day": DAY, "Week": 7 * DAY, "Month": 30 * DAY}
_MIN_SPAN = MINUTE


class ZoomLabel(NamedTuple):
    """A label on the time axis, which zooms in to the `span` that starts at its `time`."""

    time: int
    text: str
    span: int
    wide_only: bool


class PlanChart(NamedTuple):
    plan: PlanReport
    window: Window
    stack: Stack
    tooltips: str
    labels: list[ZoomLabel]


async def show(ctx: PageContext) -> Page:
    resource, resources = resource_choices(ctx)
    start, span = _chosen_window(ctx)
    plans = await ctx.query(ListPlans(start=start, end=span and start + span, buckets=_BUCKETS))
    everything = forms.choice(ctx.http, "list", ["all"]) is not None
    found = await ctx.query(ListReservations(ended=everything, dropped=True))
    if not everything:
        # The owner of a dropped reservation has lost a promise, and must not have to page to learn of it.
        found.sort(key=lambda each: (each.state is not ReservationState.DROPPED, each.state not in LIVE_STATES))
    skip = forms.number(ctx.http, "skip") or 0
    return Page(
        "reservations",
        resource=resource,
        resources=resources,
        reservable=[queue for queue in await ctx.query(ListQueues()) if queue.reservable],
        plan_charts=await ctx.service.server.runtime.run_blocking(partial(_charts, ctx, plans, resource)),
        span=span,
        spans=_SPANS,
        everything=everything,
        reservations=found[skip : skip + PAGE],
        skip=skip,
        step=PAGE,
        total=len(found),
    )


def _chosen_window(ctx: PageContext) -> tuple[int, int | None]:
    """The start and the length. A plan is no record of the past, so it never starts before the page's time."""
    start, span = forms.number(ctx.http, "plan_start") or 0, forms.number(ctx.http, "plan_span")
    return min(max(start, ctx.now), ctx.now + MAX_AHEAD), None if span is None else min(max(span, _MIN_SPAN), MAX_AHEAD)


def _charts(ctx: PageContext, plans: list[PlanReport], resource: str) -> list[PlanChart]:
    return [_chart(ctx, plan, resource) for plan in plans]


def _chart(ctx: PageContext, plan: PlanReport, resource: str) -> PlanChart:
    window, intervals = Window(plan.start_time, plan.end_time), plan.intervals
    edges = charts.widen_bars(
        [0, *(window.x(each.end_time) for each in intervals)], [each.reserved[resource] for each in intervals]
    )
    series: dict[str, list[int]] = {}
    for index, interval in enumerate(intervals):
        for reservation_id, reserved in interval.reservations.items():
            if reserved[resource]:
                series.setdefault(reservation_id, [0] * len(intervals))[index] = reserved[resource]
    unlisted = [each.unlisted[resource] for each in intervals]
    stack = charts.stack(series, [plan.capacity[resource]], resource, edges=edges, unlisted=unlisted)
    tooltips = (
        Tooltip(left, right, _title(ctx, each), _readings(plan, each, stack, resource), not each.reserved[resource])
        for each, (left, right) in zip(intervals, pairwise(edges), strict=True)
    )
    return PlanChart(plan, window, stack, charts.tooltips(tooltips), _zoom_labels(ctx, window))


def _zoom_labels(ctx: PageContext, window: Window) -> list[ZoomLabel]:
    ticks = ctx.local_time.ticks(window.start, window.end)
    span = max((later - earlier for (earlier, _), (later, _) in pairwise(ticks)), default=window.end - window.start)
    # A narrow screen shows every other label, and the dates must be among them.
    first_date = next((index for index, (_, text) in enumerate(ticks) if ":" not in text), 0)
    return [ZoomLabel(time, text, span, (index - first_date) % 2 == 1) for index, (time, text) in enumerate(ticks)]


def _title(ctx: PageContext, interval: PlanInterval) -> str:
    start, end, short = interval.start_time, interval.end_time, ctx.local_time.short
    return f"{'' if interval.exact else 'Peak, '}{short(start, ctx.now)} to {short(end, start)}"


def _readings(plan: PlanReport, interval: PlanInterval, stack: Stack, resource: str) -> list[Reading]:
    held = [(plan.names[each] or each, stack.colour_of(each), amount) for each, amount in interval.reservations.items()]
    held.append(("other users", "unlisted", interval.unlisted))
    rows = [*(row for row in held if row[2][resource]), ("free", "", interval.free)]
    return [Reading(label, colour, charts.format_value(amount[resource], resource)) for label, colour, amount in rows]
