"""One application: why it waits, its containers, its output and its story."""

from clew.adapters.api_contract.history import GetAudit
from clew.adapters.console import actions, forms
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.pages import container_chart, output
from clew.adapters.console.rendering import Page
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import GetApplication, ListAttempts
from clew.core.containers.reports import ListContainers
from clew.core.errors import AccessDeniedError, ApplicationNotFoundError
from clew.core.scheduling.why import Explain

_STORY_LINES = 200


async def show(ctx: PageContext) -> Page:
    query = GetApplication(ctx.http.path_params["application_id"])
    try:
        app = await ctx.query(query)
    except ApplicationNotFoundError:
        if ctx.at is None:
            raise
        return Page("not_yet", app=await ctx.service.call(query, ctx.caller))
    live, skip = app.state in LIVE_STATES, forms.number(ctx.http, "skip") or 0
    try:
        containers = await ctx.query(ListContainers(app.application_id, skip))
        attempts = await ctx.query(ListAttempts(app.application_id))
    except AccessDeniedError as refusal:
        return Page("application", app=app, live=live, refusal=refusal, actions=await actions.available(ctx, app))
    return Page(
        "application",
        app=app,
        live=live,
        refusal=None,
        actions=await actions.available(ctx, app),
        reasons=(await ctx.query(Explain(app.application_id))).reasons if live else [],
        timeline=await container_chart.draw(ctx, containers, skip, sum(each.containers_granted for each in attempts)),
        output=await output.tail(ctx, containers),
        story=await ctx.query(GetAudit(app.application_id, _STORY_LINES)),
    )
