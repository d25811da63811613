"""Durable submissions a second on Kafka, and how soon writes resume after the leader stops, dies or hangs.

Two `clew serve` processes, one broker and the load all run on this machine. Each failover is timed from the signal
to a client's next acknowledged submission, first on a new log and then after the load has given it a history.
"""

import argparse
import asyncio
import secrets
import signal
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psutil
import uvloop

from clew import Client, Submission
from clew.adapters.api_contract import timestamps
from clew.adapters.api_contract.requests import Submit
from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.urls import parse_kafka_url
from clew.adapters.producer import sealing
from clew.adapters.producer.requests import KillRequest, PlainRequest, SubmitRequest, encode
from clew.adapters.serialization import to_json
from clew.core.ids import ApplicationId
from clew.core.values.units import HOUR
from tests.processes import Processes, ServerProcess, eventually
from tools.broker import broker

JOB = Submission(command=["python", "train.py", "--epochs", "10"])
CONNECTIONS = 128
RATE_TARGET = 1_000
FAILURES = {"clean stop": (signal.SIGTERM, 1.0), "crash": (signal.SIGKILL, 5.0), "hang": (signal.SIGSTOP, 5.0)}


class Bench:
    def __init__(self, cluster: Processes) -> None:
        self.cluster = cluster
        self.client: Client = cluster.client()
        self.missed = False

    @property
    def leader(self) -> ServerProcess:
        self.client.create_application()
        url = self.client.get_cluster_metrics().leader
        return next(server for server in self.cluster.servers if server.url == url)

    def report(self, what: str, figure: str, target: str, met: bool) -> None:
        self.missed |= not met
        print(f"{what:<52}{figure:<42}target {target:<9}{'met' if met else 'MISSED'}", flush=True)

    def failovers(self, rounds: int) -> None:
        events = self.client.get_cluster_metrics().position
        for failure, (number, target) in FAILURES.items():
            times = [self._resume_time(number) for _ in range(rounds)]
            figure = f"{statistics.median(times):.2f} s (worst of {rounds}: {max(times):.2f} s)"
            self.report(
                f"Writes resume after a {failure}, {events:,} events", figure, f"{target:g} s", max(times) <= target
            )

    def _resume_time(self, number: int) -> float:
        leader, before = self.leader, self.client.submit_application(JOB)
        for server in self.cluster.servers:
            with Client(server.url, token=server.token, patience=60) as one:
                eventually(lambda: one.get_cluster_metrics().position >= self.client.get_cluster_metrics().position)
        started = time.perf_counter()
        leader.signal(number)
        while self.client.submit_application(JOB).cluster_timestamp == before.cluster_timestamp:
            pass
        seconds = time.perf_counter() - started
        leader.stop() if number == signal.SIGTERM else leader.kill()
        leader.start()
        return seconds

    def rate(self, interface: str, count: int, load: Callable[[], object]) -> None:
        process, wanted = psutil.Process(self.leader.process.pid), self._count("ACCEPTED") + count
        started, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
        load()
        self._wait_for("ACCEPTED", wanted)
        rate, each = count / (time.perf_counter() - started), (sum(process.cpu_times()[:2]) - cpu) / count
        figure = f"{rate:,.0f} a second ({each * 1e6:.0f} us of leader's CPU)"
        self.report(f"Durable submissions by {interface}", figure, f"{RATE_TARGET:,}", rate >= RATE_TARGET)

    def by_http(self, count: int) -> None:
        leader = self.leader
        host, port = leader.url.removeprefix("http://").split(":")
        head = f"POST /v1/applications HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {leader.token}\r\n".encode()
        bodies = [to_json(Submit(JOB.spec(), request_id=secrets.token_hex(12))) for _ in range(count)]

        async def submit_some() -> None:
            reader, writer = await asyncio.open_connection(host, int(port))
            while bodies:
                body = bodies.pop()
                writer.write(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
                if b" 200 " not in (reply := await reader.readuntil(b"\r\n\r\n")):
                    raise RuntimeError(reply.decode())
                await reader.readexactly(int(reply.partition(b"content-length:")[2].split()[0]))
            writer.close()

        async def submit_all() -> None:
            await asyncio.gather(*(submit_some() for _ in range(CONNECTIONS)))

        self.rate("HTTP", count, lambda: uvloop.run(submit_all()))

    def by_topic(self, count: int) -> None:
        spec = JOB.spec()
        records = self._sealed([SubmitRequest(request_id=secrets.token_hex(12), spec=spec) for _ in range(count)])
        self.rate("topic, sealed", count, lambda: self._write(records))

    def end_all(self) -> None:
        """Turn the waiting applications into history."""
        count, term = self._count("ACCEPTED"), self.client.create_application()
        apps = [ApplicationId.of(term.cluster_timestamp, number) for number in range(1, term.number)]
        self._write(self._sealed([KillRequest(request_id=app, application_id=app) for app in apps]))
        eventually(lambda: self._count("ACCEPTED") < count / 100 or time.sleep(0.1), 600)

    def _sealed(self, requests: list[PlainRequest]) -> list[bytes]:
        token, now = self.leader.token, timestamps.now()
        key, token_id = (
            sealing.sealing_key(token, self.client.get_cluster_metrics().cluster_id),
            sealing.token_id_of(token),
        )
        seals = (
            sealing.seal(encode(each), key, token_id, now + n, now + HOUR, secrets.token_bytes(12))
            for n, each in enumerate(requests)
        )
        return [encode(each) for each in seals]

    def _write(self, records: list[bytes]) -> None:
        brokers, name = parse_kafka_url(self.cluster.log_url)
        with closing(KafkaClientFactory(brokers).producer()) as kafka:
            for send in [kafka.send(f"{name}.requests", record) for record in records]:
                send.get(60)

    def _count(self, state: str) -> int:
        return self.client.get_cluster_metrics().applications[state]

    def _wait_for(self, state: str, count: int) -> None:
        # Each such query counts the live applications, on the thread that is being measured.
        eventually(lambda: self._count(state) >= count or time.sleep(0.2), 600)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--submissions", type=int, default=8_000, help="by each interface, and at most 45,000")
    parser.add_argument("--rounds", type=int, default=1, help="of each kind of failover")
    options = parser.parse_args()
    with (
        broker() as address,
        tempfile.TemporaryDirectory() as folder,
        Processes(Path(folder), f"kafka://{address}/bench-{uuid.uuid4().hex[:8]}") as cluster,
    ):
        cluster.add_server()
        cluster.add_server()
        bench = Bench(cluster)
        bench.failovers(options.rounds)
        bench.by_http(options.submissions)
        bench.by_topic(options.submissions)
        bench.end_all()
        bench.failovers(options.rounds)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
