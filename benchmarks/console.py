"""How long the console's live pages take with a long history. The target is 300 ms or less with 100,000 applications.

The history is written as a workload of 30 days, and then a real server leads it, with some work running and waiting.
"""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from clew import Submission
from clew.adapters.export_import.input_file import InputFile
from clew.adapters.export_import.new_log import new_log
from clew.adapters.export_import.recorder import Recorder
from clew.adapters.traces.swf_trace import MACHINE, swf_trace
from clew.core.state.leadership import Origin
from tests.processes import Daemon, Processes, ServerProcess, eventually

TARGET_MS = 300
TIMEOUT = 1_800
REQUESTS = 9
"""The number of timed requests for each page."""
SECONDS = 30 * 86_400
LONGEST_JOB = 3_600


def write_history(folder: Path, url: str, applications: int) -> None:
    rng = random.Random(1)
    lines = [f"; UnixStartTime: {int(time.time()) - SECONDS - 2 * LONGEST_JOB}", "; MaxProcs: 1024"]
    for number in range(1, applications + 1):
        submit, wait, run = number * SECONDS // applications, rng.randrange(600), rng.randrange(1, LONGEST_JOB)
        cores, user, queue = rng.choice([1, 2, 4, 8]), rng.randrange(1, 50), rng.randrange(1, 11)
        lines.append(f"{number} {submit} {wait} {run} {cores} -1 -1 {cores} -1 2097152 1 {user} 1 -1 {queue} -1 -1 -1")
    (folder / "jobs.swf").write_text("\n".join(lines))
    with new_log(url) as writer:
        recorder = Recorder(writer)
        for step in swf_trace(InputFile(folder / "jobs.swf")).steps:
            if not recorder.cluster.position:
                recorder.begin(Origin.LIVE, "benchmark", step.time)
            recorder.engine.record(step.decide(recorder.cluster), step.time, step.actor)
            recorder.cluster.changes.clear()
            recorder.take_finished()
        recorder.finish()


def pages(cluster: Processes) -> dict[str, str]:
    client = cluster.client()
    (old,) = client.get_applications(until=int(time.time() - SECONDS / 2) * 1000, limit=1)
    # The history's node has no agent. Until the server knows that, a page would wait for output from it.
    eventually(lambda: client.get_node_report(MACHINE).state == "LOST")
    cluster.add_agent(memory="8G", vcores=8)
    job = Submission(command=["sh", "-c", "seq 1000; exec sleep 600"], queue=old.queue, tasks=2)
    live = [client.submit_application(job) for _ in range(200)]
    return {
        "overview": "/",
        "overview of all history": "/?span=all",
        "queues": "/queues",
        "applications": "/apps",
        "applications, half way back": f"/apps?before={old.application_id}",
        "a search that finds nothing": "/apps?search=no-such-name",
        "a filter that finds nothing": f"/apps?state=failed&queue={old.queue}",
        "a running application": f"/apps/{live[0]}",
        "a waiting application": f"/apps/{live[-1]}",
        "an old application": f"/apps/{old.application_id}",
        "nodes": "/nodes",
        "reservations": "/reservations",
        "events": "/events",
        "events of a rare type": "/events?type=NodeLost",
        "metrics": "/metrics",
    }


def serve(cluster: Processes) -> ServerProcess:
    """Start a server, and wait until it has read and indexed the log."""
    server = ServerProcess(cluster.folder / "server", ["serve", "--log", cluster.log_url, "--node-timeout", "10s"], {})
    cluster.servers.append(server)
    Daemon.start(server)
    eventually(server.is_ready, timeout=TIMEOUT)
    cluster.client(patience=TIMEOUT).get_use_over_time()
    return server


def cpu_seconds(server: ServerProcess) -> float:
    """The CPU time of the server and its history processes."""
    process = psutil.Process(server.process.pid)
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))


def measure(server: ServerProcess, addresses: dict[str, str]) -> None:
    print(f"{'':30}{'first':>8}{'median':>8}{'worst':>8}{'CPU':>8}")
    headers = {"Authorization": f"Bearer {server.token}"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=TIMEOUT) as http:
        for name, address in addresses.items():
            first, before = http.get(address).elapsed.total_seconds(), cpu_seconds(server)
            rest = [http.get(address).raise_for_status().elapsed.total_seconds() for _ in range(REQUESTS)]
            figures = first, statistics.median(rest), max(rest), (cpu_seconds(server) - before) / REQUESTS
            verdict = "met" if 1000 * max(rest) <= TARGET_MS else "MISSED"
            print(f"{name:30}{''.join(f'{1000 * each:8.0f}' for each in figures)}  {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--applications", type=int, default=20_000, help="the target is for 100000")
    applications = parser.parse_args().applications
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder)) as cluster:
        write_history(Path(folder), cluster.log_url, applications)
        server = serve(cluster)
        print(f"{applications:,} applications in history. Milliseconds for each page, against {TARGET_MS} at 100,000:")
        measure(server, pages(cluster))


if __name__ == "__main__":
    main()
