"""The tasks of a sweep: how many are in each state, and one page of them."""

from typing import NamedTuple

from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.core.applications.reports import ApplicationReport
from clew.core.applications.task_reports import ListTasks, TaskReport
from clew.core.applications.task_state import TaskState

ROWS = 25
_STATES = "succeeded", "failed", "killed", "running", "waiting"


class TaskTable(NamedTuple):
    counts: dict[str, int]
    """By state, in the order in which they are drawn."""
    state: str | None
    """The only state that is listed."""
    rows: list[TaskReport]
    is_first_page: bool
    has_more: bool


async def build(ctx: PageContext, app: ApplicationReport) -> TaskTable | None:
    """None unless it is a sweep. The table of containers says all that there is to say of other tasks."""
    if app.task_counts is None or not (app.keep_going or app.max_parallel):
        return None
    state, after = forms.choice(ctx.http, "tasks", _STATES), forms.number(ctx.http, "after_task")
    states = (TaskState(state.upper()),) if state else ()
    rows = await ctx.query(ListTasks(app.application_id, states, after, ROWS + 1))
    counts = {name: getattr(app.task_counts, name) for name in _STATES}
    return TaskTable(counts, state, rows[:ROWS], after is None, len(rows) > ROWS)
