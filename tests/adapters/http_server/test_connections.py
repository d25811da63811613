"""What becomes of a connection that sends too much, too slowly, or with no token."""

import gc
import http.client
import json
import select
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing, suppress
from functools import partial
from urllib.parse import urlsplit

import psutil
import pytest

from clew import LocalCluster, Submission
from clew.adapters import connection_limits
from clew.adapters.api_contract.requests import PutFile
from clew.adapters.client.transport import Transport
from clew.adapters.http_server import bodies, connection
from clew.adapters.http_server.connection import MAX_HEAD_BYTES, MAX_HEADERS, MAX_PIPELINED
from tests.processes import CLEW, ServerProcess, eventually

HEALTH = b"GET /healthz HTTP/1.1\r\n"


class Link:
    def __init__(self, url, token):
        self.socket = socket.create_connection(("127.0.0.1", urlsplit(url).port), 60)
        self._token = token

    def send(self, data):
        with suppress(ConnectionError):
            self.socket.sendall(data)
        return self

    def begin(self, line, *headers):
        """Send the head of a request, with the token."""
        return self.send(
            "\r\n".join([f"{line} HTTP/1.1", f"Authorization: Bearer {self._token}", *headers, "\r\n"]).encode()
        )

    def reply(self):
        with closing(http.client.HTTPResponse(self.socket)) as reply:
            reply.begin()
            return reply.status, json.loads(reply.read())

    def status_of_a_query(self):
        return self.begin("GET /v1/applications").reply()[0]

    def is_closed(self):
        """It drops whatever has been sent to it."""
        with suppress(ConnectionError):
            while select.select([self.socket], [], [], 0)[0]:
                if not self.socket.recv(2**20):
                    return True
            return False
        return True

    def close(self):
        self.socket.close()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack):
    return lambda server: stack.enter_context(closing(Link(server.url, server.token)))


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(0) as cluster:
        yield cluster


@pytest.fixture
def strict_server(monkeypatch, stack):
    monkeypatch.setattr(connection_limits, "PENDING_SECONDS", 2)
    monkeypatch.setattr(connection, "STALL_SECONDS", 1)
    return stack.enter_context(LocalCluster(0))


def long_poll(cluster):
    """It outlasts both of the timeouts of `strict_server`."""
    client = cluster.client()
    app = client.submit_application(Submission(command=["true"]))
    return f"GET /v1/applications/{app}/changes?after={client.get_cluster_metrics().position}&wait_ms=3000"


def head_of_size(size):
    return (HEALTH + b"Filler: ").ljust(size - 4, b"x") + b"\r\n\r\n"


def head_with_headers(count):
    return HEALTH + b"A: b\r\n" * count + b"\r\n"


