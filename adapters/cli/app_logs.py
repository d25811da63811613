"""`clew app logs`."""

from typer import Exit

from clew.adapters.cli import follow_output
from clew.adapters.cli.containers import Follow, Streams, streams_of
from clew.adapters.cli.options import App, Server, Task
from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.core.containers.lifecycle import ContainerState
from clew.core.containers.reports import ContainerReport
from clew.core.errors import ClewError, InvalidRequestError


def logs(app: App, task: Task = None, stream: Streams = None, follow: Follow = False, server: Server = None) -> None:
    """Print the output of an application's containers, one after another."""
    with Client(server) as client:
        app = client.resolve_application(app)
        containers = started_containers(client, app, task)
        if follow:
            if task is not None or stream is not None:
                raise InvalidRequestError("To follow one task or one stream, use `clew container logs ID --follow`.")
            follow_output.follow(server, app, narrate=False)
            return
        if not containers:
            which = "No container" if task is None else f"No task {task}"
            show_message(f"{which} of {app} has started. `clew why {app}` says what it waits for.")
        failures = []
        for container in containers:
            if len(containers) > 1:
                show_message(f"==> {container.container_id} on {container.assigned_node} <==")
            try:
                follow_output.copy_output(client, container.container_id, streams_of(stream))
            except ClewError as error:
                failures.append(error)
                show_message(str(error))
    if failures:
        raise Exit(1)


def started_containers(client: Client, app: str, task: int | None) -> list[ContainerReport]:
    containers = client.get_containers(app)
    return [each for each in containers if each.state is not ContainerState.NEW and task in (None, each.task)]
