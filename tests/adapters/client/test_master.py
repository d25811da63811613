"""`Master` against a real server, real agents and real containers."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psutil
import pytest

from clew import (
    AuthenticationError,
    ConflictError,
    ContainerResourceDecrease,
    ExitStatus,
    InvalidRequestError,
    LocalCluster,
    Master,
    Resource,
    Submission,
)
from clew.adapters.client.transport import Transport
from clew.adapters.server.settings import ServerSettings
from clew.core.applications.asks import Demand
from clew.core.masters.commands import AskUpdate, PlaceAsks
from examples import master as example
from tests.processes import Processes, eventually

SMALL = Resource(256, 1)
NODE = Resource(2048, 4)
SLEEP = ["sleep", "600"]
QUEUES = """
preemption_grace = "1s"
[queues.default]
max_master_share = 1.0
[queues.urgent]
min = "100%"
preempt_for_min_after = "1ms"
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    (queues := tmp_path_factory.mktemp("queues") / "queues.toml").write_text(QUEUES)
    with LocalCluster(2, capacity=NODE, queues=queues) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    yield (client := cluster.client())
    for app in client.get_applications(states=["ACCEPTED", "RUNNING"]):
        client.kill_application(app.application_id)
    eventually(lambda: not client.get_cluster_metrics().used.memory_mb)


@pytest.fixture
def app(client):
    return client.submit_application(Submission(unmanaged=True))


@pytest.fixture
def master(cluster, client, app):
    with Master(cluster.url, token=client.get_amrm_token(app)) as master:
        master.register()
        yield master


def told(master, what, count=1):
    found = []
    while len(found) < count:
        update = master.poll(60)
        assert update
        found += getattr(update, what)
    return found


def running(master, resource=SMALL, command=SLEEP, **where):
    master.ask(resource, **where)
    master.launch(*told(master, "granted"), command)
    return told(master, "started")[0]


def managed(client, code, **fields):
    command = [sys.executable, "-c", f"import clew, os, sys, time\nmaster = clew.Master(heartbeat=0.2)\n{code}"]
    return client.submit_application(Submission(command=command, master=True, resource=SMALL, **fields))


def test_an_unmanaged_master_runs_a_container_and_gives_its_verdict(client, app, master, tmp_path):
    (tmp_path / "greeting").write_text("hello")
    master.register("here", 7, "http://here/ui")
    key = master.ask(SMALL)
    (granted,) = told(master, "granted")

    master.launch(
        granted, ["sh", "-c", "cat greeting; echo $WHO; exit 3"], env={"WHO": "!"}, files=[tmp_path / "greeting"]
    )

    (done,) = told(master, "completed")
    master.progress(0.25)
    report = client.get_application_report(app)
    assert (done.key, done.exit_status, master.containers, master.own_container()) == (key, 3, [], None)
    assert b"".join(client.read_output(done.container_id)) == b"hello!\n"
    assert (report.state, report.host, report.rpc_port, report.progress) == ("RUNNING", "here", 7, 0.25)
    assert report.original_tracking_url == "http://here/ui"
    for _ in range(2):
        master.finish("failed", "It exited with 3.")
    report = client.get_application_report(app)
    assert (report.state, report.final_status, report.diagnostics) == ("FINISHED", "FAILED", "It exited with 3.")
    with pytest.raises(ConflictError, match="has finished"):
        master.poll()


def test_calls_out_of_turn_say_what_to_do(cluster, client, app):
    with Master(cluster.url, token=client.get_amrm_token(app)) as master:
        for call in (master.poll, master.ask, master.load_checkpoint, master.finish):
            with pytest.raises(ConflictError, match="Call register first"):
                call()
        master.register()
        with pytest.raises(InvalidRequestError, match="Nothing was asked for"):
            master.cancel("typo")
        with pytest.raises(InvalidRequestError, match="at least 1"):
            master.ask(count=0)
        assert not master.poll(0)


def test_asks_add_up_and_a_cancelled_one_gets_nothing_more(client, app, master):
    key = master.ask(NODE, 2)
    assert master.ask(NODE, 3) == key
    first, _ = told(master, "granted", 2)
    assert master.pending(key) == 3

    master.cancel(key)
    master.release(first)

    assert told(master, "completed")[0].exit_status == ExitStatus.ABORTED
    assert (master.pending(key), client.get_application_report(app).pending.memory_mb) == (0, 0)
    master.ask(NODE)
    told(master, "granted")
    assert (master.pending(key), len(client.get_containers(app))) == (0, 3)


