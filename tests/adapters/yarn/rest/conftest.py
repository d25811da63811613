from contextlib import ExitStack

import pytest

from clew import LocalCluster
from tests.adapters.yarn.rest.client import RestClient

QUEUES = """
[queues.default]
weight = 2
max_master_share = 1

[queues."team.etl"]
max = "50%"

[queues."team.closed"]
submit = { users = ["bob"] }

[queues.plan]
reservable = true
"""


@pytest.fixture(scope="module")
def queue_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("queues") / "queues.toml"
    path.write_text(QUEUES)
    return path


@pytest.fixture(scope="module")
def cluster(queue_file):
    with LocalCluster(queues=queue_file) as running:
        yield running


@pytest.fixture
def callers(cluster):
    """Makes a caller for a user. What was left running is killed afterwards."""
    admin = cluster.client()
    with ExitStack() as stack:
        yield lambda user: stack.enter_context(RestClient(cluster.url, token=admin.create_token(user=user).token))
    for app in admin.get_applications(states=["ACCEPTED", "RUNNING"]):
        admin.kill_application(app.application_id)


@pytest.fixture
def ann(callers):
    return callers("ann")
