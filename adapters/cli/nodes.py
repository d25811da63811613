"""`clew node`: list, show, drain, resume and remove nodes."""

from typing import Annotated

from typer import Argument, Option, Typer

from clew.adapters.cli.options import At, Json, Log, Server, duration, queries, split
from clew.adapters.cli.output import Columns, local_time, show_list, show_message, show_record
from clew.adapters.client.client import Client
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.reports import NodeReport

group = Typer()

Node = Annotated[str, Argument(metavar="NODE", help="A node's name.", show_default=False)]

_COLUMNS: Columns[NodeReport] = {
    "name": lambda node: node.name,
    "state": lambda node: node.state,
    "capacity": lambda node: node.capacity,
    "used": lambda node: node.used or None,
    "containers": lambda node: node.containers,
    "labels": lambda node: ",".join(node.labels),
    "features": lambda node: ",".join(node.features),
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
    show_list(found, {**_COLUMNS, "reason": lambda node: node.reason or node.diagnostics}, as_json=as_json, empty=empty)


@group.command()
def status(node: Node, as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show a node."""
    with queries(server, log, at) as cluster:
        report = cluster.get_node_report(node)
    fields: dict[str, object] = {name.capitalize(): cell(report) for name, cell in _COLUMNS.items()}
    fields |= {"Host": report.host, "Since": local_time(report.since), "Last heard": local_time(report.last_heard)}
    fields |= {
        "Reason": None if report.state in CONNECTED_STATES else report.reason,
        "Drained": report.drain_reason or "yes" if report.drained else None,
        "Drain deadline": local_time(report.drain_deadline),
        "Suspended until": local_time(report.suspended_until),
        "Diagnostics": report.diagnostics,
    }
    show_record(report, fields, as_json=as_json)


@group.command()
def drain(
    node: Node,
    timeout: Annotated[
        str | None, Option(metavar="DURATION", help="After this long, stop the containers that still run there.")
    ] = None,
    reason: Annotated[str, Option(help="Shown with the node until it is resumed.", show_default=False)] = "",
    server: Server = None,
) -> None:
    """Give a node no new containers, and take it out of service once it has none.

    A LOST or SHUTDOWN node can be drained too, and then takes no work when it returns.
    """
    with Client(server) as client:
        client.drain_node(node, duration(timeout), reason)
        _show_state(client.get_node_report(node))


@group.command()
def resume(node: Node, server: Server = None) -> None:
    """Put a drained or suspended node back in service."""
    with Client(server) as client:
        client.resume_node(node)
        _show_state(client.get_node_report(node))


@group.command()
def remove(node: Node, server: Server = None) -> None:
    """Take a LOST or SHUTDOWN node off the list. Its history stays, and its agent may register it again."""
    with Client(server) as client:
        client.remove_node(node)
        show_message(f"Removed {node}.")


def _show_state(node: NodeReport) -> None:
    later = ", and will take no work when it returns" if node.drained and node.state not in CONNECTED_STATES else ""
    show_message(f"{node.name} is {node.state}{later}. {node.diagnostics}".rstrip())
