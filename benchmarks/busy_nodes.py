"""The leader's CPU time while 10,000 nodes run 100,000 containers, and nothing starts or ends.

The nodes are simulated, and poll and report as real agents do. Give another number of nodes for a quicker look.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.versus_yarn.load import CLEW_LOAD, Load, load_from
from clew.adapters.server.handlers.agents import IDLE_POLLS_A_SECOND, ROUTINE_REPORTS_A_SECOND
from clew.core.nodes.protocol import DEFAULT_POLL_WAIT_MS, REPORT_EVERY_MS
from clew.core.values.units import SECOND
from tests.processes import Processes

CONTAINERS_A_NODE = 10
SETTLE_SECONDS = 20
"""Long enough for one poll, so that each node has been told how often to report in a cluster of this size."""
SECONDS = 100
"""The length of a measurement: a whole number of poll and report intervals."""
TRIES = 10
TARGET = 1 / 3


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def routine_calls_a_second(nodes: int) -> float:
    polls = min(nodes * SECOND / DEFAULT_POLL_WAIT_MS, IDLE_POLLS_A_SECOND)
    return polls + min(nodes * SECOND / REPORT_EVERY_MS, ROUTINE_REPORTS_A_SECOND)


def measure(cluster: Processes, nodes: int) -> None:
    # The nodes are silent while their containers are granted. At this size the timeout does not change their pace.
    server, containers = cluster.add_server("--node-timeout", "1h"), nodes * CONTAINERS_A_NODE
    leader, expected_rate = psutil.Process(server.process.pid), routine_calls_a_second(nodes)
    with load_from(CLEW_LOAD, cluster.env()) as load:
        load.add_nodes(nodes)
        load.hold(containers)
        while load.counted() < containers:
            time.sleep(0.5)
        print(
            f"{containers:,} containers run on {nodes:,} nodes, and {expected_rate:,.0f} calls a second are expected.",
            flush=True,
        )
        time.sleep(SETTLE_SECONDS)
        for _ in range(TRIES):
            share, rate = watch(leader, load)
            # A leader that is short of CPU answers fewer calls, and would seem to meet the target.
            if rate > 0.95 * expected_rate:
                break
        else:
            sys.exit("The leader or the load fell behind each time. Try on a machine that is otherwise idle.")
        assert cluster.client().get_cluster_metrics().containers == containers, "Containers were lost."
        print(f"Target {TARGET:.0%}: {'met' if share < TARGET else 'MISSED'}.")


def watch(leader: psutil.Process, load: Load) -> tuple[float, float]:
    """The leader's share of a core, and the calls that it answered each second."""
    began, cpu, calls = time.monotonic(), cpu_seconds(leader), load.calls()
    time.sleep(SECONDS)
    calls, cpu, elapsed = load.calls() - calls, cpu_seconds(leader) - cpu, time.monotonic() - began
    print(
        f"{calls / elapsed:,.0f} polls and reports a second, at {1e6 * cpu / calls:,.0f} µs each: "
        f"{cpu / elapsed:.1%} of a core, and {leader.memory_info().rss >> 20:,} MiB.",
        flush=True,
    )
    return cpu / elapsed, calls / elapsed


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as processes:
        measure(processes, int(sys.argv[1]) if sys.argv[1:] else 10_000)
