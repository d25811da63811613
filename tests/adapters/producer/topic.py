"""The topic of requests as another program sees it, and the outcomes that the log then holds."""

import secrets
from contextlib import closing

from clew.adapters.api_contract import timestamps
from clew.adapters.avro.event_codec import decode
from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.urls import open_log, parse_kafka_url
from clew.adapters.producer import sealing
from clew.adapters.producer.requests import SubmitRequest, encode
from clew.core.applications.spec import ApplicationSpec, Launch
from clew.core.values.units import HOUR
from tests.adapters.log.events import catch_up, wait_until


def submission(request_id, *, user="", env=None, **spec):
    spec = ApplicationSpec(launch=Launch(("true",)), **spec)
    return encode(SubmitRequest(request_id=request_id, user=user, spec=spec, env=env or {}))


def sealed(request, token, cluster_id, *, age=0, life=HOUR, token_id=None):
    sent, key = timestamps.now() - age, sealing.sealing_key(token, cluster_id)
    token_id = token_id or sealing.token_id_of(token)
    return encode(sealing.seal(request, key, token_id, sent, sent + life, secrets.token_bytes(12)))


class Topic:
    def __init__(self, log_url):
        brokers, cluster = parse_kafka_url(log_url)
        self.name, self.connection = f"{cluster}.requests", KafkaClientFactory(brokers)
        self._log = open_log(log_url, create=True)
        self._reader, self._entries = self._log.reader(), []

    def write(self, *values, **options):
        """Returns the offset of the last."""
        with closing(self.connection.producer()) as kafka:
            sends = [kafka.send(self.name, value, b"key", **options) for value in values]
            return [send.get(30).offset for send in sends][-1]

    def events(self, *types):
        for value in catch_up(self._reader):
            self._entries.append(decode(value, len(self._entries) + 1))
        return [entry for entry in self._entries if not types or entry.type in types]

    def outcomes(self, count):
        """Waits until there are so many."""
        kinds = ("RequestAccepted", "RequestRefused", "RecordsRefused")
        wait_until(lambda: len(self.events(*kinds)) >= count)
        return self.events(*kinds)

    def problems(self):
        return [entry.problem for entry in self.events("RequestTopicOpened") if entry.problem]

    def close(self):
        self._reader.close()
        self._log.close()
