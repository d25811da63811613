"""What each queue has promised, over time."""

from functools import partial
from typing import NamedTuple

from clew.adapters.console import charts, forms
from clew.adapters.console.charts import Stack, Window
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.pages.queues import resource_choices
from clew.adapters.console.rendering import Page
from clew.core.queues.reports import ListQueues, QueueInfo
from clew.core.reservations.lifecycle import LIVE_STATES
from clew.core.reservations.plan import Booking
from clew.core.reservations.reports import ListReservations, ReservationReport
from clew.core.values.units import MINUTE

PAGE = 50
_SAMPLES = 480
_REPEATS_SHOWN = 2


class Plan(NamedTuple):
    queue: str
    window: Window
    chart: Stack


async def show(ctx: PageContext) -> Page:
    resource, resources = resource_choices(ctx)
    reservable = [queue for queue in await ctx.query(ListQueues()) if queue.reservable]
    found = await ctx.query(ListReservations())
    found.sort(key=lambda each: each.state not in LIVE_STATES)
    skip = forms.number(ctx.http, "skip") or 0
    return Page(
        "reservations",
        resource=resource,
        resources=resources,
        reservable=reservable,
        plans=await ctx.service.server.runtime.run_blocking(partial(_plans, reservable, found, resource, ctx.now)),
        names={each.reservation_id: each.definition.name or each.reservation_id for each in found},
        reservations=found[skip : skip + PAGE],
        skip=skip,
        step=PAGE,
        total=len(found),
    )


def _plans(queues: list[QueueInfo], found: list[ReservationReport], resource: str, now: int) -> list[Plan]:
    plans = []
    for queue in queues:
        bookings = {
            each.reservation_id: Booking(each.user, each.allocation, each.definition.period_ms)
            for each in found
            if each.queue == queue.name and each.state in LIVE_STATES
        }
        if bookings:
            ahead = max(MINUTE, *(_last_shown(booking, now) - now for booking in bookings.values()))
            window = Window(now - ahead // 10, now + ahead + ahead // 20)
            series = {name: _sample(booking, window, resource) for name, booking in bookings.items()}
            plans.append(Plan(queue.name, window, charts.stack(series, [queue.steady_fair_share[resource]], resource)))
    return plans


def _last_shown(booking: Booking, now: int) -> int:
    return max(booking.start_time, now) + _REPEATS_SHOWN * booking.period_ms if booking.period_ms else booking.end_time


def _sample(booking: Booking, window: Window, resource: str) -> list[float]:
    """All are sampled at the same instants, so that their sum is one that the plan really holds."""
    times = (window.start + (window.end - window.start) * index // _SAMPLES for index in range(_SAMPLES))
    start, end = booking.start_time, booking.end_time
    return [booking.reserved_at(time)[resource] if start <= time < end else 0 for time in times]
