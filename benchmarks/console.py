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

from clew import LocalCluster, Resource, Submission
from clew.adapters.traces.swf_history import swf_trace
from clew.adapters.transfer.draft import draft
from clew.adapters.transfer.recorder import Recorder
from clew.adapters.transfer.source import Source
from clew.core.leadership import Origin

TARGET_MS = 300
TARGET_APPLICATIONS = 100_000
REQUESTS = 9
"""For each page."""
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
    with draft(url) as writer:
        recorder = Recorder(writer)
        for step in swf_trace(Source(folder / "jobs.swf")).steps:
            if not recorder.cluster.position:
                recorder.begin(Origin.LIVE, "benchmark", step.time)
            recorder.engine.record(step.decide(recorder.cluster), step.time, step.actor)
            recorder.cluster.changes.clear()
            recorder.settle()
        recorder.finish()


def pages(cluster: LocalCluster) -> dict[str, str]:
    client = cluster.client()
    (old,) = client.get_applications(until=int(time.time() - SECONDS / 2) * 1000, limit=1)
    client.drain_node("machine")
    cluster.add_node(Resource(8192, 8))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--applications", type=int, default=TARGET_APPLICATIONS)
    applications = parser.parse_args().applications
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/events.db"
        write_history(Path(folder), url, applications)
        with LocalCluster(0, log=url) as cluster, httpx.Client(base_url=cluster.url, timeout=600) as http:
            http.headers["Authorization"] = f"Bearer {cluster.token}"
            print(f"{applications:,} applications in history. Milliseconds for each page, against {TARGET_MS}:")
            print(f"{'':30}{'first':>8}{'median':>8}{'worst':>8}")
            for name, address in pages(cluster).items():
                first, *rest = (
                    1000 * http.get(address).raise_for_status().elapsed.total_seconds() for _ in range(1 + REQUESTS)
                )
                verdict = "met" if max(rest) <= TARGET_MS else "MISSED"
                print(f"{name:30}{first:8.0f}{statistics.median(rest):8.0f}{max(rest):8.0f}  {verdict}")


if __name__ == "__main__":
    main()
