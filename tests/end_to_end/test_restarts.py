"""Servers and agents that are killed, and come back or do not."""

import itertools
import os
import threading

import psutil
import pytest

import clew
from clew import Resource, Submission
from tests.processes import Processes, eventually, output, running

TELL_PID = ["sh", "-c", "echo $$; exec sleep 600"]


@pytest.fixture
def cluster(tmp_path):
    with Processes(tmp_path) as cluster:
        yield cluster


def process_of(client, container):
    return psutil.Process(int(eventually(lambda: output(client, container))))


def test_after_kill_9_under_load_each_acknowledged_submission_is_there_once_and_jobs_ran_on(tmp_path, log_url):
    with Processes(tmp_path, log_url) as cluster:
        server = cluster.add_server()
        cluster.add_agent()
        client = cluster.client()
        survivor = client.submit_application(Submission(command=TELL_PID))
        process = process_of(client, running(client, survivor)[0])
        acknowledged, numbers, enough = {}, itertools.count(), threading.Event()

        def submit():
            while not enough.is_set() and (number := next(numbers)) < 20_000:
                too_large = Submission(command=["true"], name=f"load-{number}", resource=Resource(99_999, 1))
                acknowledged[too_large.name] = client.submit_application(too_large)

        submitters = [threading.Thread(target=submit) for _ in range(8)]
        for thread in submitters:
            thread.start()
        for _ in range(2):
            enough_more = len(acknowledged) + 100
            eventually(lambda goal=enough_more: len(acknowledged) > goal)
            server.kill()
            server.start()
        enough.set()
        for thread in submitters:
            thread.join()

        stored = [(app.name, app.application_id) for app in client.get_applications(search="load-")]
        assert sorted(stored) == sorted(acknowledged.items())
        assert process.is_running()
        assert [each.state for each in client.get_containers(survivor)] == ["RUNNING"]


def test_a_retry_gives_the_same_application_across_a_restart_and_other_content_is_a_conflict(cluster):
    """Field case 9."""
    server = cluster.add_server()
    cluster.add_agent()
    client, submission = cluster.client(), Submission(command=["true"], env={"A": "1"}, request_id="nightly")
    ids = [client.submit_application(submission) for _ in range(3)]
    client.wait_for_application(ids[0], timeout=60)

    assert server.stop() == 0
    server.start()

    assert {client.submit_application(submission), *ids} == {ids[0]}
    assert [len(client.get_containers(app.application_id)) for app in client.get_applications()] == [1]
    with pytest.raises(clew.ConflictError, match="nightly"):
        client.submit_application(Submission(command=["true"], env={"A": "2"}, request_id="nightly"))


def test_a_restarted_agent_takes_its_containers_over_with_their_exit_codes(cluster, tmp_path):
    """Field case 7."""
    cluster.add_server()
    agent, client = cluster.add_agent(), cluster.client()
    parent = client.submit_application(Submission(command=["sh", "-c", "sleep 600 & echo $!; wait"]))
    script = f"echo $$; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 7"
    ending = client.submit_application(Submission(command=["sh", "-c", script]))
    child, shell = (process_of(client, running(client, app)[0]) for app in (parent, ending))

    agent.kill()
    (tmp_path / "go").touch()
    eventually(lambda: not shell.is_running())
    agent.start()

    assert client.wait_for_application(ending, timeout=60).exit_status == 7
    assert child.is_running()
    client.kill_application(parent)
    eventually(lambda: client.get_cluster_metrics().containers == 0)
    assert not child.is_running()


def test_the_task_of_a_lost_node_runs_elsewhere_and_its_old_process_is_ended_when_the_node_returns(cluster):
    cluster.add_server("--node-timeout", "4s")
    first, client = cluster.add_agent("first"), cluster.client()
    app = client.submit_application(Submission(command=TELL_PID))
    stray = process_of(client, running(client, app)[0])

    first.kill()
    eventually(lambda: client.get_node_report("first").state == "LOST")
    cluster.add_agent("second")

    assert running(client, app)[0].assigned_node == "second"
    assert client.get_containers(app)[0].exit_status == clew.ExitStatus.ABORTED
    first.start()
    eventually(lambda: client.get_node_report("first").state == "RUNNING" and not stray.is_running())


def test_a_drained_node_finishes_its_work_takes_no_more_and_can_be_resumed(cluster):
    cluster.add_server()
    cluster.add_agent("only")
    client = cluster.client()
    old = client.submit_application(Submission(command=TELL_PID))
    running(client, old)

    assert "DECOMMISSIONING" in cluster.clew("node", "drain", "only").stderr
    new = client.submit_application(Submission(command=["true"]))
    client.kill_application(old)
    eventually(lambda: client.get_node_report("only").state == "DECOMMISSIONED")
    assert client.explain(new).reasons[0].code == "no_nodes"

    cluster.clew("node", "resume", "only")
    assert client.wait_for_application(new, timeout=60).final_status == "SUCCEEDED"


def test_a_second_agent_cannot_take_the_name_of_one_that_is_alive(cluster, tmp_path):
    cluster.add_server()
    cluster.add_agent("twin")
    account = ["--run-as", "root"] if os.geteuid() == 0 else []

    refused = cluster.clew("agent", "--name", "twin", "--work-dir", tmp_path / "other", *account, check=False)

    assert refused.returncode == 1
    assert 'Another agent serves as "twin"' in refused.stderr


def test_on_a_full_disk_writes_are_refused_plainly_and_resume_with_nothing_lost(cluster):
    server, acknowledged = cluster.add_server(), []
    hasty, limit = cluster.client(patience=0), psutil.Process(server.process.pid).rlimit
    limit(psutil.RLIMIT_FSIZE, (300_000, psutil.RLIM_INFINITY))

    with pytest.raises(clew.UnavailableError, match=r"events\.db"):
        for _ in range(200):
            acknowledged.append(hasty.submit_application(Submission(command=["echo", "x" * 20_000])))

    limit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
    client = cluster.client()
    acknowledged.append(client.submit_application(Submission(command=["true"])))
    assert len(acknowledged) > 1
    assert sorted(app.application_id for app in client.get_applications()) == sorted(acknowledged)
