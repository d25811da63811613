"""The forms that change an application or a schedule: which of them to offer, and what each does when it is sent.

Sending one does not use the log's index, so it works while the index is being built.
"""

from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from clew.adapters.api_contract.requests import Rerun
from clew.adapters.api_contract.schedules import ResumeSchedule, RunSchedule
from clew.adapters.console.forms import read_form, whole_number
from clew.adapters.console.page_context import PageContext, build_url
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.dry_run_commands import AvailableActions, GetAvailableActions
from clew.core.applications.reports import ApplicationReport
from clew.core.applications.task_commands import KillTask
from clew.core.schedules.commands import PauseSchedule, RemoveSchedule
from clew.core.values.request import Request as ServiceRequest

Action = Callable[[str, dict[str, str]], ServiceRequest[Any]]
"""Builds a request from the id in a form's address, and the form's fields."""


def _rerun(app: str, form: dict[str, str]) -> Rerun:
    """The form names the position that its page showed, so sending it twice makes one application."""
    failed, shown = form.get("tasks") == "failed", whole_number(form.get("position", ""), "position")
    return Rerun(app, failed, request_id=f"console-rerun-{'failed' if failed else 'all'}-{app}-{shown}")


_APPLICATION_ACTIONS: dict[str, Action] = {
    "kill": lambda app, form: KillApplication(app, form.get("reason", "").strip()),
    "kill-task": lambda app, form: KillTask(
        app, whole_number(form.get("task", ""), "task"), form.get("reason", "").strip()
    ),
    "move": lambda app, form: MoveApplication(app, form.get("queue", "")),
    "rerun": _rerun,
}
_SCHEDULE_ACTIONS: dict[str, Action] = {
    "run": lambda schedule, form: RunSchedule(schedule),
    "pause": lambda schedule, form: PauseSchedule(schedule, form.get("reason", "").strip()),
    "resume": lambda schedule, form: ResumeSchedule(schedule),
    "remove": lambda schedule, form: RemoveSchedule(schedule),
}
ACTIONS = {"/apps": _APPLICATION_ACTIONS, "/schedules": _SCHEDULE_ACTIONS}
"""By the list in which their subject's page is."""


async def available(ctx: PageContext, app: ApplicationReport) -> AvailableActions:
    """What `actions.html` offers. The past and a recording cannot be changed."""
    return await ctx.query(GetAvailableActions(app.application_id)) if ctx.is_live else AvailableActions()


async def execute(service: Service, pages: str, action: Action, http: Request, caller: Caller) -> Response:
    """Go on to the page of the application that the form submitted, or else back to the form's page."""
    subject = http.path_params["subject"]
    submitted = await service.call(action(subject, await read_form(http)), caller)
    page = f"/apps/{submitted}" if submitted else f"{pages}/{subject}"
    return RedirectResponse(build_url(page, {"span": http.query_params.get("span")}), 303)
