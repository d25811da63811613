"""The leader's CPU time while 10,000 nodes run 100,000 containers, and nothing starts or ends.

The nodes are simulated, and poll and report as real agents do. Give another number of nodes for a quicker look.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.versus_yarn.load import CLEW_LOAD, load_from
from clew.adapters.server.agents import IDLE_POLLS_A_SECOND, ROUTINE_REPORTS_A_SECOND
from clew.core.nodes.protocol import REPORT_EVERY_MS, USUAL_WAIT_MS
from clew.core.units import SECOND
from tests.processes import Processes

CONTAINERS_A_NODE = 10
SETTLE_SECONDS = 20
"""One poll, so that each node has been told how often to report in a cluster of this size."""
SECONDS = 100
"""A whole number of polls and of reports."""
TARGET = 1 / 3


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def routine_calls_a_second(nodes: int) -> float:
    """A leader that is short of CPU answers fewer, and would seem to meet the target."""
    polls = min(nodes * SECOND / USUAL_WAIT_MS, IDLE_POLLS_A_SECOND)
    return polls + min(nodes * SECOND / REPORT_EVERY_MS, ROUTINE_REPORTS_A_SECOND)


def measure(cluster: Processes, nodes: int) -> None:
    server, containers = cluster.add_server(), nodes * CONTAINERS_A_NODE
    client, leader = cluster.client(), psutil.Process(server.process.pid)
    with load_from(CLEW_LOAD, cluster.env()) as load:
        load.add_nodes(nodes)
        began, cpu = time.monotonic(), cpu_seconds(leader)
        load.hold(containers)
        while load.counted() < containers:
            time.sleep(0.5)
        print(
            f"{containers:,} containers started on {nodes:,} nodes in {time.monotonic() - began:.0f} s, "
            f"with {cpu_seconds(leader) - cpu:.0f} s of the leader's CPU time.",
            flush=True,
        )
        time.sleep(SETTLE_SECONDS)
        began, cpu, calls = time.monotonic(), cpu_seconds(leader), load.calls()
        time.sleep(SECONDS)
        elapsed, cpu, calls = time.monotonic() - began, cpu_seconds(leader) - cpu, load.calls() - calls
        assert client.get_cluster_metrics().containers == containers, "Containers were lost."
        assert {node.state for node in client.get_node_reports()} == {"RUNNING"}, "Nodes were lost."
        print(f"Then {calls / elapsed:,.0f} polls and reports a second, at {1e6 * cpu / calls:,.0f} µs each.")
        assert calls / elapsed > 0.9 * routine_calls_a_second(nodes), "The leader or the load fell behind."
        verdict = "met" if cpu / elapsed < TARGET else "MISSED"
        print(f"The leader used {cpu / elapsed:.0%} of a core (target {TARGET:.0%}: {verdict}),", end=" ")
        print(f"and {leader.memory_info().rss >> 20:,} MiB.")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        measure(processes, int(sys.argv[1]) if sys.argv[1:] else 10_000)
