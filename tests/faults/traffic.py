"""Submits jobs steadily, by HTTP and by the requests topic, and afterwards checks that each took effect once."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from clew import Resource, Submission, UnavailableError
from clew.adapters.avro.event_codec import decode
from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.kafka.cursor import Cursor
from clew.adapters.log.urls import open_log, parse_kafka_url
from clew.adapters.producer.producer import Producer
from tests.adapters.log.events import read_all
from tests.processes import eventually

PAUSE = 0.4


class Traffic:
    def __init__(self, cluster):
        self._cluster, self._starts = cluster, cluster.folder / "starts"
        self._client, self._producer = cluster.client(), Producer(cluster.log_url, token=cluster.servers[0].token)
        self._stopped, self._threads = threading.Event(), ThreadPoolExecutor(2)
        self.by_http, self.by_topic = {}, {}
        """What was acknowledged, by request id."""

    def __enter__(self):
        self._senders = [
            self._threads.submit(self._send, "http", self._client.submit_application, self.by_http),
            self._threads.submit(self._send, "topic", self._producer.submit, self.by_topic),
        ]
        return self

    def __exit__(self, *exception):
        self._stopped.set()
        self._threads.shutdown()
        self._producer.close()

    def job(self, name, seconds=0.3):
        """A job that records each start of its container in a file, as evidence that is independent of the log."""
        command = ["sh", "-c", f'echo "$CLEW_CONTAINER_ID" >> "$0"; exec sleep {seconds}', self._starts]
        return Submission(command=command, resource=Resource(64, 1), name=name, request_id=name)

    def _send(self, way, submit, acknowledged):
        for number in itertools.count():
            name = f"{way}-{number}"
            while name not in acknowledged:
                if self._stopped.wait(PAUSE):
                    return
                with suppress(UnavailableError):
                    acknowledged[name] = submit(self.job(name))

    def wait_until_flowing(self):
        """Wait until a job submitted after this call has run, both by HTTP and by topic."""
        for way, acknowledged in ("http", self.by_http), ("topic", self.by_topic):
            name = f"{way}-{len(acknowledged) + 1}"
            eventually(lambda: name in acknowledged or self._sender_failure(), 120)  # noqa: B023
            app = acknowledged[name] if way == "http" else self._producer.wait(name, 120).application_id
            assert self._client.wait_for_application(app, 120).final_status == "SUCCEEDED"

    def _sender_failure(self):
        return [sender.result() for sender in self._senders if sender.done()]

    def finish(self):
        """Stop, wait for all the jobs, check every guarantee, and return the log's events."""
        self._stopped.set()
        for sender in self._senders:
            sender.result()
        accepted = {name: self._producer.wait(name, 120).application_id for name in self.by_topic}
        for app in [*self.by_http.values(), *accepted.values()]:
            assert self._client.wait_for_application(app, 120).final_status == "SUCCEEDED"
        records = self._records_on_the_topic()
        with closing(open_log(self._cluster.log_url)) as log:
            entries = [decode(value, position) for position, value in enumerate(read_all(log), 1)]

        submitted = [(entry.spec.name, entry.application_id) for entry in of_type(entries, "ApplicationSubmitted")]
        assert repeated(name for name, _ in submitted) == repeated(app for _, app in submitted) == []
        assert (self.by_http | accepted).items() <= set(submitted)

        answered = [entry.offset for entry in of_type(entries, "RequestAccepted")]
        assert answered == records[: len(answered)]
        assert not of_type(entries, "RequestRefused", "RecordsRefused", "NodeLost")

        starts = self._starts.read_text().split()
        assert repeated(starts) == []
        assert {entry.container_id for entry in of_type(entries, "ContainerStarted")} <= set(starts)

        epoch = 1
        for entry in entries:
            epoch = entry.leader_epoch if entry.type == "LeaderElected" else epoch
            assert entry.epoch == epoch
        return entries

    def _records_on_the_topic(self):
        brokers, name = parse_kafka_url(self._cluster.log_url)
        with closing(Cursor(KafkaClientFactory(brokers), f"{name}.requests")) as cursor:
            return [message.offset for batch in iter(cursor.read, []) for message in batch]


def of_type(entries, *types):
    return [entry for entry in entries if entry.type in types]


def repeated(items):
    return [item for item, count in Counter(items).items() if count > 1]
