"""`clew app logs`."""

from typer import Exit

from clew.adapters.cli import follow_output
from clew.adapters.cli.container_choice import ContainerOption, one_container, started_containers
from clew.adapters.cli.container_output import check_readable, follow_container, print_output, require_one_source
from clew.adapters.cli.containers import Follow, LogFile, Streams
from clew.adapters.cli.options import App, Server, Task
from clew.adapters.cli.output import show_message
from clew.adapters.client.client import Client
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.containers.reports import ContainerReport
from clew.core.errors import ClewError, InvalidRequestError


def logs(
    app: App,
    task: Task = None,
    container: ContainerOption = None,
    stream: Streams = None,
    follow: Follow = False,
    log_file: LogFile = None,
    server: Server = None,
) -> None:
    """Print the output of an application's containers, one after another."""
    require_one_source(stream, follow, log_file)
    with Client(server) as client:
        app = client.resolve_application(app)
        if container is None:
            containers = started_containers(client, app, task)
        else:
            containers = [one_container(client, app, task, container)]
        if follow and task is None and container is None:
            if stream is not None:
                raise InvalidRequestError("To follow one stream, also give --task or --container.")
            if containers:
                check_readable(client, containers[-1], may_wait=client.get_application_report(app).state in LIVE_STATES)
            follow_output.follow(server, app, narrate=False)
        elif not containers:
            what = f"No container of {app} has" if task is None else f"Task {task} of {app} has not"
            show_message(f"{what} started. `clew why {app}` says why.")
        elif follow:
            follow_container(client, containers[-1], stream)
        else:
            _print_each(client, containers, stream, log_file)


def _print_each(client: Client, containers: list[ContainerReport], stream: str | None, log_file: str | None) -> None:
    failed = False
    for container in containers:
        if len(containers) > 1:
            task = "" if container.task is None else f", task {container.task}"
            show_message(f"==> {container.container_id} on {container.assigned_node}{task} <==")
        try:
            print_output(client, container, stream, log_file)
        except ClewError as error:
            failed = True
            show_message(str(error))
    if failed:
        raise Exit(1)
