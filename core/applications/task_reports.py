"""Queries about an application's tasks, and the reports that they return."""

from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from clew.core.access.caller import USERS_AND_JOBS
from clew.core.applications.reports import MAX_PAGE, PAGE, viewable
from clew.core.applications.state import Application
from clew.core.applications.task_state import TaskState
from clew.core.containers.state import Container
from clew.core.queries.base import LongQuery, Query, QueryContext
from clew.core.state import run_times
from clew.core.values import limits
from clew.core.values.steps import Steps

_TASKS_PER_STEP = 100


class TaskReport(Struct, frozen=True, kw_only=True):
    """A task, and its last container. The container's fields are null, 0 or empty until it has had one."""

    task: int
    """Its index, as in `CLEW_TASK_INDEX`."""
    state: TaskState
    container_id: str | None = None
    node: str | None = None
    exit_status: int | None = None
    diagnostics: str = ""
    start_time: int = 0
    finish_time: int = 0
    run_ms: int | None = None


class GetTask(Query[TaskReport], frozen=True):
    """One task of an application, by its index."""

    application_id: str
    task: int
    roles = USERS_AND_JOBS

    def answer(self, view: QueryContext) -> TaskReport:
        app = viewable(view, self.application_id)
        app.require_task(self.task)
        last = view.cluster.finished_store.task_containers(app)
        return _report(view, app, self.task, app.task_state(self.task), last([self.task]).get(self.task))


class ListTasks(LongQuery[list[TaskReport]], frozen=True):
    """One page of an application's tasks, in the order in which they start."""

    application_id: str
    states: tuple[TaskState, ...] = ()
    after: int | None = None
    """The page starts after the task with this index."""
    limit: int = PAGE
    roles = USERS_AND_JOBS

    def steps(self, view: QueryContext) -> Steps[list[TaskReport]]:
        limits.require_range(self.limit, "The page's size", 1, MAX_PAGE)
        app = viewable(view, self.application_id)
        indexes, first = app.spec.task_indexes, 0
        if self.after is not None:
            app.require_task(self.after)
            first = indexes.ordinal(self.after) + 1
        # The whole page is of this moment, however the tasks change between its steps.
        masks, last = app.task_masks(), view.cluster.finished_store.task_containers(app)
        wanted = sum(masks[state] for state in set(self.states or TaskState))
        ordinals = islice(_set_bits(wanted, first), self.limit)
        members = {state: f"{mask:b}"[::-1] for state, mask in masks.items() if mask & wanted}
        found: list[TaskReport] = []
        while some := {indexes[ordinal]: ordinal for ordinal in islice(ordinals, _TASKS_PER_STEP)}:
            containers = last(list(some))
            for index, ordinal in some.items():
                state = next(state for state, digits in members.items() if digits.startswith("1", ordinal))
                found.append(_report(view, app, index, state, containers.get(index)))
            yield
        return found


def _set_bits(mask: int, start: int) -> Iterator[int]:
    digits, at = f"{mask:b}"[::-1], start - 1
    while (at := digits.find("1", at + 1)) >= 0:
        yield at


def _report(view: QueryContext, app: Application, index: int, state: TaskState, last: Container | None) -> TaskReport:
    if last is None:
        return TaskReport(task=index, state=state)
    running = state is TaskState.RUNNING
    return TaskReport(
        task=index,
        state=state,
        container_id=last.id,
        node=last.node,
        exit_status=None if running else last.exit_status,
        diagnostics="" if running else last.diagnostics,
        start_time=last.start_time,
        finish_time=0 if running else last.finish_time,
        run_ms=run_times.of_container(app, last, view.now),
    )
