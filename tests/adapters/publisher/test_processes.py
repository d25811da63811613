"""Real publisher and server processes, killed while they work."""

import re
import signal
import socket
import urllib.request
from contextlib import closing, suppress

import psutil
import pytest

from clew import Submission
from clew.adapters.history.replica import Replica
from clew.adapters.log.urls import open_log
from tests.adapters.history.logs import Recording
from tests.adapters.log.events import catch_up
from tests.adapters.publisher.destination import Destination
from tests.adapters.publisher.test_projection import random_history
from tests.core.world import World
from tests.processes import Daemon, Processes, eventually, free_port

pytestmark = pytest.mark.kafka


def metric(url, name, token=None):
    request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            return float(re.search(rf"^{name} (\S+)$", reply.read().decode(), re.MULTILINE)[1])
    except OSError:
        return -1


@pytest.mark.parametrize("kills", [3, pytest.param(40, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])])
def test_no_transition_is_lost_or_doubled_when_publishers_are_killed(kafka_url, tmp_path, kills):
    world, chance = random_history(kills, steps=40 * kills)
    destination, partial, port = Destination(kafka_url, tmp_path), World(), free_port()
    partial.log, decision_ends = [], [entry.position for entry in world.events() if entry.ends_decision]
    with closing(Recording(partial, tmp_path)) as recording:
        arguments = ["publish", "--log", recording.url, "--to", kafka_url, "--metrics-port", port]
        publisher = Daemon(tmp_path / "publisher", arguments, {})

        def position():
            publisher.require_alive()
            return metric(f"http://127.0.0.1:{port}", "clew_publisher_position")

        def append(count):
            partial.log = world.log[: len(partial.log) + count]
            recording.write()

        try:
            for _ in range(kills):
                append(30)
                publisher.start()
                # The log may end in the middle of a decision, which cannot be published yet.
                eventually(lambda: position() == max(end for end in decision_ends if end <= len(partial.log)))
                # Events keep coming, so the kill mostly falls within a transaction.
                for _ in range(chance.randint(1, 10)):
                    append(chance.randint(1, len(world.log) // (10 * kills)))
                    position()
                publisher.kill()
            append(len(world.log))
            publisher.start()
            eventually(lambda: position() == len(world.log))
            assert metric(f"http://127.0.0.1:{port}", "clew_publisher_lag_seconds") == 0
            assert publisher.stop() == 0
        finally:
            publisher.kill()

    destination.consume().check(world.cluster)


def test_a_signal_ends_a_publisher_that_is_stuck(recording, kafka_url, tmp_path):
    recording.write()
    with socket.create_server(("127.0.0.1", 0)) as registry:
        registry.settimeout(60)
        options = ["--format", "confluent", "--registry", f"http://127.0.0.1:{registry.getsockname()[1]}"]
        publisher = Daemon(tmp_path / "publisher", ["publish", "--log", recording.url, "--to", kafka_url, *options], {})
        try:
            publisher.start()
            with registry.accept()[0] as connection:
                publisher.signal(signal.SIGINT)

                def has_ended():
                    # A reply that never ends, and never times out.
                    with suppress(OSError):
                        connection.send(b"H")
                    return publisher.process.poll() is not None

                eventually(has_ended)
        finally:
            publisher.kill()

    assert publisher.process.returncode == 0


def test_the_publisher_follows_the_leader_through_a_failover(kafka_url, tmp_path):
    def publishers(server):
        return [each for each in psutil.Process(server.process.pid).children() if "publisher" in str(each.cmdline())]

    def run_and_publish(server):
        app = client.submit_application(Submission(command=["true"], env={"PASSWORD": "hunter2"}))
        client.wait_for_application(app, 60)
        position = client.get_cluster_metrics().position
        eventually(lambda: metric(server.url, "clew_publisher_position", token) >= position)

    with Processes(tmp_path, kafka_url) as cluster:
        leader, standby = cluster.add_server("--publish"), cluster.add_server("--publish")
        cluster.add_agent()
        client, token = cluster.client(), leader.token
        run_and_publish(leader)
        [first], none = publishers(leader), publishers(standby)
        assert none == []

        leader.kill()
        run_and_publish(standby)
        eventually(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE)
        [second] = publishers(standby)
        second.suspend()
        client.submit_application(Submission(command=["true"]))
        eventually(lambda: metric(standby.url, "clew_publisher_lag_seconds", token) > 1)
        second.kill()
        run_and_publish(standby)
        [third] = publishers(standby)
        assert standby.stop() == 0 and not third.is_running()

    destination, replica = Destination(kafka_url, tmp_path), Replica()
    with closing(open_log(kafka_url)) as log, closing(log.reader()) as reader:
        replica.feed(catch_up(reader), position=destination.position())
    consumed = destination.consume()
    consumed.check(replica.cluster)
    assert len(consumed.tables["applications"]) == 4 and "hunter2" not in str(consumed.tables)