def test_containers_go_where_they_are_wanted_and_lower_priorities_first(master):
    master.blacklist(["node1", "node2"])
    master.ask(NODE, key="later", priority=2)
    master.ask(NODE, key="sooner", priority=1)

    master.blacklist(["node1"])

    assert [(each.key, each.assigned_node) for each in told(master, "granted")] == [("sooner", "node2")]
    master.cancel("later")
    master.blacklist([])
    master.ask(SMALL, key="pinned", hosts=["node2"], relax_locality=False)
    master.ask(SMALL, key="free")
    assert [(each.key, each.assigned_node) for each in told(master, "granted")] == [("free", "node1")]


def test_a_second_master_of_the_same_attempt_is_told_of_the_grants_that_the_first_left(cluster, client, app):
    token = client.get_amrm_token(app)
    with Master(cluster.url, token=token) as first:
        first.register()
        launched = running(first)
        key = first.ask(SMALL)
        (left,) = told(first, "granted")
        first.save_checkpoint(b"one")
        first.save_checkpoint(b"two")
        assert first.load_checkpoint() == b"two"

    with Master(cluster.url, token=token) as second:
        second.register()

        assert [each.container_id for each in second.containers] == [launched.container_id]
        assert [each.container_id for each in second.poll().granted] == [left.container_id]
        assert (second.load_checkpoint(), second.pending(key), bool(second.poll(0))) == (b"two", 0, False)


def test_a_decrease_makes_room_for_an_increase_that_waited(master):
    large, small = (running(master, size, hosts=["node1"]) for size in (Resource(1792, 1), SMALL))
    assert master.resize(small, Resource(1024, 1)).resizing_to == Resource(1024, 1)

    master.resize(ContainerResourceDecrease(large.container_id, Resource(512, 1)))

    sizes = {each.container_id: each.allocated_resource.memory_mb for each in told(master, "resized", 2)}
    assert sizes == {large.container_id: 512, small.container_id: 1024}
    assert not master.poll(0)


def test_a_master_is_warned_of_a_preemption_and_told_when_it_is_withdrawn_or_done(client, master):
    for _ in range(2):
        running(master, NODE)
    urgent = Submission(command=SLEEP, queue="urgent", resource=NODE)

    claimant = client.submit_application(urgent)
    (warned,) = told(master, "preempting")
    client.kill_application(claimant)

    assert [each.container_id for each in told(master, "spared")] == [warned.container_id]
    client.submit_application(urgent)
    (warned,), (gone,) = told(master, "preempting"), told(master, "completed")
    assert (gone.container_id, gone.exit_status) == (warned.container_id, ExitStatus.PREEMPTED)
    assert gone.finish_time >= warned.preempt_at


def test_the_master_of_a_killed_application_is_told_why(client, app, master):
    client.kill_application(app, "Not needed.")

    with pytest.raises(AuthenticationError, match="Not needed"):
        master.poll()


def test_a_managed_master_knows_its_place_and_passes_its_files_on(client, tmp_path):
    (tmp_path / "note").write_text("shipped once")
    code = """
files = master.register(master.own_container().host).files
master.ask(clew.Resource(256, 1))
while not (update := master.poll()).completed:
    for container in update.granted:
        master.launch(container, ["cat", "note"], files=files)
master.finish()
"""
    report = client.wait_for_application(managed(client, code, files=[tmp_path / "note"]), 60)

    assert (report.final_status, report.host) == ("SUCCEEDED", "127.0.0.1")
    assert b"".join(client.read_output(client.get_containers(report.application_id)[1].container_id)) == b"shipped once"


@pytest.mark.parametrize(
    ("code", "verdict", "attempts"), [("pass", "SUCCEEDED", 1), ("master.register()", "FAILED", 2)]
)
def test_a_master_that_has_registered_must_finish_before_it_exits(client, code, verdict, attempts):
    report = client.wait_for_application(managed(client, code), 60)

    assert (report.final_status, len(client.get_application_attempts(report.application_id))) == (verdict, attempts)


