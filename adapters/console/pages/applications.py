"""All applications, newest first."""

from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.applications.lifecycle import ApplicationState, FinalStatus
from clew.core.applications.reports import ListApplications
from clew.core.queues.reports import ListQueues

PAGE = 50
_STATES: dict[str, tuple[tuple[ApplicationState, ...], tuple[FinalStatus, ...]]] = {
    "waiting": ((ApplicationState.ACCEPTED,), ()),
    "running": ((ApplicationState.RUNNING,), ()),
    # A master may finish in good order and say that it failed, so an end is known by its final status.
    "succeeded": ((), (FinalStatus.SUCCEEDED,)),
    "failed": ((), (FinalStatus.FAILED,)),
    "killed": ((), (FinalStatus.KILLED,)),
}


async def show(ctx: PageContext) -> Page:
    filters = {name: forms.text(ctx.http, name) for name in ("search", "queue", "user", "node")}
    filters["state"] = state = forms.choice(ctx.http, "state", _STATES)
    states, final_statuses = _STATES[state] if state else ((), ())
    found = await ctx.query(
        ListApplications(
            states=states,
            final_statuses=final_statuses,
            users=(filters["user"],) if filters["user"] else (),
            queues=(filters["queue"],) if filters["queue"] else (),
            node=filters["node"],
            search=filters["search"],
            before=forms.text(ctx.http, "before"),
            limit=PAGE + 1,
        )
    )
    return Page(
        "applications",
        applications=found[:PAGE],
        older=found[PAGE - 1].application_id if len(found) > PAGE else None,
        filters=filters,
        states=list(_STATES),
        queues=[queue.name for queue in await ctx.query(ListQueues())][1:],
    )
