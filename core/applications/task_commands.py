"""Killing one task of an application whose tasks are independent."""

from collections.abc import Iterator

from clew.core.access.caller import Caller
from clew.core.access.decisions import require_modify
from clew.core.applications.decisions import continue_tasks, stop_container
from clew.core.applications.events import TaskKilled
from clew.core.applications.task_state import TaskState
from clew.core.commands.base import Command
from clew.core.containers.exits import ExitStatus
from clew.core.errors import ConflictError
from clew.core.events.base import Event
from clew.core.state.cluster import Cluster
from clew.core.values import limits


class KillTask(Command[None], frozen=True):
    """End one task, whether it runs or waits, and let the others go on. One that has ended keeps its outcome."""

    application_id: str
    task: int
    reason: str = ""

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        app = cluster.application(self.application_id)
        require_modify(cluster, caller, app)
        app.require_task(self.task)
        if not app.spec.independent:
            raise ConflictError(
                f"{app.id} was not submitted with --array or --keep-going, so it needs all its tasks. "
                "Kill the whole application instead."
            )
        state = app.task_state(self.task)
        if state not in (TaskState.WAITING, TaskState.RUNNING) or self.task in app.tasks.being_killed:
            return
        why = limits.truncate(f"Killed by {caller.actor}" + (f": {self.reason}" if self.reason else "."))
        yield TaskKilled(app.id, self.task, why)
        if container := app.container_of_task(self.task):
            yield from stop_container(cluster, container, ExitStatus.KILLED_BY_RESOURCEMANAGER, why, now)
        else:
            yield from continue_tasks(cluster, app, now)
