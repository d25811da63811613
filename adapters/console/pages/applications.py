"""The list of applications, with its filters and sort orders."""

from typing import Any

from msgspec.structs import replace

from clew.adapters.console import forms, short_ids
from clew.adapters.console.listing import Cursors, time_range
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.applications.reports import ApplicationReport, CountApplications, ListApplications
from clew.core.queues.reports import ListQueues
from clew.core.state.application_filter import ApplicationOrder

PAGE = 50
MAX_COUNTED = 10_000
_STATES: dict[str, dict[str, Any]] = {
    "waiting": {"waiting": True},
    "running": {"states": (ApplicationState.RUNNING,)},
    "finished": {"states": (ApplicationState.FINISHED, ApplicationState.FAILED, ApplicationState.KILLED)},
    # A master can exit cleanly and report that it failed, so outcomes are matched by final status, not by state.
    "succeeded": {"final_statuses": (FinalStatus.SUCCEEDED,)},
    "failed": {"final_statuses": (FinalStatus.FAILED,)},
    "killed": {"final_statuses": (FinalStatus.KILLED,)},
    "ended": {"final_statuses": (FinalStatus.ENDED,)},
}
_ORDERS = {f"{sign}{order.lower()}": (order, bool(sign)) for order in ApplicationOrder for sign in ("", "-")}


async def show(ctx: PageContext) -> Page:
    typed = {name: forms.text(ctx.http, name) for name in ("search", "queue", "user", "node", "from", "to")}
    typed["state"] = state = forms.choice(ctx.http, "state", _STATES)
    chosen_order = forms.choice(ctx.http, "order", _ORDERS) or "submitted"
    order, reverse = _ORDERS[chosen_order]
    since, until = time_range(ctx)
    only_live = state in ("waiting", "running")
    filters: dict[str, Any] = {
        **(_STATES[state] if state else {}),
        "users": (typed["user"],) if typed["user"] else (),
        "queues": (typed["queue"],) if typed["queue"] else (),
        "running_on" if only_live else "node": typed["node"],
        "search": typed["search"] and short_ids.application_search(typed["search"]),
        "since": since,
        "until": until,
    }
    applications, cursors = await _page(ctx, ListApplications(**filters, order=order, reverse=reverse, limit=PAGE + 1))
    matches = await ctx.query(CountApplications(**filters, limit=MAX_COUNTED)) if any(typed.values()) else None
    return Page(
        "applications",
        applications=applications,
        cursors=cursors,
        matches=matches,
        exact=matches != MAX_COUNTED,
        filters=typed,
        only_live=only_live,
        order=chosen_order,
        states=list(_STATES),
        queues=[queue.name for queue in await ctx.query(ListQueues())][1:],
    )


async def _page(ctx: PageContext, query: ListApplications) -> tuple[list[ApplicationReport], Cursors]:
    """The query asks for one more than a page, which shows whether there is another page."""
    before, after = forms.text(ctx.http, "before"), forms.text(ctx.http, "after")
    if after:
        found = await ctx.query(replace(query, before=after, reverse=not query.reverse))
        # If no more than a page is left in that direction, the first page is shown in full.
        if len(found) > PAGE:
            page = found[:PAGE][::-1]
            return page, Cursors(page[0].application_id, page[-1].application_id)
    found = await ctx.query(replace(query, before=before))
    previous = (found[0].application_id if found else before) if before else None
    return found[:PAGE], Cursors(previous, found[PAGE - 1].application_id if len(found) > PAGE else None)
