"""The list of schedules, and the page of one: what it runs, what is in its way, and its latest occurrences."""

from clew.adapters.api_contract.history import AuditLine, GetAudit
from clew.adapters.console import forms
from clew.adapters.console.linkify import names_in
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.errors import NotFoundError, ScheduleNotFoundError
from clew.core.schedules.definition import schedule_id
from clew.core.schedules.reports import ExplainSchedule, GetSchedule, ListOccurrences, ListSchedules, MayModifySchedule

PAGE = 100
_AUDIT_LINES = 60


async def show_all(ctx: PageContext) -> Page:
    user, skip = forms.text(ctx.http, "user"), forms.number(ctx.http, "skip") or 0
    found = await ctx.query(ListSchedules((user,) if user else ()))
    return Page("schedules", schedules=found[skip : skip + PAGE], user=user, skip=skip, step=PAGE, total=len(found))


async def show(ctx: PageContext) -> Page:
    name = schedule_id(ctx.http.path_params["schedule"], ctx.caller.user)
    try:
        schedule = await ctx.query(GetSchedule(name))
    except ScheduleNotFoundError:
        # A schedule that has been removed still has a history, and at a past time it may not have been added yet.
        lines, omitted = await _trail(ctx, name)
        if not lines and ctx.at is None:
            raise
        details: dict[str, object] = {"schedule": None}
    else:
        lines, omitted = await _trail(ctx, name)
        details = {
            "schedule": schedule,
            "occurrences": await ctx.query(ListOccurrences(name)),
            "reasons": (await ctx.query(ExplainSchedule(name))).reasons,
            "may_modify": ctx.is_live and await ctx.query(MayModifySchedule(name)),
        }
    names = await names_in(ctx, (line.sentence for line in lines))
    return Page("schedule", name=name, trail=lines[::-1], omitted=omitted, names=names, **details)


async def _trail(ctx: PageContext, name: str) -> tuple[list[AuditLine], int]:
    try:
        trail = await ctx.query(GetAudit(name, _AUDIT_LINES))
    except NotFoundError:
        return [], 0
    return trail.lines, trail.omitted
