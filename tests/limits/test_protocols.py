"""The limits in docs/building/producers.md and docs/operating/yarn-rpc.md."""

import time
from contextlib import closing

import pytest

from clew import LocalCluster
from clew.adapters.yarn.rpc.messages.schema import Empty
from clew.core.values.units import DAY, MINUTE, SECOND
from tests.adapters.producer.topic import Topic, sealed, submission
from tests.adapters.yarn.rpc.client import PLAIN, RemoteError, RpcClient, call_frame, context_frame
from tests.adapters.yarn.rpc.cluster import YarnCluster
from tests.limits.checks import KIB, MIB


def padded(frame, size):
    """Bytes after a frame's last message are not read."""
    return size.to_bytes(4) + frame[4:].ljust(size, b"\0")


@pytest.mark.kafka
def test_the_fields_of_a_producers_request(kafka_url):
    with closing(Topic(kafka_url)) as topic, LocalCluster(0, log=kafka_url) as cluster:
        client = cluster.client()
        identity = client.create_token(user="ann").token, client.get_cluster_metrics().cluster_id

        def outcome(request, **times):
            """The next request ends a run of refused records at once."""
            count = len(topic.outcomes(0))
            topic.write(sealed(request, *identity, **times), sealed(submission("next"), *identity))
            entry = topic.outcomes(count + 2)[count]
            return getattr(entry, "message", None) or "".join(getattr(entry, "reasons", [entry.type]))

        def of_size(size):
            """Its environment is past a limit of its own, so a refusal that names that limit has read the record."""
            overhead = len(sealed(submission("large", env={"V": "x" * 700_000}), *identity)) - 700_000
            return submission("large", env={"V": "x" * (size - overhead)})

        assert outcome(submission("🧶" * 256)) == "RequestAccepted"
        assert "1 to 256 characters" in outcome(submission("🧶" * 257))
        assert "The environment" in outcome(of_size(786_432))
        assert "786,432 bytes" in outcome(of_size(786_433))
        assert outcome(submission("a day"), life=DAY) == "RequestAccepted"
        assert "a day at most" in outcome(submission("longer"), life=DAY + 1)
        assert outcome(submission("ahead"), age=-5 * MINUTE + SECOND) == "RequestAccepted"
        assert "five minutes ahead" in outcome(submission("further"), age=-6 * MINUTE)


@pytest.fixture(scope="module")
def rpc_server(tmp_path_factory):
    with YarnCluster(tmp_path_factory.mktemp("rpc")) as cluster:
        yield cluster.add_server()


def test_the_largest_frames_are_read(rpc_server):
    """One byte more is refused in tests/adapters/yarn/rpc/test_connection.py."""
    call = call_frame("getClusterMetrics", Empty())
    with RpcClient(rpc_server) as stranger, RpcClient(rpc_server).log_in(rpc_server.token) as user:
        stranger.socket.sendall(PLAIN + context_frame() + padded(call, 64 * KIB))
        user.socket.sendall(padded(call, 4 * MIB))

        with pytest.raises(RemoteError, match="This server needs a token"):
            stranger.receive()
        assert user.receive() is not None


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_slow_opening_and_a_long_silence_close_a_connection(rpc_server):
    start = time.monotonic()
    with RpcClient(rpc_server) as opening, RpcClient(rpc_server).log_in(rpc_server.token) as silent:
        for connection, seconds in (opening, 30), (silent, 180):
            connection.socket.settimeout(2 * seconds)

            assert connection.rest() == b""
            assert time.monotonic() - start >= seconds