def test_a_silent_master_is_given_up_and_one_that_is_only_busy_is_not(monkeypatch):
    monkeypatch.setattr(
        "clew.adapters.bootstrap.local_cluster.ServerSettings", partial(ServerSettings, master_timeout_ms=2000)
    )
    with (
        LocalCluster() as cluster,
        Master(cluster.url, heartbeat=0.2, token=_token(client := cluster.client())) as busy,
    ):
        alive = busy.register().application_id
        frozen = managed(client, "master.register(str(os.getpid())); time.sleep(600)", attempts=1)
        eventually(lambda: client.get_application_report(frozen).state == "RUNNING")
        pid = int(client.get_application_report(frozen).host)

        os.kill(pid, signal.SIGSTOP)

        assert "The master was silent" in client.wait_for_application(frozen, 60).diagnostics
        assert client.get_application_report(alive).state == "RUNNING"
        os.kill(pid, signal.SIGKILL)


def _token(client):
    return client.get_amrm_token(client.submit_application(Submission(unmanaged=True)))


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        processes.add_server()
        processes.add_agent(vcores=8)
        yield processes


def test_no_grant_is_lost_or_doubled_when_the_server_is_killed(processes):
    client, (server,) = processes.client(), processes.servers
    with Master(processes.urls, token=_token(client)) as master, ThreadPoolExecutor() as pool:
        app = master.register().application_id
        key = master.ask(SMALL, 3)
        eventually(lambda: len(client.get_containers(app)) == 3)

        # Three grants are logged and not yet told, and an ask and a poll are both cut off.
        server.signal(signal.SIGSTOP)
        asked, polled = pool.submit(master.ask, SMALL, 2), pool.submit(told, master, "granted", 5)
        server.kill()
        server.start()

        assert asked.result() == key
        granted = [each.container_id for each in polled.result()]
        assert granted == [each.container_id for each in client.get_containers(app)]
        assert (len(granted), master.pending(key), bool(master.poll(0))) == (5, 0, False)


def test_an_ask_whose_reply_was_lost_is_granted_once(client, app, master, monkeypatch):
    exchange = master._transport._exchange

    def lose_the_reply(*request):
        monkeypatch.undo()
        exchange(*request)
        raise ConnectionResetError

    monkeypatch.setattr(master._transport, "_exchange", lose_the_reply)

    master.ask(SMALL, 2)

    assert len(told(master, "granted", 2)) == len(client.get_containers(app)) == 2
    assert client.get_application_report(app).pending.memory_mb == 0


def test_the_example_master_survives_its_own_death_and_a_restart_with_its_containers_kept(processes, tmp_path):
    client, (server,) = processes.client(), processes.servers
    script = 'echo $SHARD >> "$0/starts"; until [ -e "$0/end-$SHARD" ]; do sleep 0.05; done'
    app = example.submit(client, 3, ["sh", "-c", script, str(tmp_path)])
    eventually(lambda: [each.state for each in client.get_containers(app)] == ["RUNNING"] * 4)
    (tmp_path / "end-0").touch()
    eventually(lambda: client.get_application_report(app).progress > 0.3)
    first = client.get_containers(app)[0].container_id

    server.kill()
    for process in processes_of(first, tmp_path):
        process.kill()
    (tmp_path / "end-1").touch()
    server.start()

    eventually(lambda: [each.state for each in client.get_application_attempts(app)] == ["FAILED", "RUNNING"])
    (tmp_path / "end-2").touch()
    assert client.wait_for_application(app, 60).final_status == "SUCCEEDED"
    assert sorted((tmp_path / "starts").read_text().split()) == ["0", "1", "2"]
    assert [each.exit_status for each in client.get_containers(app)[:4]] == [137, 0, 0, 0]


def test_the_example_master_gives_up_on_a_shard_that_keeps_failing(client):
    report = client.wait_for_application(example.submit(client, 2, ["sh", "-c", "exit $SHARD"]), 60)

    assert (report.final_status, report.diagnostics) == ("FAILED", "Shard 1 failed 3 times.")


def processes_of(container_id, folder):
    environments = ((each, each.info["environ"] or {}) for each in psutil.process_iter(["environ"]))
    return [
        process
        for process, env in environments
        if env.get("CLEW_CONTAINER_ID") == container_id and env["CLEW_WORK_DIR"].startswith(str(folder))
    ]


def test_a_late_copy_of_an_earlier_ask_does_not_leave_the_master_waiting():
    with LocalCluster(0) as cluster:
        client = cluster.client()
        app = client.submit_application(Submission(unmanaged=True))
        token = client.get_amrm_token(app)
        with Master(cluster.url, token=token) as master, closing(Transport(cluster.url, token=token)) as network:
            master.register()
            key = master.ask()
            master.ask()

            network.send(PlaceAsks((AskUpdate(key, Demand(), 1),)))
            master.poll(0)

            assert client.get_application_report(app).pending == Resource() * 2
