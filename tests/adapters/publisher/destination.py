"""Publishers and consumers on a real broker."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.kafka.derived_topics import DerivedTopics
from clew.adapters.log.kafka.topics import exists
from clew.adapters.log.urls import parse_kafka_url
from clew.adapters.publisher.publisher import Publisher
from clew.adapters.publisher.settings import PublishSettings
from clew.adapters.publisher.topics import TOPICS
from clew.core.errors import LogError
from tests.adapters.log.raw_kafka import stored
from tests.adapters.publisher.consumer import Consumed, decode_avro
from tests.processes import eventually


class Destination:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.brokers, self.prefix = parse_kafka_url(url)
        self.clients = KafkaClientFactory(self.brokers)

    def publisher(self, log_url, **settings):
        return Publisher(log_url, PublishSettings(to=self.url, **settings), self.folder / "publisher-cache")

    @contextmanager
    def publishing(self, log_url, **settings):
        """A publisher on a thread. `outcome` is the future of its `run`."""
        publisher = self.publisher(log_url, **settings)
        with ThreadPoolExecutor() as threads:
            publisher.outcome = threads.submit(publisher.run)
            try:
                yield publisher
            finally:
                publisher.stop()

    def publish(self, recording, **settings):
        """Publish all that the recording's world has logged."""
        recording.write()
        with self.publishing(recording.url, **settings) as publisher:
            reach(publisher, len(recording.world.log))

    def position(self):
        """That of the stored checkpoint."""
        name = f"{self.prefix}.publisher"
        with self.clients.admin() as admin:
            if not exists(admin, name):
                return 0
        with closing(DerivedTopics(self.brokers, name)) as topics:
            try:
                return json.loads(topics.checkpoint() or "{}").get("position", 0)
            except LogError:
                return 0

    def messages(self, suffix):
        return stored(self.clients, f"{self.prefix}.{suffix}")

    def consume(self, decode=decode_avro):
        consumed = Consumed()
        for topic in TOPICS:
            for message in self.messages(topic.suffix):
                consumed.add(topic.suffix, message.key.decode(), message.value and decode(message.value))
        return consumed

    def delete(self, *suffixes):
        names = [f"{self.prefix}.{suffix}" for suffix in suffixes]
        with self.clients.admin() as admin:
            admin.delete_topics(names)
            eventually(lambda: not any(exists(admin, name) for name in names))


def reach(publisher, position):
    eventually(
        lambda: publisher.outcome.result() if publisher.outcome.done() else publisher.status.position >= position
    )
