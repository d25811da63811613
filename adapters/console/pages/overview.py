"""The cluster at a glance."""

import math

from clew.adapters.api_contract.history import MeanUse
from clew.adapters.console import charts, forms
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.reports import ApplicationReport, ListApplications
from clew.core.errors import AccessDeniedError
from clew.core.nodes.reports import ListNodes
from clew.core.queues.reports import ListQueues
from clew.core.resources import MEMORY, VCORES
from clew.core.scheduling.why import Explain

_WAITING_SHOWN = 4
_WAITING_SEARCHED = 300


async def show(ctx: PageContext) -> Page:
    resource = forms.choice(ctx.http, "resource", (VCORES, MEMORY)) or VCORES
    use = ctx.use
    series = {queue: _amounts(means, resource) for queue, means in use.queues.items()}
    backlog = _amounts(use.waiting, resource)
    waiting = await ctx.query(ListApplications(states=(ApplicationState.ACCEPTED,), limit=_WAITING_SEARCHED))
    return Page(
        "overview",
        resource=resource,
        chart=charts.stack(series, _amounts(use.capacity, resource), resource),
        backlog=charts.area(backlog, max(backlog)) if any(backlog) else None,
        peak_backlog=math.ceil(max(backlog, default=0)),
        queues={queue.name: queue for queue in await ctx.query(ListQueues())},
        waiting=[(app, await _first_reason(ctx, app)) for app in waiting[::-1][:_WAITING_SHOWN]],
        nodes=await ctx.query(ListNodes()),
    )


def _amounts(means: list[MeanUse], resource: str) -> list[float]:
    return [getattr(each, resource) for each in means]


async def _first_reason(ctx: PageContext, app: ApplicationReport) -> str:
    try:
        reasons = (await ctx.query(Explain(app.application_id))).reasons
    except AccessDeniedError:
        return ""
    # In imported history, most work waited for reasons that were not recorded.
    told = (reason.message for reason in reasons if reason.code != "unblocked")
    return next(told, f"It asks for {app.pending}.")
