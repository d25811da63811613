"""One application: why it waits, its containers, its output and its story."""

from clew.adapters.api.history import GetAudit
from clew.adapters.console import actions, forms
from clew.adapters.console.pages import output, timeline
from clew.adapters.console.rendering import Page
from clew.adapters.console.visit import Visit
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import GetApplication, ListAttempts
from clew.core.containers.reports import ListContainers
from clew.core.errors import AccessDeniedError, ApplicationNotFoundError
from clew.core.scheduling.why import Explain

_STORY_LINES = 200


async def show(visit: Visit) -> Page:
    query = GetApplication(visit.http.path_params["application_id"])
    try:
        app = await visit.ask(query)
    except ApplicationNotFoundError:
        if visit.at is None:
            raise
        return Page("not_yet", app=await visit.service.call(query, visit.caller))
    live, skip = app.state in LIVE_STATES, forms.number(visit.http, "skip") or 0
    try:
        containers = await visit.ask(ListContainers(app.application_id, skip))
        attempts = await visit.ask(ListAttempts(app.application_id))
    except AccessDeniedError as refusal:
        return Page("application", app=app, live=live, refusal=refusal, actions=await actions.available(visit, app))
    return Page(
        "application",
        app=app,
        live=live,
        refusal=None,
        actions=await actions.available(visit, app),
        reasons=(await visit.ask(Explain(app.application_id))).reasons if live else [],
        timeline=await timeline.draw(visit, containers, skip, sum(each.containers_granted for each in attempts)),
        output=await output.tail(visit, containers),
        story=await visit.ask(GetAudit(app.application_id, _STORY_LINES)),
    )
