"""How soon a process starts: after its submission, on each log, and after its reservation's time on a full cluster.

The server and the agent are processes of their own. Each job prints the clock as its first act.
"""

import statistics
import tempfile
import time
import uuid
from pathlib import Path

from clew import Client, ReservationDefinition, ReservationStage, Resource, Submission
from tests.processes import Processes, output, running
from tools.broker import broker

JOBS = 200
CLOCK = ["date", "+%s%N"]
IGNORES_TERM = ["sh", "-c", "trap '' TERM; while :; do sleep 1; done"]


def started_ms(client: Client, submission: Submission) -> float:
    app = client.submit_application(submission)
    client.wait_for_application(app, timeout=60)
    return int(output(client, client.get_containers(app)[0])) / 1e6


def submissions(client: Client) -> str:
    delays = []
    for _ in range(JOBS):
        before = time.time() * 1000
        delays.append(started_ms(client, Submission(command=CLOCK)) - before)
    return f"median {statistics.median(delays):.1f} ms, p99 {statistics.quantiles(delays, n=100)[98]:.1f} ms"


def reservations(client: Client) -> str:
    """The borrowers ignore TERM, which is the worst case."""
    borrower, delays = client.submit_application(Submission(command=IGNORES_TERM, tasks=4)), []
    for _ in range(3):
        running(client, borrower, 4)
        start = (int(time.time()) + 3) * 1000
        stage = ReservationStage(capability=Resource(), num_containers=1, duration_ms=10_000)
        definition = ReservationDefinition(arrival=start, deadline=start + 10_000, stages=(stage,))
        booked = client.submit_reservation("default", definition)
        delays.append(started_ms(client, Submission(command=CLOCK, reservation_id=booked)) - start)
        client.delete_reservation(booked)
    return f"worst of three {max(delays):.0f} ms"


def measure(name: str, log_url: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder), log_url) as cluster:
        queues = Path(folder, "queues.toml")
        queues.write_text("[queues.default]\nreservable = true\n")
        cluster.add_server("--queues", queues)
        cluster.add_agent()
        print(f"{name}: submission to process start (target: 100 ms, embedded): {submissions(cluster.client())}")
        print(f"{name}: reservation's time to process start (target: 2,000 ms): {reservations(cluster.client())}")
        cluster.clear()


if __name__ == "__main__":
    measure("SQLite", None)
    with broker() as address:
        measure("Kafka", f"kafka://{address}/start-{uuid.uuid4().hex[:8]}")
