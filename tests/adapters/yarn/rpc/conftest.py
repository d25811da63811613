from contextlib import ExitStack

import pytest

from tests.adapters.yarn.rpc.client import RpcClient
from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.processes import eventually


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory):
    with YarnCluster(tmp_path_factory.mktemp("yarn")) as cluster:
        cluster.add_server()
        cluster.add_agent("plain")
        cluster.add_agent("fast", "--label", "ssd", "--rack", "/rack2")
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Two nodes of 4 GiB and 4 vcores, with nothing running on them."""
    yield shared_cluster
    admin = shared_cluster.client()
    for app in admin.get_applications(states=["ACCEPTED", "RUNNING"]):
        admin.kill_application(app.application_id)
    eventually(lambda: not admin.get_cluster_metrics().containers)
    assert "Traceback" not in shared_cluster.servers[0].output


@pytest.fixture
def connect():
    """Opens connections that are closed after the test."""
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(RpcClient(server))


@pytest.fixture
def ann(cluster, connect):
    """A connection of a user who is no administrator."""
    return connect(cluster.servers[0]).log_in(cluster.client().create_token(user="ann").token)
