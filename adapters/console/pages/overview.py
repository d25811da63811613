"""The overview page: resource use over time, the longest waits, recent failures and the nodes."""

from itertools import groupby, pairwise
from operator import itemgetter

from clew.adapters.api_contract.history import GetWaitingPeak, MeanUse, WaitingPeak
from clew.adapters.console import charts, forms
from clew.adapters.console.charts import Reading, Stack, Tooltip
from clew.adapters.console.linkify import names_in
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.applications.lifecycle import FinalStatus
from clew.core.applications.reports import HIDDEN, ApplicationReport, CountApplications, ListApplications
from clew.core.errors import AccessDeniedError
from clew.core.nodes.reports import ListNodes
from clew.core.queues.reports import ListQueues
from clew.core.resources import MEMORY, VCORES
from clew.core.scheduling.why import Explain
from clew.core.state.application_filter import ApplicationOrder
from clew.core.values.units import HOUR

_WAITING_SHOWN = 6
_FAILURES_SHOWN = 3
_FAILURES_WITHIN = HOUR
_FAILED = (FinalStatus.FAILED,)


async def show(ctx: PageContext) -> Page:
    resource = forms.choice(ctx.http, "resource", (VCORES, MEMORY)) or VCORES
    use, failed_since = ctx.use, ctx.now - _FAILURES_WITHIN
    series = {queue: _amounts(means, resource) for queue, means in use.queues.items()}
    stack = charts.stack(series, _amounts(use.capacity, resource), resource)
    # Like `ctx.use`, this covers the whole window, including the part that is later than the page's time.
    buckets = max(len(use.waiting), 1)
    peak = await ctx.service.call(GetWaitingPeak(resource, use.times[0], use.times[-1], buckets), ctx.caller)
    waiting = await ctx.query(ListApplications(waiting=True, order=ApplicationOrder.WAIT, limit=_WAITING_SHOWN))
    failures = await ctx.query(
        ListApplications(
            final_statuses=_FAILED, since=failed_since, order=ApplicationOrder.FINISHED, limit=_FAILURES_SHOWN
        )
    )
    reasons = [await _first_reason(ctx, app) for app in waiting]
    return Page(
        "overview",
        resource=resource,
        stack=stack,
        tooltips=charts.tooltips(_tooltips(ctx, stack, series, peak)),
        peak=peak,
        waiting_peaks=charts.area(peak.amounts, peak.amount or 1),
        waiting_means=charts.area(_amounts(use.waiting, resource), peak.amount or 1),
        queues={queue.name: queue for queue in await ctx.query(ListQueues())},
        waiting=list(zip(waiting, reasons, strict=True)),
        names=await names_in(ctx, [*reasons, *(app.diagnostics for app in failures)]),
        waiting_count=await ctx.query(CountApplications(waiting=True)),
        failures=failures,
        failed_since=failed_since,
        HIDDEN=HIDDEN,
        failure_count=await ctx.query(CountApplications(final_statuses=_FAILED, since=failed_since)),
        nodes=await ctx.query(ListNodes()),
    )


def _amounts(means: list[MeanUse], resource: str) -> list[float]:
    return [getattr(each, resource) for each in means]


def _tooltips(ctx: PageContext, stack: Stack, series: dict[str, list[float]], peak: WaitingPeak) -> list[Tooltip]:
    """One for each run of buckets that have the same values."""
    use, resource = ctx.use, peak.resource
    rows = [(band.name.removeprefix("root."), band.colour, series[band.name]) for band in stack.bands if band.name]
    if unnamed := [series[name] for name in series.keys() - {band.name for band in stack.bands}]:
        rows.append(("other queues", "rest", charts.totals(unnamed)))
    rows += [
        ("capacity", "capacity", _amounts(use.capacity, resource)),
        ("waiting", "waits", _amounts(use.waiting, resource)),
        ("waiting, peak", "waits-peak", list(peak.amounts)),
    ]

    def readings(index: int) -> list[Reading]:
        held = (row for row in rows if row[2][index])
        return [
            Reading(label, colour, charts.format_value(amounts[index], resource)) for label, colour, amounts in held
        ]

    buckets = [(readings(index), start, end) for index, (start, end) in enumerate(pairwise(use.times))]
    tooltips = []
    for values, equal in groupby(buckets, key=itemgetter(0)):
        run = list(equal)
        start, end = run[0][1], run[-1][2]
        first, last = ctx.local_time.short(start, ctx.now), ctx.local_time.short(end, start)
        title = f"Mean at {first}" if first.endswith(last) else f"Mean, {first} to {last}"
        tooltips.append(Tooltip(ctx.window.x(start), ctx.window.x(end), title, values))
    return tooltips


async def _first_reason(ctx: PageContext, app: ApplicationReport) -> str:
    """Empty if the viewer may not view the application."""
    try:
        reasons = (await ctx.query(Explain(app.application_id))).reasons
    except AccessDeniedError:
        return ""
    # In imported history, most applications waited for reasons that were not recorded.
    messages = (reason.message for reason in reasons if reason.code != "unblocked")
    return next(messages, f"It asks for {app.pending}.")
