"""Queries about the past through a real server. A paused process stands for one that has a long replay to do."""

import select
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from tests.processes import Processes, eventually


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("abandoned")) as cluster:
        cluster.add_server()
        yield cluster
        assert "Traceback" not in cluster.servers[0].output


@pytest.fixture
def paused(cluster):
    """The processes that answer about the past, which have been started and then paused."""
    cluster.client().at(1).get_cluster_metrics()
    workers = [each for each in psutil.Process(cluster.servers[0].process.pid).children() if each.is_running()]
    for worker in workers:
        worker.suspend()
    yield workers
    for worker in workers:
        if worker.is_running():
            worker.kill()


def unanswered(cluster, path, token):
    connection = socket.create_connection(("127.0.0.1", urlsplit(cluster.urls).port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    return connection


def has_a_question(worker):
    with open(f"/proc/{worker.pid}/fd/0", "rb", buffering=0) as questions:
        return bool(select.select([questions], [], [], 0)[0])


@pytest.mark.parametrize("path", ["/v1/nodes?at=1", "/v1/usage", "/nodes?at=1"])
def test_the_work_for_a_caller_who_has_gone_is_stopped(cluster, paused, path):
    token = cluster.client().create_token(user="ann").token
    connections = [unanswered(cluster, path, token) for _ in range(5)]
    [busy] = eventually(lambda: list(filter(has_a_question, paused)))

    for connection in connections:
        connection.close()

    eventually(lambda: not busy.is_running())
    assert cluster.client(token).at(1).get_node_reports() == []


def test_one_users_slow_queries_do_not_keep_anothers_waiting(cluster, paused):
    ann, bob = (cluster.client().create_token(user=user).token for user in ("ann", "bob"))
    connections = [unanswered(cluster, "/v1/nodes?at=1", ann) for _ in range(10)]
    eventually(lambda: any(map(has_a_question, paused)))

    assert cluster.client(bob).at(1).get_node_reports() == []

    for connection in connections:
        with connection, pytest.raises(BlockingIOError):
            connection.recv(1, socket.MSG_DONTWAIT)
