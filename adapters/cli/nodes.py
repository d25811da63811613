"""`clew node`."""

from typing import Annotated

from typer import Option, Typer

from clew.adapters.cli.options import At, Json, Log, Server, duration, queries, split
from clew.adapters.cli.output import Columns, local_time, show_list, show_record, tell
from clew.adapters.client.client import Client
from clew.core.nodes.reports import NodeReport

group = Typer()

_COLUMNS: Columns[NodeReport] = {
    "name": lambda node: node.name,
    "state": lambda node: node.state,
    "capacity": lambda node: node.capacity,
    "used": lambda node: node.used or None,
    "containers": lambda node: node.containers,
    "labels": lambda node: ",".join(node.labels),
    "rack": lambda node: node.rack,
    "version": lambda node: node.version,
}


@group.command("list")
def list_(
    state: Annotated[list[str] | None, Option(help="Such as RUNNING or LOST. May be repeated.")] = None,
    as_json: Json = False,
    server: Server = None,
    log: Log = None,
    at: At = None,
) -> None:
    """List the nodes."""
    with queries(server, log, at) as cluster:
        found = cluster.get_node_reports(*split(state))
    empty = "No node is in that state." if state else "There are no nodes. Start one with `clew agent`."
    show_list(found, _COLUMNS, as_json=as_json, empty=empty)


@group.command()
def status(node: str, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show a node."""
    with queries(server, log, at) as cluster:
        report = cluster.get_node_report(node)
    fields: dict[str, object] = {name.capitalize(): cell(report) for name, cell in _COLUMNS.items()}
    fields |= {"Host": report.host, "Since": local_time(report.since), "Last heard": local_time(report.last_heard)}
    show_record(report, fields | {"Diagnostics": report.diagnostics}, as_json=as_json)


@group.command()
def drain(
    node: str,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="Then stop what still runs there.")] = None,
    server: Server = None,
) -> None:
    """Give a node no new containers, and take it out of service once it has none."""
    with Client(server) as client:
        client.drain_node(node, duration(timeout))
        tell(f"{node} is {client.get_node_report(node).state}.")


@group.command()
def resume(node: str, server: Server = None) -> None:
    """Put a drained node back in service."""
    with Client(server) as client:
        client.resume_node(node)
        tell(f"{node} is {client.get_node_report(node).state}.")
