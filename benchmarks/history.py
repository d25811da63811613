"""History at scale: `--at`, `audit`, a restart, memory, and submissions meanwhile, through a real server.

`--events 10000000` gives the large size. `--keep DIR` keeps the log and its caches for the next run.
"""

import argparse
import gc
import json
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from io import BytesIO
from pathlib import Path

import psutil
from fastavro import parse_schema, schemaless_reader

from clew import Client, Submission
from clew.adapters.avro.registry import PREFIX_BYTES, versions_in
from clew.adapters.bootstrap.replay import Replay
from clew.adapters.history.replica import Replica
from clew.adapters.log.urls import open_log
from tests.processes import Processes, ServerProcess
from tools.long_log import write_long_log

EVENTS_PER_APPLICATION = 17
REPLAYED = 100_000


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def show(what: str, seconds: Iterable[float], target: float | None = None) -> None:
    times = [1000 * each for each in seconds]
    goal = f"  target {target * 1000:,.0f} ms: {'met' if max(times) <= target * 1000 else 'MISSED'}" if target else ""
    print(f"{what:42} median {statistics.median(times):8,.1f} ms  worst {max(times):8,.1f} ms{goal}", flush=True)


def replay_speed(url: str) -> None:
    """Compare replay with bare decoding. They alternate, in CPU time, so that a busy machine slows both alike."""
    schemas = {prefix: parse_schema(each.schema) for prefix, each in versions_in("events").items()}
    replica, bare, whole = Replica(), 0.0, 0.0
    with closing(open_log(url)) as log, closing(log.reader()) as reader:
        while replica.cluster.position < REPLAYED:
            started = time.process_time()
            values = reader.read()
            replica.feed(values)
            # The garbage collection that the replay has deferred must be charged to the replay, not to the bare
            # decoding.
            gc.disable()
            between = time.process_time()
            for value in values:
                schemaless_reader(BytesIO(value[PREFIX_BYTES:]), schemas[value[:PREFIX_BYTES]])
            whole, bare = whole + between - started, bare + time.process_time() - between
            gc.enable()
            if not values:
                break
    count = replica.cluster.position
    verdict = "met" if bare / whole >= 1 / 3 else "MISSED"
    print(f"Replay {count / whole:,.0f} events/s, bare fastavro {count / bare:,.0f}: ", end="")
    print(f"{bare / whole:.2f} of it  target 0.33: {verdict}", flush=True)


def build(folder: Path, url: str, events: int) -> list[str]:
    known = folder / "applications.json"
    if not known.exists():
        known.write_text(json.dumps(write_long_log(url, applications=events // EVENTS_PER_APPLICATION)))
    os.environ["CLEW_HOME"] = str(folder / "server1" / "home")
    memory: list[int] = []
    with Replay(url, None, lambda _: memory.append(psutil.Process().memory_info().rss >> 20)) as replay:
        started = time.process_time()
        replay.build_caches()
        spent, position = time.process_time() - started, replay.position
    sizes = [
        sum(path.stat().st_size for path in folder.rglob(name)) >> 20 for name in ("events.db", "[hi]*.db", "*shot")
    ]
    print(f"{position:,} events in {sizes[0]:,} MiB. Databases {sizes[1]:,} MiB, snapshots {sizes[2]:,} MiB.")
    if len(memory) > 10:
        print(f"Caches built in {spent:,.0f} s of CPU. ", end="")
        print(f"Memory a tenth of the way {memory[len(memory) // 10]} MiB, at the end {memory[-1]} MiB.", flush=True)
    return list(json.loads(known.read_text()))


def submissions(client: Client) -> list[float]:
    times = []
    for _ in range(100):
        started = time.perf_counter()
        app = client.submit_application(Submission(command=["true"]))
        times.append(time.perf_counter() - started)
        client.kill_application(app)
        time.sleep(0.01)
    return times


def measure(cluster: Processes, server: ServerProcess, apps: list[str]) -> None:
    client, rng = cluster.client(), random.Random(0)
    end = client.get_cluster_metrics().position

    def past(position: int) -> float:
        return timed(lambda: client.at(position).get_applications(limit=100))

    print(f"The server's memory: {psutil.Process(server.process.pid).memory_info().rss >> 20} MiB.")
    show("--at, the first, which starts a process", [past(end // 2)], 2)
    show("--at, anywhere", [past(rng.randint(1, end)) for _ in range(12)], 2)
    show("--at, a slider moving back", [past(end // 2 - 700 * step) for step in range(20)], 2)
    show("audit, the first", [timed(lambda: client.audit(apps[0]))])
    subjects = [*apps, "scripted0", "root.team0"]
    show("audit", [timed(lambda each=each: client.audit(each)) for each in subjects], 0.2)
    show("the last 100 events of a user", [timed(lambda: list(client.events(actor="user1", last=100)))])
    show("use over all time, in 240 buckets", [timed(lambda: client.get_use_over_time(buckets=240)) for _ in range(3)])
    show("usage over all time", [timed(client.get_usage) for _ in range(2)])
    show("submissions, alone", submissions(client))
    done = threading.Event()

    def look_back() -> None:
        while not done.is_set():
            past(rng.randint(1, end))
            client.get_applications(search="nothing has this name")

    looking = threading.Thread(target=look_back)
    looking.start()
    show("submissions, during --at and long searches", submissions(client))
    done.set()
    looking.join()
    server.kill()
    show("restart after kill -9", [timed(server.start)], 3)
    show("  of which the server's CPU time", [sum(psutil.Process(server.process.pid).cpu_times()[:2])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Processes((options.keep or Path(scratch)).absolute()) as cluster:
        cluster.folder.mkdir(parents=True, exist_ok=True)
        apps = build(cluster.folder, cluster.log_url, options.events)
        replay_speed(cluster.log_url)
        measure(cluster, cluster.add_server(), apps)


if __name__ == "__main__":
    main()
