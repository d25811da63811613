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
    # A server of 0.1.0 knows no tasks, but lists containers.
    with suppress(UpgradeRequiredError):
        tasks = client.get_tasks(app, limit=1) if task is None else [client.get_task_report(app, task)]
        for first in tasks:
            task, last = first.task, first.container_id and client.get_container_report(first.container_id)
            if last and last.state is not ContainerState.NEW:
                return last
    started = started_containers(client, app)
    if tries := [
        each for each in started if each.task == (task or 0) or (task is None and each.purpose is Purpose.MASTER)
    ]:
        return tries[-1]
    if task is not None:
        raise NotFoundError(f"Task {task} of {app} has not run, so it has left no files.")
    raise NotFoundError(f"No master of {app} has run on a node. For a worker's files, give --container.")


def started_containers(client: Client, app: str) -> list[ContainerReport]:
    return [each for each in client.get_containers(app) if each.state is not ContainerState.NEW]


def last_of_each_task(client: Client, app: str) -> dict[str, str]:
    """Containers by a name for their folder. A master or a worker is no task, so each is named by its id."""
    return {
        f"task-{each.task}" if each.purpose is Purpose.TASK else each.container_id: each.container_id
        for each in started_containers(client, app)
    }
