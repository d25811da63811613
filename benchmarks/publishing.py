"""The publisher on a real broker: its latency, whether it keeps up with a leader, and its memory on a long log.

`--events N` sets the length of that log.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
import uuid
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil
import uvloop

from benchmarks.history import EVENTS_PER_APPLICATION
from benchmarks.overload import submit_until
from clew import Submission
from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.log.urls import parse_kafka_url
from tests.adapters.publisher.test_processes import metric
from tests.processes import Daemon, Processes, ServerProcess, eventually, free_port
from tools.broker import broker
from tools.long_log import write_long_log

SUBMISSIONS = 200
CALLERS = 32
LOAD_SECONDS = 20


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def latency(cluster: Processes, to: str) -> str:
    """From the reply to a submission, which follows its commit, until a `read_committed` consumer has its report."""
    (brokers, prefix), client, delays = parse_kafka_url(to), cluster.client(), []
    with closing(Cursor(KafkaClientFactory(brokers), f"{prefix}.applications")) as cursor:
        for _ in range(SUBMISSIONS):
            key = client.submit_application(Submission(command=["true"])).encode()
            committed = time.perf_counter()
            while not any(each.key == key for each in cursor.poll(1, 100)):
                assert time.perf_counter() - committed < 60, "It was never published."
            delays.append(1000 * (time.perf_counter() - committed))
            time.sleep(0.05)
    median, p99 = statistics.median(delays), statistics.quantiles(delays, n=100)[98]
    return f"median {median:.0f} ms, p99 {p99:.0f} ms  target 100 ms: {verdict(median <= 100)}"


async def under_load(cluster: Processes, server: ServerProcess) -> str:
    client, leader, replies = cluster.client(), psutil.Process(server.process.pid), Counter[str]()
    [publisher] = [each for each in leader.children() if "publisher_process" in str(each.cmdline())]
    before, deadline = [sum(each.cpu_times()[:2]) for each in (leader, publisher)], time.monotonic() + LOAD_SECONDS
    callers, lags = asyncio.gather(*(submit_until(deadline, server, replies) for _ in range(CALLERS))), []
    while not callers.done():
        await asyncio.sleep(1)
        lags.append(await asyncio.to_thread(metric, server.url, "clew_publisher_lag_seconds", server.token))
    await callers
    position = client.get_cluster_metrics().position
    eventually(lambda: metric(server.url, "clew_publisher_position", server.token) >= position, 600)
    led, published = (sum(each.cpu_times()[:2]) - was for each, was in zip((leader, publisher), before, strict=True))
    accepted = sum(count for reply, count in replies.items() if reply.startswith("2"))
    return (
        f"{accepted / LOAD_SECONDS:,.0f} submissions/s, lag median {statistics.median(lags):.2f} s, worst "
        f"{max(lags):.2f} s, and {published / led:.2f} of the leader's CPU time  "
        f"target under 1: {verdict(published < led)}"
    )


def beside_a_leader(name: str, log_url: str | None, to: str) -> None:
    with tempfile.TemporaryDirectory() as folder, Processes(Path(folder), log_url) as cluster:
        server = cluster.add_server("--publish", "--publish-to", to)
        eventually(lambda: metric(server.url, "clew_publisher_position", server.token) > 0)
        print(f"{name}: commit to published record: {latency(cluster, to)}", flush=True)
        print(f"{name}: at the leader's full rate: {uvloop.run(under_load(cluster, server))}", flush=True)


def long_log(to: str, events: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        url, port = f"sqlite:///{folder}/events.db", free_port()
        write_long_log(url, applications=events // EVENTS_PER_APPLICATION + 1_000)
        daemon = Daemon(Path(folder, "publisher"), ["publish", "--log", url, "--to", to, "--metrics-port", port], {})
        process, peaks, started = psutil.Process(daemon.start().process.pid), [0, 0], time.monotonic()
        try:
            while (position := metric(f"http://127.0.0.1:{port}", "clew_publisher_position")) < events:
                daemon.require_alive()
                assert time.monotonic() - started < 3_600, "It never reached the end."
                stage = position > events / 10
                peaks[stage] = max(peaks[stage], process.memory_info().rss >> 20)
                time.sleep(0.5)
            cpu = sum(process.cpu_times()[:2])
        finally:
            daemon.kill()
    print(f"A log of whole jobs: {position / cpu:,.0f} events for each second of CPU time.")
    print(
        f"Peak memory up to {events // 10:,} events {peaks[0]} MiB, and from there to {events:,} {peaks[1]} MiB  "
        f"target flat, within a tenth: {verdict(peaks[1] <= 1.1 * peaks[0])}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    events = parser.parse_args().events
    with broker() as address:

        def new_url() -> str:
            return f"kafka://{address}/publishing-{uuid.uuid4().hex[:8]}"

        beside_a_leader("SQLite", None, new_url())
        beside_a_leader("Kafka", url := new_url(), url)
        long_log(new_url(), events)


if __name__ == "__main__":
    main()
