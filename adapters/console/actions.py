"""The Kill, Move and Rerun forms: which of them to offer, and what each does when it is sent.

Sending one does not use the log's index, so it works while the index is being built.
"""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from clew.adapters.api_contract.requests import Rerun
from clew.adapters.console.forms import read_form, whole_number
from clew.adapters.console.page_context import PageContext, build_url
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.dry_run_commands import AvailableActions, GetAvailableActions
from clew.core.applications.reports import ApplicationReport
from clew.core.applications.task_commands import KillTask
from clew.core.commands.base import Command

Action = Callable[[str, dict[str, str]], Command[None] | Rerun]
"""Builds a request from an application's id and a form's fields."""


def _rerun(app: str, form: dict[str, str]) -> Rerun:
    """The form names the position that its page showed, so sending it twice makes one application."""
    failed, shown = form.get("tasks") == "failed", whole_number(form.get("position", ""), "position")
    return Rerun(app, failed, request_id=f"console-rerun-{'failed' if failed else 'all'}-{app}-{shown}")


ACTIONS: dict[str, Action] = {
    "kill": lambda app, form: KillApplication(app, form.get("reason", "").strip()),
    "kill-task": lambda app, form: KillTask(
        app, whole_number(form.get("task", ""), "task"), form.get("reason", "").strip()
    ),
    "move": lambda app, form: MoveApplication(app, form.get("queue", "")),
    "rerun": _rerun,
}


async def available(ctx: PageContext, app: ApplicationReport) -> AvailableActions:
    """What `actions.html` offers. The past and a recording cannot be changed."""
    return await ctx.query(GetAvailableActions(app.application_id)) if ctx.is_live else AvailableActions()


async def execute(service: Service, action: Action, http: Request, caller: Caller) -> Response:
    """Go back to the application's page, or on to that of its rerun."""
    app = http.path_params["application_id"]
    app = await service.call(action(app, await read_form(http)), caller) or app
    return RedirectResponse(build_url(f"/apps/{app}", {"span": http.query_params.get("span")}), 303)
