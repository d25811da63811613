from contextlib import closing

import pytest

from clew.adapters.log.kafka.client_factory import KafkaClientFactory
from clew.adapters.log.urls import open_log


@pytest.fixture
def log(log_url):
    with closing(open_log(log_url, create=True)) as log:
        yield log


@pytest.fixture
def cluster(kafka_url):
    return kafka_url.rpartition("/")[2]


@pytest.fixture
def topic(cluster):
    return f"{cluster}.events"


@pytest.fixture
def clients(kafka):
    return KafkaClientFactory(kafka.split(","))


@pytest.fixture
def admin(clients):
    with clients.admin() as admin:
        yield admin
