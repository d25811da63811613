"""Connections to a master that never prove that they have the job's secret."""

import select
import socket
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from clew.iterative import worker_server
from clew.iterative.barrier import Barrier
from clew.iterative.channel import Channel
from clew.iterative.job import Stragglers
from tests.processes import eventually

SECRET = b"s" * 32


@pytest.fixture
def connect():
    """Connects to the master of a job with one worker, which then waits for its first broadcast."""
    rules, pool = Stragglers(), SimpleNamespace(worker_in={"container": 1}.get)
    served = worker_server.WorkerServer(SECRET, Barrier(1, rules), pool, rules, workers=1)
    with ExitStack() as stack:
        listener = stack.enter_context(worker_server.listen("127.0.0.1"))
        accepting = threading.Thread(target=served.accept_until_closed, args=[listener])
        accepting.start()
        yield lambda: stack.enter_context(socket.create_connection(listener.getsockname(), 60))
    accepting.join()


def is_closed(link):
    with suppress(ConnectionError):
        return bool(select.select([link], [], [], 0)[0]) and not link.recv(100)
    return True


def authenticated(link):
    channel = Channel(link, SECRET, as_master=False)
    channel.send(b"container")
    assert channel.receive() == b""
    return link


def test_the_oldest_strangers_make_way_for_a_worker(connect):
    early = authenticated(connect())

    silent = [connect() for _ in range(1 + worker_server.SPARE_HANDSHAKES + 20)]

    eventually(lambda: all(map(is_closed, silent[:20])), timeout=8)
    authenticated(connect())
    assert not is_closed(early)


def test_the_whole_greeting_has_one_deadline(connect, monkeypatch):
    monkeypatch.setattr(worker_server, "HANDSHAKE_TIMEOUT", 0.2)
    slow = connect()

    eventually(lambda: is_closed(slow), timeout=8)
