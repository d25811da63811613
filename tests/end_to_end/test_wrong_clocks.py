"""Real servers whose wall clocks are set with libfaketime."""

import time
import urllib.error
import urllib.request

import pytest

from clew import AuthenticationError, Client, Producer, Submission
from clew.adapters.console.login_tickets import link
from clew.core.values.units import DAY, HOUR, SECOND
from tests.processes import Processes, eventually, running
from tests.wrong_clocks import WrongClock

MONTH = pytest.approx(31 * DAY, abs=HOUR)


@pytest.fixture
def clock(tmp_path):
    return WrongClock(tmp_path / "clock")


def start_work(cluster):
    """Gives a check that a one-day job and a 30-day token are unharmed, and that the log's time is true."""
    cluster.add_agent()
    admin = cluster.client()
    alice = cluster.client(admin.create_token(user="alice").token)
    job = alice.submit_application(Submission(command=["sleep", "600"], time_limit_ms=DAY))
    running(admin, job)

    def require_unharmed():
        later = alice.submit_application(Submission(command=["true"]))
        report = alice.wait_for_application(later, timeout=60)
        assert report.final_status == "SUCCEEDED"
        assert report.finish_time == pytest.approx(time.time() * SECOND, abs=HOUR)
        assert alice.get_application_report(job).state == "RUNNING"

    return require_unharmed


def offset_ms(server):
    with Client(server.url, token=server.token, patience=60) as client:
        return client.get_cluster_metrics().clock_offset_ms


def metric(server, name):
    request = urllib.request.Request(f"{server.url}/metrics", headers={"Authorization": f"Bearer {server.token}"})
    with urllib.request.urlopen(request, timeout=60) as reply:
        return next(float(line.split()[1]) for line in reply.read().decode().splitlines() if line.startswith(name))


def test_a_step_is_shown_and_ends_nothing_even_if_the_server_restarts_during_it(tmp_path, clock):
    with Processes(tmp_path) as cluster:
        server = cluster.add_server(env=clock.env)
        require_unharmed = start_work(cluster)

        clock.set("+31d")
        eventually(lambda: "clock is 31d ahead of the cluster's time" in server.output)
        assert "31d ahead" in cluster.clew("status").stdout
        assert metric(server, "clew_clock_offset_seconds") * SECOND == MONTH
        require_unharmed()

        server.kill()
        server.start()
        assert offset_ms(server) == MONTH
        require_unharmed()

        clock.set("+0")
        eventually(lambda: "agrees with the cluster's time again" in server.output)
        assert offset_ms(server) == 0


def test_a_standby_that_starts_and_takes_over_with_a_wrong_clock_keeps_the_leaders_time(tmp_path, clock):
    with Processes(tmp_path) as cluster:
        leader = cluster.add_server()
        clock.set("+31d")
        standby = cluster.add_server(env=clock.env)
        require_unharmed = start_work(cluster)
        eventually(lambda: offset_ms(standby) == MONTH)

        leader.kill()

        require_unharmed()


@pytest.mark.kafka
def test_a_step_does_not_stop_writes_to_kafka(tmp_path, clock, kafka_url):
    with Processes(tmp_path, kafka_url) as cluster:
        server = cluster.add_server(env=clock.env)
        require_unharmed = start_work(cluster)

        clock.set("+31d")

        require_unharmed()
        assert offset_ms(server) == MONTH


def start_with_log_ahead(cluster, clock):
    clock.set("+31d")
    server = cluster.add_server(env=clock.env)
    server.stop()
    clock.set("+0")
    (server.home / "clock").unlink()
    return server.start()


def test_limits_tokens_and_charges_follow_elapsed_time_while_the_log_is_ahead(tmp_path, clock):
    with Processes(tmp_path) as cluster:
        server = start_with_log_ahead(cluster, clock)
        cluster.add_agent()
        admin = cluster.client()
        brief = cluster.client(admin.create_token(user="alice", life_ms=SECOND).token)

        job = admin.submit_application(Submission(command=["sleep", "600"], time_limit_ms=SECOND))
        report = admin.wait_for_application(job, timeout=60)

        assert (report.state, "time limit of 1s" in report.diagnostics) == ("KILLED", True)
        assert admin.get_application_report(job).usage.vcore_seconds >= 1
        with pytest.raises(AuthenticationError):
            brief.get_cluster_metrics()
        assert -offset_ms(server) == MONTH
        assert "behind the cluster's time" in cluster.clew("status").stdout
        eventually(lambda: "behind the cluster's time" in server.output)
        browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
        address = link(server.url, server.token)
        with browser.open(address, timeout=60) as page:
            assert page.url == f"{server.url}/"
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(address, timeout=60)


@pytest.mark.kafka
def test_sealed_requests_are_obeyed_while_the_log_is_ahead(tmp_path, clock, kafka_url):
    with Processes(tmp_path, kafka_url) as cluster:
        server = start_with_log_ahead(cluster, clock)

        with Producer(kafka_url, token=server.token) as producer:
            outcome = producer.wait(producer.submit(Submission(command=["true"])))

        assert cluster.client().get_application_report(outcome.application_id).state == "ACCEPTED"
