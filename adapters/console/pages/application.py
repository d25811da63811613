"""One application: why it waits or waited, its output, its containers and its audit trail."""

from clew.adapters.api_contract.history import GetAudit
from clew.adapters.console import actions, forms
from clew.adapters.console.linkify import names_in
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.pages import container_chart, output, task_table
from clew.adapters.console.rendering import Page
from clew.adapters.web_proxy.links import proxy_path
from clew.core.applications.dependency_reports import GetDependencies
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import GetApplication, ListAttempts
from clew.core.errors import AccessDeniedError, ApplicationNotFoundError
from clew.core.scheduling.why import Explain

_AUDIT_LINES = 200
_DEPENDENCY_ROWS = 20


async def show(ctx: PageContext) -> Page:
    query = GetApplication(ctx.http.path_params["application_id"])
    try:
        app = await ctx.query(query)
    except ApplicationNotFoundError:
        if ctx.at is None:
            raise
        return Page("not_yet", app=await ctx.service.call(query, ctx.caller))
    public = {"app": app, "live": app.state in LIVE_STATES, "actions": await actions.available(ctx, app)}
    try:
        attempts = await ctx.query(ListAttempts(app.application_id))
    except AccessDeniedError as refusal:
        return Page("application", **public, refusal=refusal)
    granted = sum(each.containers_granted for each in attempts)
    chosen = await output.choose_container(ctx, app, granted)
    skip = forms.number(ctx.http, "skip")
    if skip is None:
        skip = chosen.ordinal // container_chart.ROWS * container_chart.ROWS if chosen else 0
    explanation = await ctx.query(Explain(app.application_id))
    trail = await ctx.query(GetAudit(app.application_id, _AUDIT_LINES))
    texts = [app.diagnostics, app.outcome_container_id or "", chosen.diagnostics if chosen else ""]
    texts += (reason.message for reason in (*explanation.reasons, *explanation.waits))
    texts += (line.sentence for line in trail.lines)
    is_proxied = ctx.service.server.settings.proxy_port and app.original_tracking_url and not app.finish_time
    return Page(
        "application",
        **public,
        refusal=None,
        masters_pages=f"{proxy_path(app.application_id)}/" if is_proxied else None,
        attempts=attempts,
        pipeline=await ctx.query(GetDependencies(app.application_id, _DEPENDENCY_ROWS)),
        reasons=explanation.reasons,
        waits=explanation.waits,
        output=await output.tail(ctx, chosen) if chosen and not ctx.is_recording else None,
        chart=await container_chart.build(ctx, app.application_id, skip, granted),
        tasks=await task_table.build(ctx, app),
        trail=trail,
        names=await names_in(ctx, texts),
    )
