"""What an array costs as it grows: to accept, to keep, and to run.

The targets: a 100,000-task array is accepted in under 100 ms, and the leader's memory does not follow an array's size.
The first part uses a real server. The second runs a whole array through the core, with 100 tasks at once and a random
half of them failing, and its times are CPU time.
"""

import gc
import random
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from clew import Submission
from clew.adapters.avro.event_codec import CHAIN_START
from clew.adapters.avro.journal import AvroJournal
from clew.adapters.bootstrap import gc_tuning
from clew.adapters.serialization import to_json
from clew.core.access.caller import CLEW
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.reports import GetApplication
from clew.core.applications.rerun_decisions import plan_rerun
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.commands.engine import Engine
from clew.core.ids import ApplicationId, IdIssuer
from clew.core.nodes.commands import RegisterNode, ReportNode
from clew.core.nodes.protocol import ContainerStatus, NodeDescription, NodeStatus
from clew.core.queries.base import QueryContext
from clew.core.resources import Resource
from clew.core.state.cluster import Cluster
from clew.core.values.units import DAY
from tests.processes import Processes

SIZES = 1_000, 100_000
ARRAYS = 1_000
AT_ONCE = 100
NOW = 20_000 * DAY


def accept(size: int) -> str:
    """The arrays wait, since there is no node. Each has its own indexes, so none is found already parsed."""
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as cluster:
        server, client = psutil.Process(cluster.add_server().process.pid), cluster.client()
        client.submit_application(Submission(command=["true"]))
        before, delays = server.memory_info().rss, []
        for first in range(ARRAYS):
            submission, began = Submission(command=["true"], array=f"{first}-{first + size - 1}"), time.perf_counter()
            client.submit_application(submission)
            delays.append((time.perf_counter() - began) * 1000)
        each = (server.memory_info().rss - before) / ARRAYS / 1024
    return f"accepted in {statistics.median(delays):.1f} ms (worst {max(delays):.0f}), and {each:.1f} KiB of the leader"


def run(size: int) -> str:
    cluster, ids, chance = Cluster(), IdIssuer(1_700_000_000_000), random.Random(1)
    journal = AvroJournal(cluster, CHAIN_START)
    engine, store = Engine(cluster, journal), cluster.finished_store
    node = NodeDescription(name="node", instance="", host="node", capacity=Resource(2**20, 1_000))
    engine.execute(RegisterNode(node), CLEW, NOW)
    spec = ApplicationSpec(launch=Launch(("work",)), array=f"0-{size - 1}", max_parallel=AT_ONCE)
    engine.execute(SubmitApplication(application_id := ids.issue(ApplicationId), spec), CLEW, NOW)
    app, view = cluster.application(application_id), QueryContext(cluster, CLEW, NOW, engine.volatile)
    seconds, state_bytes, report_bytes = 0.0, 0, 0
    while app.live:
        began = time.process_time()
        engine.advance(NOW)
        seconds += time.process_time() - began
        state_bytes = max(state_bytes, len(to_json(app)))
        report_bytes = max(report_bytes, len(to_json(GetApplication(app.id).answer(view))))
        ends = tuple(
            ContainerStatus(container_id=each, started=True, exit_status=chance.randrange(2)) for each in app.containers
        )
        began = time.process_time()
        engine.execute(ReportNode("node", "", NodeStatus(containers=ends)), CLEW, NOW)
        seconds += time.process_time() - began
        journal.take()
        # A server moves what has ended to its archive.
        store.forget(store.unarchived)
        store.unarchived.clear()
    events = cluster.position
    spec, omitted = plan_rerun(cluster, CLEW, app, failed_only=True)
    engine.execute(SubmitApplication(ids.issue(ApplicationId), spec, rerun_of=app.id, omitted=omitted), CLEW, NOW)
    rerun_bytes = sum(len(record.value) for record in journal.take())
    return (
        f"{seconds / size * 1e6:.0f} µs and {events / size:.1f} events a task; at most {state_bytes / 1024:.0f} KiB in "
        f"a snapshot and {report_bytes:,} bytes in a report; rerunning the failed logs {rerun_bytes:,} bytes"
    )


if __name__ == "__main__":
    for size in (1, *SIZES):
        print(f"{size:>7,} tasks: {accept(size)}")
    gc.set_threshold(*gc_tuning.THRESHOLDS)
    for size in SIZES:
        print(f"{size:>7,} tasks: {run(size)}")
