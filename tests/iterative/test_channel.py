import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from clew.iterative.channel import Channel

SECRET = b"s" * 32


class Tap:
    """A socket that keeps what was last sent on it."""

    def __init__(self, link):
        self._link, self.last = link, b""

    def sendall(self, data):
        self.last = data
        self._link.sendall(data)

    def __getattr__(self, name):
        return getattr(self._link, name)


@pytest.fixture
def links():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as near:
        far, _ = listener.accept()
        with far:
            yield Tap(far), Tap(near)


def channels(links, workers_secret=SECRET):
    with ThreadPoolExecutor() as pool:
        master = pool.submit(Channel, links[0], SECRET, as_master=True)
        worker = Channel(links[1], workers_secret, as_master=False)
        return master.result(), worker


def test_messages_of_any_size_arrive_whole_and_cannot_be_read_on_the_way(links):
    master, worker = channels(links)
    messages = [b"hello there", b"", bytes(range(256)) * 20_000]

    with ThreadPoolExecutor() as pool:
        received = pool.submit(lambda: [master.receive() for _ in messages])
        for message in messages:
            worker.send(message)

        assert received.result() == messages
    assert bytes(range(32)) not in links[1].last


def test_neither_end_accepts_a_message_from_one_with_another_secret(links):
    master, worker = channels(links, workers_secret=b"x" * 32)

    for sender, receiver in (master, worker), (worker, master):
        sender.send(b"hello")
        with pytest.raises(ConnectionError, match="does not have this job's secret"):
            receiver.receive()


@pytest.mark.parametrize("back", [False, True], ids=["repeated", "reflected"])
def test_a_message_is_good_only_once_and_in_one_direction(links, back):
    master, worker = channels(links)
    worker.send(b"hello")
    master.receive()

    links[not back].sendall(links[1].last)

    with pytest.raises(ConnectionError, match="secret"):
        (worker if back else master).receive()


def test_a_stranger_cannot_announce_a_large_message(links):
    links[1].sendall(b"c" * 32 + (2**20).to_bytes(4))

    with pytest.raises(ConnectionError, match="does not speak this protocol"):
        Channel(links[0], SECRET, as_master=True).receive()
