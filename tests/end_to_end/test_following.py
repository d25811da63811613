"""`clew.follow` through real servers, and the example that is built on it."""

import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import takewhile

import httpx
import pytest

import clew
from clew import Client, LocalCluster, Resource, Submission, UpgradeRequiredError
from clew.adapters.history.decisions import SharedReplays
from clew.core.applications.commands import MoveApplication
from clew.core.containers.commands import ResizeContainer
from clew.core.values.units import DAY
from clew.events import ApplicationFinished, ApplicationSubmitted, ClockStepped, LeaderElected
from tests.adapters.history.logs import Recording
from tests.core.world import World, size
from tests.processes import Processes, clean_env, eventually, run_clew, running
from tests.released import ROOT, released_clew

GPU_HOURS = [sys.executable, str(ROOT / "examples" / "gpu_hours.py")]


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CLEW_HOME", str(tmp_path / "reader"))


def until(follower, kind):
    """The next decisions, up to the first that has an event of this class."""
    found = []
    for decision in follower:
        found.append(decision)
        if any(isinstance(event, kind) for event in decision.events):
            return found
    raise AssertionError(f"No {kind.__name__} came.")


def test_a_server_gives_what_its_log_does_but_for_sealed_values_and_what_the_acls_hide(monkeypatch):
    # The deciding thread is in this process, so no replay for a follower may be.
    monkeypatch.delattr(SharedReplays, "read")
    with LocalCluster() as cluster, ThreadPoolExecutor() as threads:
        alice, bob = cluster.client("alice"), cluster.client("bob")
        with clew.follow(alice, alice.get_cluster_metrics().position, timeout=60) as follower:
            waiting = threads.submit(until, follower, ApplicationFinished)
            bob.wait_for_application(bob.submit_application(Submission(command=["true"])), 60)
            app = alice.submit_application(Submission(command=["true"], env={"PASSWORD": "hunter2"}))
            seen = waiting.result(90)

        assert {step.application_id for decision in seen for step in decision.transitions} == {app}
        assert seen[0].events[0].sealed_env == b"sealed"
        assert [seen[at].state.get_application_report(app).state for at in (0, -1)] == ["ACCEPTED", "FINISHED"]
        page = httpx.get(f"{cluster.url}/v1/decisions", headers={"Authorization": f"Bearer {cluster.token}"}).json()
        assert [each["fields"]["sealed_env"] for each in page["events"] if each["type"] == "ApplicationSubmitted"] == [
            "",
            "sealed",
        ]
        with clew.follow(cluster.log_url, timeout=0) as direct, clew.follow(cluster.client(), timeout=0) as served:
            different = [one for one, other in zip(direct, served, strict=True) if one != other]
        assert [(each.position, each.transitions) for each in different] == [(seen[0].position, seen[0].transitions)]


