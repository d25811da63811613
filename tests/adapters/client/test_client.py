"""The calls that no command makes."""

from datetime import datetime, timedelta

import pytest

from clew import LocalCluster, Submission
from tests.processes import running


@pytest.fixture
def client(tmp_path):
    (tmp_path / "queues.toml").write_text('[queues.default]\n[queues."lab.vision"]\nmin = "25%"\nmax = "50%"\n')
    with LocalCluster(queues=tmp_path / "queues.toml") as cluster:
        yield cluster.client()


def test_the_queue_tree_is_read_a_level_at_a_time(client):
    assert [each.name for each in client.get_root_queue_infos()] == ["root.default", "root.lab"]
    assert [each.name for each in client.get_child_queue_infos("lab")] == ["root.lab.vision"]


def test_a_pools_metadata_gives_each_type_of_resource(client):
    running(client, client.submit_application(Submission(command=["sleep", "600"], queue="lab.vision", tasks=6)), 4)

    pool = client.get_pool_metadata("lab.vision")

    vcores = pool.resources["vcores"]
    assert (pool.pool_name, list(pool.resources)) == ("root.lab.vision", ["memory_mb", "vcores"])
    assert (vcores.min, vcores.max, vcores.used, vcores.desired) == (2, 4, 4, 6)


def test_a_deadline_that_is_brought_forward_ends_the_application(client):
    app = client.submit_application(Submission(command=["sleep", "600"], lifetime_ms=3_600_000))

    client.update_application_deadline(app, datetime.now() + timedelta(seconds=2))

    assert client.wait_for_application(app, timeout=60).state == "KILLED"
