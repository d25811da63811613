"""Retries, suspensions and maintenance, with a real server, real agents and the real commands."""

import os
import subprocess

import psutil
import pytest

from clew import Resource, Submission
from clew.adapters.api_contract.timestamps import AsOf
from tests.processes import CLEW, Processes, eventually, running
from tests.released import released_clew

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can run containers under another account.")
with_prlimit = pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="It sets another process's limits.")
every_level = pytest.mark.parametrize("level", [1, 2])
SMALL = Resource(64, 1)


@pytest.fixture
def level():
    return 2


@pytest.fixture
def cluster(tmp_path, level):
    with Processes(tmp_path) as cluster:
        cluster.add_server("--format-level", level)
        yield cluster


def run(client, *command, **options):
    job = client.submit_application(Submission(command=command, **{"resource": SMALL} | options))
    return client.wait_for_application(job, 120)


def nodes_of(client, report):
    return [each.assigned_node for each in client.get_containers(report.application_id)]


def reasons(client, job, code):
    return [each for each in client.explain(job).reasons if each.code == code]


def add_agent_without_accounts(cluster, name, **options):
    """It has the most free vcores. With no --run-as, it looks for each submitter's own account."""
    agent, client = cluster.add_agent(name, vcores=32, **options), cluster.client()
    agent.stop()
    agent.arguments = [each for each in agent.arguments if each not in ("--run-as", "root")]
    agent.start()
    eventually(lambda: client.get_node_report(name).state == "RUNNING")


@as_root
def test_a_node_that_lacks_the_account_costs_no_try_and_is_then_suspended(cluster, client):
    cluster.add_agent("good")
    add_agent_without_accounts(cluster, "bad")
    user = cluster.client(client.create_token(user="no-such-account").token)

    # One user's mistakes, which fail everywhere, count against no node.
    assert {run(user, "no-such-program").exit_status for _ in range(4)} == {127}
    assert client.get_node_report("bad").state == "RUNNING"

    reports = [run(user, "true") for _ in range(3)]

    assert {report.final_status for report in reports} == {"SUCCEEDED"}
    assert [nodes_of(client, report) for report in reports] == [["bad", "good"]] * 3
    [suspended] = client.events(types=["NodeSuspended"])
    status = cluster.clew("node", "status", "bad", "--at", AsOf(time=suspended.time)).stdout
    assert "UNHEALTHY" in status and 'no account "no-such-account"' in status


@as_root
def test_work_moves_off_such_a_node_of_the_first_release_and_two_users_suspend_it(cluster, client):
    cluster.add_agent("good")
    add_agent_without_accounts(cluster, "bad", program=released_clew())
    first, second = (cluster.client(client.create_token(user=f"no-such-account{n}").token) for n in (1, 2))

    assert [nodes_of(client, run(first, "true", attempts=2)) for _ in range(3)] == [["bad", "good"]] * 3
    assert list(client.events(types=["NodeSuspended"])) == []

    assert run(second, "true", attempts=2).final_status == "SUCCEEDED"
    assert len(list(client.events(types=["NodeSuspended"]))) == 1


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
def test_a_job_that_kills_its_supervisor_backs_off_and_says_why(cluster, client, signal):
    cluster.add_agent()
    command = [*CLEW, "run", "--memory", "64M", "--", "sh", "-c", f"kill -{signal} $PPID; exec sleep 600"]

    with subprocess.Popen(command, env=cluster.env(), stderr=subprocess.PIPE, text=True) as following:
        retry = next((line for line in following.stderr if "will run again" in line), "")
        pause = next((line for line in following.stderr if "backing off until" in line), "")
        following.kill()

    assert retry.startswith("Task 0 ended on node1 with status -100")
    assert "supervisor" in pause and "such ends in ten minutes" in pause
    assert run(client, "true").final_status == "SUCCEEDED"


@pytest.mark.parametrize("level", [1])
def test_such_a_job_is_capped_before_the_cluster_is_upgraded_too(cluster, client):
    cluster.add_agent()

    report = run(client, "sh", "-c", "kill -9 $PPID; sleep 600")

    assert (report.state, len(nodes_of(client, report))) == ("FAILED", 11)
    assert "more than 10 times in a day" in report.diagnostics


@with_prlimit
def test_work_moves_off_an_agent_that_is_short_of_file_descriptors(cluster, client):
    agent = psutil.Process(cluster.add_agent("short", vcores=32).process.pid)
    # Its first container opens the connections that it keeps.
    run(client, "true")
    cluster.add_agent("good")
    agent.rlimit(psutil.RLIMIT_NOFILE, (agent.num_fds(), agent.rlimit(psutil.RLIMIT_NOFILE)[1]))

    report = run(client, "true")

    assert (report.final_status, nodes_of(client, report)) == ("SUCCEEDED", ["short", "good"])
    assert "Too many open files" in client.get_containers(report.application_id)[0].diagnostics


def test_a_node_runs_only_so_many_tiny_containers_at_once(cluster, client):
    cluster.add_agent(memory="256M")
    tiny = Submission(command=["sleep", "600"], resource=Resource(8, 0), tasks=150)

    job = client.submit_application(tiny)

    assert len(running(client, job, 17)) == len(client.get_containers(job)) == 17
    assert reasons(client, job, "container_limit")


def test_a_node_is_drained_while_it_is_down_and_then_removed(cluster, client):
    agent = cluster.add_agent("old")
    earlier = run(client, "echo", "hello").application_id
    agent.stop()

    told = cluster.clew("node", "drain", "old", "--reason", "New disk").stderr
    assert told == "old is SHUTDOWN, and will take no work when it returns.\n"
    job = client.submit_application(Submission(command=["true"], resource=SMALL))
    agent.start()
    eventually(lambda: client.get_node_report("old").state == "DECOMMISSIONED")
    assert client.get_containers(job) == []
    for command in ("node", "list"), ("node", "status", "old"), ("audit", "old"):
        assert "New disk" in cluster.clew(*command).stdout

    assert "Stop its agent first" in cluster.clew("node", "remove", "old", check=False).stderr
    agent.stop()
    cluster.clew("node", "remove", "old")
    assert client.get_node_reports() == []
    assert "removed old" in cluster.clew("audit", "old").stdout
    assert "was on old, which has been removed" in cluster.clew("app", "logs", earlier, check=False).stderr


@every_level
def test_a_drains_deadline_outlasts_an_agent_that_returns_with_other_labels(cluster, client):
    agent = cluster.add_agent("node")
    job = client.submit_application(Submission(command=["sleep", "600"], resource=SMALL))
    running(client, job)
    client.drain_node("node", 3_600_000)
    deadline = client.get_node_report("node").drain_deadline

    agent.kill()
    agent.arguments += ["--label", "ssd"]
    agent.start()

    node = eventually(lambda: (report := client.get_node_report("node")).labels and report)
    assert (node.state, node.drain_deadline, node.containers) == ("DECOMMISSIONING", deadline, 1)
    assert deadline is not None


@with_prlimit
@every_level
def test_an_unhealthy_node_stays_so_through_a_drain(cluster, client):
    agent = psutil.Process(cluster.add_agent("node").process.pid)
    soft, hard = agent.rlimit(psutil.RLIMIT_FSIZE)
    agent.rlimit(psutil.RLIMIT_FSIZE, (0, hard))
    eventually(lambda: client.get_node_report("node").state == "UNHEALTHY")

    client.drain_node("node")
    client.resume_node("node")

    assert client.get_node_report("node").state == "UNHEALTHY"
    agent.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))
    eventually(lambda: client.get_node_report("node").state == "RUNNING")