@pytest.mark.parametrize("failure", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_followers_of_the_leader_and_of_a_standby_go_on_through_a_failover(tmp_path, failure):
    with Processes(tmp_path) as cluster:
        leader, standby = cluster.add_server(), cluster.add_server()
        with Client(standby.url, token=leader.token, patience=60) as other:
            followers = [clew.follow(client, timeout=90) for client in (cluster.client(), other)]
            assert other.server == standby.url
            cluster.client().submit_application(Submission(command=["true"]))
            found = [until(follower, ApplicationSubmitted) for follower in followers]

            leader.signal(failure)
            other.submit_application(Submission(command=["true"]))
            for own, follower in zip(found, followers, strict=True):
                own += until(follower, ApplicationSubmitted)

        with clew.follow(cluster.log_url, timeout=0) as direct:
            logged = list(takewhile(lambda decision: decision.position <= found[0][-1].position, direct))
        assert found == [logged, logged]
        assert sum(isinstance(event, LeaderElected) for decision in logged for event in decision.events) == 2


def test_a_server_of_0_1_0_is_named_as_too_old_and_its_log_can_be_followed(tmp_path):
    with Processes(tmp_path) as cluster:
        server = cluster.add_server(program=released_clew())
        app = cluster.client().submit_application(Submission(command=["true"]))

        with pytest.raises(UpgradeRequiredError, match=f"{server.url} runs Clew 0.1.0, which is too old"):
            clew.follow(cluster.client())
        with clew.follow(cluster.log_url, timeout=0) as follower:
            assert until(follower, ApplicationSubmitted)[-1].transitions[0].id == app


def rows(database, query):
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as db:
        return db.execute(query).fetchall()
    return []


def saved_position(database):
    return max((int(text.partition(":")[0]) for (text,) in rows(database, "SELECT * FROM progress")), default=0)


def usage_by_queue(*options, env):
    reports = json.loads(run_clew("usage", "--by", "queue", "--json", *options, env=env).stdout)
    return {each["key"]: each["named_seconds"]["gpus"] / 3600 for each in reports if each["named_seconds"]}


def gpu_world(rounds):
    """Jobs with and without GPUs, which are moved and resized while they run, under a clock that sometimes jumps."""
    world, teams = World(), ["default", "speech", "vision"]
    world.configure({team: {} for team in teams})
    world.add_node("64G", 64, gpus=16)
    for number in range(rounds):
        jobs = [world.run(gpus=gpus, tasks=2, queue=teams[(number + gpus) % 3]) for gpus in range(3)]
        world.wait(1_000 + 37 * number)
        world.do(ResizeContainer(jobs[1].container.container_id, size("2G", gpus=1)))
        world.exit(jobs[2].container)
        world.do(MoveApplication(jobs[2].id, teams[number % 3]))
        if number % 10 == 0:
            world.now += DAY
            world.engine.record([ClockStepped(world.cluster.id, DAY)], world.now)
        world.wait("7s")
        jobs[0].finish()
        jobs[1].kill()
        jobs[2].finish()
    return world


def test_the_example_agrees_with_clew_usage_however_often_it_is_killed(tmp_path):
    world, database = gpu_world(40), tmp_path / "hours.db"
    whole, env = world.log, clean_env(CLEW_HOME=str(tmp_path / "reader"))
    with closing(Recording(world, tmp_path)) as recording:
        command = [*GPU_HOURS, database, "--log", recording.url]
        for sixth in range(1, 7):
            world.log, before = whole[: len(whole) * sixth // 6], saved_position(database)
            recording.write()
            with subprocess.Popen(command, env=env) as example:
                # With no pause, so that the kill comes while it is working through the new decisions.
                while saved_position(database) == before:
                    assert example.poll() is None
                example.kill()
        subprocess.run([*command, "--timeout", "0"], env=env, check=True)

        used = usage_by_queue("--log", recording.url, env=env)

    assert len(used) == 3
    assert dict(rows(database, "SELECT * FROM gpu_hours")) == pytest.approx(used, rel=1e-9)
    assert (saved_position(database), rows(database, "SELECT * FROM running")) == (len(whole), [])


def test_the_example_follows_a_live_server_across_a_kill(tmp_path):
    (queues := tmp_path / "queues.toml").write_text("[queues.default]\n[queues.vision]\n")
    database = tmp_path / "hours.db"
    with LocalCluster(capacity=Resource(8192, 8, gpus=2), queues=queues) as cluster:
        client, env = cluster.client(), clean_env(CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token)
        with subprocess.Popen([*GPU_HOURS, database], env=env) as example:
            try:
                app = client.submit_application(Submission(command=["sleep", "600"], resource=Resource(gpus=2)))
                running(client, app)
                eventually(lambda: rows(database, "SELECT * FROM running"))
            finally:
                example.kill()
        client.move_application_across_queues(app, "vision")
        client.kill_application(app)
        eventually(lambda: client.get_cluster_metrics().containers == 0)
        subprocess.run([*GPU_HOURS, database, "--timeout", "0"], env=env, check=True)

        assert dict(rows(database, "SELECT * FROM gpu_hours")) == pytest.approx(usage_by_queue(env=env), rel=1e-9)


@pytest.mark.kafka
@pytest.mark.slow
def test_a_follower_of_a_kafka_log_goes_on_when_a_busy_leader_is_killed(tmp_path, kafka_url):
    with Processes(tmp_path, kafka_url) as cluster, ThreadPoolExecutor() as threads:
        leader, _ = cluster.add_server(), cluster.add_server()
        client = cluster.client()
        with clew.follow(kafka_url, timeout=90) as follower:
            submitting = [threads.submit(client.submit_application, Submission(command=["true"])) for _ in range(200)]
            found = until(follower, ApplicationSubmitted)
            leader.kill()
            for _ in submitting[1:]:
                found += until(follower, ApplicationSubmitted)

    events = [event for decision in found for event in decision.events]
    assert [at for decision in found for at in decision.event_positions] == list(range(1, len(events) + 1))
    assert {each.subject for each in events if isinstance(each, ApplicationSubmitted)} == {
        each.result() for each in submitting
    }
