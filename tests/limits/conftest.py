"""Each limit that the manual states, tried at the limit and just past it.

The numbers are written out as the manual gives them, and not imported, so that a change to either is noticed.
"""

import pytest

from clew import LocalCluster


@pytest.fixture(scope="module")
def shared_cluster():
    with LocalCluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """One node of 8 GiB and 8 vcores, with no live application."""
    yield shared_cluster
    client = shared_cluster.client()
    for app in client.get_applications(states=["ACCEPTED", "RUNNING"]):
        client.kill_application(app.application_id)


@pytest.fixture
def client(cluster):
    return cluster.client()
