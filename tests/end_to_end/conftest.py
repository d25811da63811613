import uuid

import pytest

from tests.processes import Processes

QUEUES = """
[queues.default]
[queues.prod]
weight = 6
reservable = true
[queues.adhoc]
"""


@pytest.fixture(scope="session", params=["sqlite", pytest.param("kafka", marks=pytest.mark.kafka)])
def shared_cluster(request, tmp_path_factory):
    """A server and two agents of 4 GiB and 4 vcores. No two of them share a folder."""
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "queues.toml").write_text(QUEUES)
    on_kafka = request.param == "kafka"
    log_url = f"kafka://{request.getfixturevalue('kafka')}/test-{uuid.uuid4().hex[:12]}" if on_kafka else None
    with Processes(folder, log_url) as cluster:
        cluster.add_server("--queues", folder / "queues.toml")
        cluster.add_agent("one")
        cluster.add_agent("two", "--label", "ssd")
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Idle at the start of each test."""
    yield shared_cluster
    shared_cluster.clear()


@pytest.fixture
def client(cluster):
    return cluster.client()
