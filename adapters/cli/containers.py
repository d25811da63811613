"""`clew container`: list, show and resize containers, and print their output."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option, Typer

from clew.adapters.cli import options
from clew.adapters.cli.container_output import follow_container, print_output, require_one_source
from clew.adapters.cli.options import At, Json, Log, Server, queries
from clew.adapters.cli.output import Columns, local_time, show_json, show_list, show_message, show_record
from clew.adapters.client.client import Client
from clew.core.containers.reports import ContainerReport
from clew.core.errors import InvalidRequestError
from clew.core.values.units import format_duration, format_size

group = Typer()


class StreamName(StrEnum):
    STDOUT = "stdout"
    STDERR = "stderr"


Id = Annotated[str, Argument(metavar="CONTAINER", help="A container's id.", show_default=False)]
Streams = Annotated[StreamName | None, Option("--stream", help="Only this stream. By default, stdout and then stderr.")]
Follow = Annotated[bool, Option("--follow", "-f", help="Keep printing new output until it ends.")]
LogFile = Annotated[
    str | None,
    Option("--log-file", metavar="NAME", help="Print this file of the log folder instead. It may be a quoted pattern."),
]

_COLUMNS: Columns[ContainerReport] = {
    "id": lambda each: each.container_id,
    "for": lambda each: each.purpose.lower() if each.task is None else f"task {each.task}",
    "state": lambda each: each.state,
    "node": lambda each: each.assigned_node,
    "size": lambda each: each.allocated_resource,
    "peak": lambda each: format_size(each.peak_memory_mb) if each.peak_memory_mb else None,
    "ran": lambda each: None if each.run_ms is None else format_duration(each.run_ms),
    "cpu": lambda each: None if each.cpu_ms is None else format_duration(each.cpu_ms),
    "started": lambda each: local_time(each.start_time),
    "exit": lambda each: each.exit_status,
}


@group.command("list")
def list_(
    owner: Annotated[
        str | None,
        Argument(metavar="APP", help="An application's id, number or name, or an attempt's id.", show_default=False),
    ] = None,
    node: Annotated[str | None, Option(help="List the live containers on this node instead.")] = None,
    lost: Annotated[bool, Option("--lost", help="With --node: those that ended because of the node.")] = False,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List an application's containers, live and finished, or a node's."""
    if (owner is None) == (node is None) or (lost and node is None):
        raise InvalidRequestError("Give either an application, or --node NODE with or without --lost.")
    with queries(server, log, at) as cluster:
        if node is None:
            found = cluster.get_containers(cluster.resolve_application(owner or ""))
            empty = "It has had no container. `clew why APP` says why."
        elif lost:
            found, empty = cluster.get_lost_containers(node), f"{node} has lost no container that you may view."
        else:
            found, empty = cluster.get_node_containers(node), f"{node} has no container that you may view."
    columns = {**_COLUMNS, "diagnostics": lambda each: each.diagnostics} if lost else _COLUMNS
    show_list(found, columns, as_json=as_json, empty=empty)


@group.command()
def status(container: Id, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show a container, live or finished."""
    with queries(server, log, at) as cluster:
        report = cluster.get_container_report(container)
    fields: dict[str, object] = {name.capitalize(): cell(report) for name, cell in _COLUMNS.items()}
    fields |= {
        "Finished": local_time(report.finish_time),
        "Using": format_size(report.memory_mb) if report.memory_mb else None,
        "Resizing to": report.resizing_to,
        "Last resize": report.resize_problem,
        "Preempted at": local_time(report.preempt_at),
        "Time limit at": local_time(report.time_limit_at),
        "Warned of": ", ".join(cause.lower().replace("_", " ") for cause in report.warned_of),
        "Restarts": report.restart_count or None,
        "Output": report.log_url,
        "Results": report.results,
        "Diagnostics": report.diagnostics,
    }
    show_record(report, fields, as_json=as_json)


@group.command()
def logs(
    container: Id, stream: Streams = None, follow: Follow = False, log_file: LogFile = None, server: Server = None
) -> None:
    """Print a container's output."""
    require_one_source(stream, follow, log_file)
    with Client(server) as client:
        report = client.get_container_report(container)
        if follow:
            follow_container(client, report, stream)
        else:
            print_output(client, report, stream, log_file)


@group.command()
def resize(
    container: Id,
    memory: options.Memory = None,
    vcores: options.Vcores = None,
    force: Annotated[bool, Option("--force", help="Shrink it even below what it is using.")] = False,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Give a running container another size. An increase waits for free capacity on its node."""
    if memory is None and vcores is None:
        raise InvalidRequestError("Give the new size with --memory, --vcores or both.")
    with Client(server) as client:
        target = options.resource(memory, vcores, None, client.get_container_report(container).allocated_resource)
        report = client.resize_container(container, target, force=force)
    if as_json:
        show_json(report)
    elif report.resizing_to:
        show_message(
            f"{container} is waiting to grow to {report.resizing_to}. `clew why {report.application_id}` says why."
        )
    else:
        show_message(f"{container} has {report.allocated_resource}.")
