"""The shuffle service's guards and limits. `frameworks/test_mapreduce.py` checks it against real reducers."""

import hmac
import socket
import struct
from base64 import b64encode
from contextlib import ExitStack

import httpx
import pytest

from clew.adapters.yarn.shuffle import MAX_FETCHES_PER_JOB
from clew.adapters.yarn.writables import encode_strings
from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.adapters.yarn.rpc.masters import start_master
from tests.processes import eventually, free_port

INDEX = struct.pack(">7Q", 0, 30, 3, 3, 40, 4, 0)
FOLDER = "$LOCAL_DIRS/output/map0"


def sign(secret, message):
    return b64encode(hmac.digest(secret, message.encode(), "sha1")).decode()


def service_data(secret):
    return [{"key": "mapreduce_shuffle", "value": encode_strings(b"id", secret, b"mapreduce.job", b"")}]


class Job:
    """One map has run, and has left two partitions."""

    def __init__(self, cluster, connect, secret=b"secret", write=f"printf abcdefg > {FOLDER}/file.out", index=INDEX):
        server = cluster.servers[0]
        self.master, self.secret = start_master(cluster, connect(server).log_in(server.token), connect), secret
        (self.container,) = self.master.obtain(1)
        command = f"mkdir -p {FOLDER}; {write}; echo {b64encode(index).decode()} | base64 -d > {FOLDER}/file.out.index"
        (service,) = self.master.start(self.container, command, service_data=service_data(secret)).services_meta_data
        self.port = int.from_bytes(service.value)
        self.master.until(lambda: self.master.ended)

    def request(self, reducer=1, maps="map0", secret=None):
        path = f"/mapOutput?job={self.master.application_id.replace('application', 'job')}&reduce={reducer}&map={maps}"
        return path, {
            "name": "mapreduce",
            "version": "1.0.0",
            "UrlHash": sign(secret or self.secret, f"{self.port}{path}"),
        }

    def fetch(self, **request):
        path, headers = self.request(**request)
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", headers=headers, timeout=60)


@pytest.fixture(scope="module")
def shuffling(tmp_path_factory):
    with YarnCluster(tmp_path_factory.mktemp("shuffle")) as cluster:
        cluster.add_server("--node-timeout", "30s")
        cluster.add_agent("node", "--shuffle-port", free_port(), "--keep-output", "1s")
        yield cluster


def test_a_reducer_gets_its_partition_and_proof_of_the_secret(shuffling, connect):
    job = Job(shuffling, connect)

    reply = job.fetch(maps="map0,map0")

    assert reply.content == b"\4map0\4\x28\1defg" * 2
    assert reply.headers["ReplyHash"] == sign(job.secret, reply.request.headers["UrlHash"])
    assert job.container.node_http_address == f"127.0.0.1:{job.port}"


def test_a_job_reads_nothing_but_its_own_output(shuffling, connect, tmp_path):
    (tmp_path / "private").write_text("private")
    first = Job(shuffling, connect)
    linking = Job(shuffling, connect, b"other", write=f"ln -s {tmp_path}/private {FOLDER}/file.out")
    short = Job(shuffling, connect, write=f"printf abcd > {FOLDER}/file.out")

    assert first.fetch(secret=b"other").status_code == 401
    assert linking.fetch().status_code == short.fetch().status_code == 404
    assert [first.fetch(maps=each).status_code for each in ("map1", "..", "../output/map0", "")] == [404] * 4
    assert [first.fetch(reducer=each).status_code for each in (2, -1, "x")] == [404, 400, 400]


def test_output_outlasts_the_agent_and_its_retention_and_goes_when_the_application_ends(shuffling, connect):
    job, agent, admin = Job(shuffling, connect), shuffling.agents["node"], shuffling.client()
    later = shuffling.clew("run", "--detach", "--", "true").stdout.strip()
    admin.wait_for_application(later)

    def folders(application_id):
        return list(agent.home.glob(f"nodes/node/containers/{application_id.replace('application', 'container')}*"))

    agent.stop()
    assert admin.get_node_report("node").state == "RUNNING"
    agent.start()
    eventually(lambda: not folders(later))
    assert job.fetch().content.endswith(b"defg")
    admin.kill_application(job.master.application_id)

    eventually(lambda: not folders(job.master.application_id))
    assert job.fetch().status_code == 401


def test_one_jobs_stalled_reducers_do_not_hold_up_anothers(shuffling, connect):
    size, other = 2**30, Job(shuffling, connect)
    large = Job(
        shuffling, connect, write=f"truncate -s {size} {FOLDER}/file.out", index=struct.pack(">4Q", 0, size, size, 0)
    )
    path, headers = large.request(reducer=0)
    request = f"GET {path} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items()) + "\r\n"

    with ExitStack() as stack:
        for _ in range(MAX_FETCHES_PER_JOB):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", large.port)))
            stalled.sendall(request.encode())
            assert stalled.recv(12) == b"HTTP/1.1 200"
        assert (large.fetch(reducer=0).status_code, other.fetch().status_code) == (429, 200)

    eventually(lambda: large.fetch(reducer=1).status_code == 404)
    assert "Traceback" not in shuffling.agents["node"].output


def test_a_node_with_no_shuffle_service_says_how_to_start_one(cluster, ann, connect):
    master = start_master(cluster, ann, connect)

    (failed,) = master.start(*master.obtain(1), service_data=service_data(b"secret")).failed_requests

    assert failed.exception.class_name.endswith("InvalidAuxServiceException")
    assert "--shuffle-port" in failed.exception.message