@pytest.mark.parametrize(("head", "limit"), [(head_of_size, MAX_HEAD_BYTES), (head_with_headers, MAX_HEADERS)])
def test_headers_are_taken_up_to_the_limit_in_each_request_and_no_further(cluster, connect, head, limit):
    link = connect(cluster)
    assert [link.send(head(limit)).reply()[0] for _ in range(3)] == [200] * 3

    status, refusal = link.send(head(limit + 1)).reply()

    assert (status, refusal["error"]) == (431, "InvalidRequestError")
    assert "100 headers, and 65,536 bytes" in refusal["message"]
    eventually(link.is_closed)


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"GET /", b"x"),
        (b"", b"\r\n"),
        (HEALTH + b"A: ", b"x"),
        (HEALTH + b"Transfer-Encoding: chunked\r\n\r\n0\r\n", b"A: b\r\n"),
        (HEALTH + b"Transfer-Encoding: chunked\r\n\r\n0\r\nA: ", b"x"),
        (b"", HEALTH + b"\r\n"),
    ],
    ids=["address", "blank lines", "one header", "trailers", "one trailer", "pipelined requests"],
)
def test_no_part_of_a_request_can_go_on_for_ever(cluster, connect, start, repeated):
    link = connect(cluster)

    with pytest.raises(ConnectionError):
        link.socket.sendall(start + repeated * (2**25 // len(repeated)))


def test_a_caller_that_asked_to_close_can_finish_sending_and_read_an_early_refusal(cluster, connect):
    link, body = connect(cluster), bytes(2**24)
    link.begin("POST /v1/files?at=nonsense", "Connection: close", f"Content-Length: {len(body)}")

    link.socket.sendall(body)

    assert link.reply()[0] == 400
    assert link.socket.recv(1) == b""


def test_a_few_pipelined_requests_are_answered(cluster, connect):
    link = connect(cluster).send((HEALTH + b"\r\n") * MAX_PIPELINED + HEALTH + b"Connection: close\r\n\r\n")

    assert b"".join(iter(partial(link.socket.recv, 4096), b"")).count(b"200 OK") == MAX_PIPELINED + 1


def test_connections_that_stall_are_closed_and_a_long_poll_and_an_idle_client_are_not(strict_server, connect):
    with closing(Transport(strict_server.url, token=strict_server.token)) as transport:
        digest = transport.send(PutFile(bytes(2**24)))
    poll = long_poll(strict_server)
    idle, half_head = connect(strict_server), connect(strict_server)
    assert idle.status_of_a_query() == half_head.status_of_a_query() == 200
    polling = connect(strict_server).begin(poll)
    unread = connect(strict_server).begin(f"GET /v1/files/{digest}")
    stalled = [
        connect(strict_server),
        connect(strict_server).send(HEALTH),
        connect(strict_server).send(HEALTH + b"\r\n"),
        connect(strict_server).send(HEALTH + b"Content-Length: 9\r\n\r\n"),
        half_head.send(HEALTH),
        connect(strict_server).begin("POST /v1/applications", "Content-Length: 9").send(b"{"),
        connect(strict_server).begin("POST /v1/files", "Content-Length: 9000000").send(bytes(2**20)),
    ]

    assert polling.reply()[0] == 200
    eventually(lambda: all(link.is_closed() for link in stalled), timeout=20)
    ours = unread.socket.getsockname()
    eventually(lambda: all(each.raddr != ours for each in psutil.Process().net_connections()), timeout=20)
    assert idle.status_of_a_query() == 200


def test_a_byte_now_and_then_keeps_no_connection_open(strict_server, connect):
    head = connect(strict_server).send(HEALTH + b"A: ")
    body = connect(strict_server).begin("POST /v1/applications", "Content-Length: 500000")

    eventually(lambda: all([link.send(b" ").is_closed() for link in (head, body)]), timeout=20)  # noqa: C419


def test_an_upload_may_take_long_while_it_moves(strict_server, connect):
    poll = long_poll(strict_server)
    link = connect(strict_server).begin("POST /v1/files", "Transfer-Encoding: chunked")
    long_poller = connect(strict_server).begin(poll)
    chunk = b"10000\r\n" + bytes(2**16) + b"\r\n"

    eventually(lambda: link.send(chunk) and select.select([long_poller.socket], [], [], 0)[0])

    assert link.send(b"0\r\n\r\n").reply()[0] == long_poller.reply()[0] == 200


def test_half_sent_requests_share_a_bounded_amount_of_memory(cluster, connect, monkeypatch):
    monkeypatch.setattr(connection_limits, "MAX_PENDING_BYTES", 2**22)
    user = connect(cluster)
    assert user.status_of_a_query() == 200
    size, most = 60_000, connection_limits.MAX_PENDING_BYTES // 60_000

    links = [connect(cluster).send(head_of_size(size + 4)[:size]) for _ in range(most + 20)]

    eventually(lambda: all(link.is_closed() for link in links[:20]), timeout=20)
    assert links[-1].send(b"\r\n\r\n").reply()[0] == user.status_of_a_query() == 200


@pytest.mark.parametrize("sent", [head_of_size(60_004)[:-4], head_of_size(60_000), head_of_size(70_000)], ids=range(3))
def test_a_closed_connection_is_freed_without_the_cycle_collector(stack, connect, sent):
    def connections():
        return sum(type(each) is connection.HttpConnection for each in gc.get_objects())

    cluster = stack.enter_context(LocalCluster(0))
    gc.collect()
    gc.disable()
    stack.callback(gc.enable)
    before, link = connections(), connect(cluster).send(sent)

    link.socket.shutdown(socket.SHUT_WR)

    eventually(link.is_closed)
    eventually(lambda: connections() <= before, timeout=10)


def test_an_answered_request_counts_for_as_long_as_it_is_kept(cluster, connect, monkeypatch):
    monkeypatch.setattr(connection_limits, "MAX_PENDING_BYTES", 2**20)
    links = []

    for _ in range(30):
        links.append(connect(cluster).send(head_of_size(60_000)))
        assert links[-1].reply()[0] == 200

    eventually(lambda: all(link.is_closed() for link in links[:10]), timeout=20)


def test_one_users_half_sent_bodies_are_bounded_and_hinder_no_one_else(cluster, connect):
    def begin(token):
        link = connect(cluster)
        link._token = token
        return link.begin("POST /v1/applications", "Content-Length: 2", "Expect: 100-continue")

    ann = cluster.client().create_token(user="ann").token
    links = [begin(ann) for _ in range(bodies.MAX_UNFINISHED_BODIES)]
    assert {link.socket.recv(100)[:12] for link in links} == {b"HTTP/1.1 100"}

    assert begin(ann).reply()[1]["error"] == "OverloadedError"
    assert begin(cluster.token).socket.recv(12) == b"HTTP/1.1 100"
    assert links[0].send(b"{}").reply()[0] == 400
    assert begin(ann).socket.recv(12) == b"HTTP/1.1 100"


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "TLS"])
def test_more_silent_connections_than_the_server_has_descriptors_shut_no_one_out(tmp_path, stack, tls):
    key, certificate = tmp_path / "tls.key", tmp_path / "tls.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=clew -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = ["--tls-cert", certificate, "--tls-key", key] if tls else []
    server = ServerProcess(tmp_path, ["serve", *options], {}, ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", *CLEW])
    server.is_ready = (server.home / "url").exists
    server.start()
    stack.callback(server.kill)

    def user():
        trust = ssl.create_default_context(cafile=certificate)
        link = stack.enter_context(closing(Link(server.url, server.token)))
        link.socket = trust.wrap_socket(link.socket, server_hostname="127.0.0.1") if tls else link.socket
        return link

    early = user()
    assert early.status_of_a_query() == 200

    silent = [stack.enter_context(closing(Link(server.url, None))) for _ in range(260)]

    eventually(lambda: [link.is_closed() for link in silent] == [True] * (260 - 64) + [False] * 64, timeout=20)
    assert user().status_of_a_query() == early.status_of_a_query() == 200
    assert "Traceback" not in server.output
