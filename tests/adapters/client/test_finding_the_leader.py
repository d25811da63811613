"""How the transport chooses among servers, shown with stand-ins that misbehave on demand."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clew.adapters.api_contract.requests import NewApplicationId
from clew.adapters.client import transport as module
from clew.adapters.client.transport import Transport
from clew.core.errors import UnavailableError
from tests.processes import free_port


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.error, self.extra_headers, self.awake = None, {}, threading.Event()
        self.awake.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A client that gave up has closed its connection."""

    def stand_by(self, leader):
        self.error, self.extra_headers = (307, "NotLeaderError", "A standby."), {"Location": f"{leader}/v1"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        status, error, message = self.server.error or (200, None, None)
        self.answer(status, {"error": error, "message": message} if error else self.server.url)

    def do_GET(self):
        self.answer(200, {"leads": None if self.server.error else "cluster"})

    def answer(self, status, value):
        self.server.awake.wait()
        body = json.dumps(value).encode()
        self.send_response_only(status)
        headers = {"Clew-Cluster": "cluster", "Clew-Position": 1, "Content-Length": len(body)}
        for name, text in (headers | self.server.extra_headers).items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)
        # It closes without saying so, as a server does with an idle connection.
        self.close_connection = True


@pytest.fixture
def pair():
    with StandIn() as a, StandIn() as b:
        yield a, b
        for each in a, b:
            each.awake.set()
            each.shutdown()


def connect(*urls):
    return closing(Transport(",".join(urls), token="token", patience=0))


def test_a_connection_that_was_closed_while_idle_is_not_a_failure(pair):
    a, _ = pair
    with connect(a.url) as transport:
        assert [transport.send(NewApplicationId()) for _ in range(3)] == [a.url] * 3


def test_a_leader_that_hangs_is_left_once_another_leads(pair, monkeypatch):
    monkeypatch.setattr(module, "_REPLY_TIMEOUT", 3600)
    monkeypatch.setattr(module, "_SUSPECT_AFTER", 0.05)
    a, b = pair
    with connect(a.url, b.url) as transport:
        assert transport.send(NewApplicationId()) == a.url
        a.awake.clear()

        assert transport.send(NewApplicationId()) == b.url


def test_the_error_is_that_of_the_server_that_knows_most(pair):
    a, b = pair
    a.stand_by(b.url)
    b.error = 503, "UnavailableError", "Kafka is away."
    nowhere = f"http://127.0.0.1:{free_port()}"
    with connect(a.url, nowhere) as transport:
        with pytest.raises(UnavailableError, match="Kafka is away"):
            transport.send(NewApplicationId())

        b.stand_by(nowhere)
        with pytest.raises(UnavailableError, match=f"Cannot reach {nowhere}: Connection refused"):
            transport.send(NewApplicationId())


def test_servers_that_a_reply_names_are_kept_until_the_next_reply(pair):
    a, b = pair
    a.extra_headers = {"Clew-Servers": f"http://not an address,ftp://127.0.0.1,{b.url}"}
    with connect(a.url) as transport:
        transport.send(NewApplicationId())
        assert transport.servers == [a.url, b.url]

        a.extra_headers = {}
        transport.send(NewApplicationId())
        assert transport.servers == [a.url]
