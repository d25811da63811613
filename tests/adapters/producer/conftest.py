from contextlib import closing

import pytest

from clew import LocalCluster
from tests.adapters.producer.topic import Topic


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "home"))
    for name in ("CLEW_TOKEN", "CLEW_USER", "CLEW_LOG", "CLEW_SERVER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def topic(kafka_url):
    with closing(Topic(kafka_url)) as opened:
        yield opened


@pytest.fixture
def start(kafka_url, tmp_path):
    """Makes a cluster on the test's log. Each has the same home, so one can follow another."""
    return lambda nodes=0, **options: LocalCluster(nodes, log=kafka_url, home=tmp_path / "home", **options)
