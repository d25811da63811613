"""`clew status`: a summary of the cluster."""

from collections.abc import Mapping
from typing import Any

from clew.adapters.cli.options import At, Json, Log, Server, queries
from clew.adapters.cli.output import local_time, show_record
from clew.core.values.clock import describe_offset


def status(as_json: Json = False, server: Server = None, log: Log = None, at: At = None) -> None:
    """Show the leader, the number of nodes and applications in each state, and the capacity in use."""
    with queries(server, log, at) as cluster:
        metrics = cluster.get_cluster_metrics()
    fields = {
        "Cluster": metrics.cluster_id,
        "Leader": metrics.leader and f"{metrics.leader} (epoch {metrics.epoch})",
        "Position": f"{metrics.position} at {local_time(metrics.time)}" if metrics.position else "0",
        "Format level": metrics.format_level,
        "Nodes": _counts(metrics.nodes),
        "Applications": _counts(metrics.applications),
        "Containers": f"{metrics.containers:,}",
        "Capacity": metrics.capacity,
        "Used": metrics.used,
        "Waiting for": metrics.pending,
    }
    if metrics.clock_offset_ms:
        fields["Clock"] = f"The server's clock is {describe_offset(metrics.clock_offset_ms)}"
    show_record(metrics, fields, as_json=as_json)


def _counts(by_state: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in by_state.items() if count) or "none"
