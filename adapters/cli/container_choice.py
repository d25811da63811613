"""Chooses the containers whose output or files a command reads."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from clew.adapters.client.client import Client
from clew.core.applications.asks import Purpose
from clew.core.containers.lifecycle import ContainerState
from clew.core.containers.reports import ContainerReport
from clew.core.errors import InvalidRequestError, NotFoundError, UpgradeRequiredError

ContainerOption = Annotated[
    str | None,
    Option("--container", metavar="ID", help="Only this container, such as a worker or an earlier try of a task."),
]


def one_container(client: Client, app: str, task: int | None, container: str | None) -> ContainerReport:
    """The one that is named, or the task's last. By default, the last of the master or of the first task."""
    if container is not None:
        if task is not None:
            raise InvalidRequestError("Give either --task or --container.")
        report = client.get_container_report(container)
        if report.application_id != app:
            raise InvalidRequestError(f"{container} is not of {app}. `clew container list {app}` shows those that are.")
        return report
    if task is None:
        # A server of 0.1.0 knows no tasks. Its first is always task 0.
        with suppress(UpgradeRequiredError):
            task = next((first.task for first in client.get_tasks(app, limit=1)), None)
    tries = started_containers(client, app, task)
    if task is None:
        tries = [each for each in tries if each.task == 0 or each.purpose is Purpose.MASTER]
    if tries:
        return tries[-1]
    if task is not None:
        raise NotFoundError(f"Task {task} of {app} has not run, so it has left no files.")
    raise NotFoundError(f"No master of {app} has run on a node. For a worker's files, give --container.")


def started_containers(client: Client, app: str, task: int | None = None) -> list[ContainerReport]:
    """Those of one task, or else all of them."""
    try:
        found = client.get_containers(app, task=task)
    except UpgradeRequiredError:
        # A server of 0.1.0 cannot choose by task.
        found = [each for each in client.get_containers(app) if each.task == task]
    return [each for each in found if each.state is not ContainerState.NEW]


def last_of_each_task(client: Client, app: str) -> dict[str, str]:
    """Containers by a name for their folder. A master or a worker is no task, so each is named by its id."""
    return {
        f"task-{each.task}" if each.purpose is Purpose.TASK else each.container_id: each.container_id
        for each in started_containers(client, app)
    }
