"""The forms that change something. They need nothing of the log's index, so they work while it is being built."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from clew.adapters.console.forms import read_form
from clew.adapters.console.page_context import PageContext, address
from clew.adapters.server.service import Service
from clew.core.access.caller import Caller
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.reports import ApplicationReport
from clew.core.commands.base import Command
from clew.core.queues.reports import ListQueueAcls, ListQueues, QueueOperation

Action = Callable[[str, dict[str, str]], Command[None]]
"""From an application's id and a form's fields."""

ACTIONS: dict[str, Action] = {
    "kill": lambda app, form: KillApplication(app, form.get("reason", "").strip()),
    "move": lambda app, form: MoveApplication(app, form.get("queue", "")),
}


async def obey(service: Service, action: Action, http: Request, caller: Caller) -> Response:
    app = http.path_params["application_id"]
    await service.call(action(app, await read_form(http)), caller)
    return RedirectResponse(address(f"/apps/{app}", {"span": http.query_params.get("span")}), 303)


async def available(ctx: PageContext, app: ApplicationReport) -> list[str]:
    """The other queues that the visitor could move work to."""
    if not ctx.is_live:
        return []
    leaves = {queue.name for queue in await ctx.query(ListQueues()) if not queue.is_parent} - {app.queue}
    rights = await ctx.query(ListQueueAcls())
    return [
        each.queue for each in rights if each.queue in leaves and QueueOperation.SUBMIT_APPLICATIONS in each.operations
    ]
