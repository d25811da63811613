"""Real jobs that are warned, save their work and resume, on real servers and agents."""

import json
import sys

import pytest

from clew import ExitStatus, Resource, Submission
from tests.processes import Processes, eventually, output, running
from tests.released import released_clew

QUEUES = """
[queues.default]
[queues.prod]
weight = 100
preempt_for_share_after = "0s"
"""
# It prints a line for each signal, with its status file. At TERM it takes its argument's seconds to save.
TRAINER = """
import os, signal, sys, time
def show(number, frame):
    print(signal.Signals(number).name, time.time_ns() // 10**6, open(os.environ["CLEW_STATUS_FILE"]).read().strip())
    if number == signal.SIGTERM:
        time.sleep(float(sys.argv[1]))
        print("saved")
        sys.exit(75)
signal.signal(signal.SIGUSR1, show)
signal.signal(signal.SIGTERM, show)
print("started", os.environ.get("CLEW_RESTART_COUNT"))
while True: time.sleep(0.05)
"""


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "queues.toml").write_text(QUEUES)
    (tmp_path / "train.py").write_text(TRAINER)
    with Processes(tmp_path) as cluster:
        cluster.add_server("--queues", tmp_path / "queues.toml")
        yield cluster


def trainer(cluster, seconds=0):
    return f"{sys.executable} {cluster.folder}/train.py {seconds}"


def lines(client, container, count=0):
    """Its output, split into words, once there are that many lines."""
    eventually(lambda: output(client, container).count("\n") >= count)
    return [line.split() for line in output(client, container).splitlines()]


def first_words(client, container):
    eventually(lambda: client.get_container_report(container.container_id).state == "COMPLETE")
    return [line[0] for line in lines(client, container)]


def test_each_warning_reaches_the_program_once_across_a_failover_and_an_agents_restart(cluster, tmp_path):
    cluster.add_server()
    agent, client = cluster.add_agent("one"), cluster.client()
    (tmp_path / "job.sh").write_text(f"#!/bin/bash\n#SBATCH --signal=USR1@3600\ntrap : EXIT\n{trainer(cluster)}\n")
    ways = (
        ["--time-limit", "1h", "--signal", "USR1@1h", "--", "sh", "-c", f"{trainer(cluster)}; true"],
        ["--time-limit", "2h", "--script", tmp_path / "job.sh"],
    )
    apps = [cluster.clew("run", "--detach", *way).stdout.strip() for way in ways]
    under_sh, scripted = (running(client, app)[0] for app in apps)
    warned = next(line for line in lines(client, under_sh, 2) if line[0] == "SIGUSR1")
    assert json.loads(warned[2])["time_limit_at"] is not None
    lines(client, scripted, 1)

    agent.kill()
    client.drain_node("one", timeout_ms=1_800_000)
    cluster.servers[0].kill()
    agent.start()

    for container, count in (under_sh, 3), (scripted, 2):
        assert json.loads(lines(client, container, count)[-1][2])["drain_at"] is not None
    for app in apps:
        client.kill_application(app)
    assert first_words(client, under_sh).count("SIGUSR1") == 2
    assert first_words(client, scripted) == ["started", "SIGUSR1", "SIGTERM", "saved"]


@pytest.mark.slow
def test_a_checkpoint_of_20_seconds_finishes_on_a_kill_a_time_limit_a_preemption_and_a_drain(cluster):
    client = cluster.client()

    def start(node, memory_mb=1024, **fields):
        command, size = ["sh", "-c", f"{trainer(cluster, 20)}; true"], Resource(memory_mb, 1)
        job = Submission(command=command, resource=size, nodes=[node], signal="USR1@5s", kill_grace_ms=60_000, **fields)
        (container,) = running(client, client.submit_application(job))
        lines(client, container, 1)
        return container

    for node in "one", "two", "three":
        cluster.add_agent(node)
    limited, killed = start("one", time_limit_ms=15_000), start("one")
    preempted, drained = start("two", 4096), start("three")

    client.kill_application(killed.application_id)
    client.drain_node("three", timeout_ms=10_000)
    client.submit_application(Submission(command=["true"], queue="prod", nodes=["two"]))

    assert first_words(client, killed) == ["started", "SIGTERM", "saved"]
    for container, cause in (limited, "time_limit_at"), (preempted, "preempt_at"), (drained, "drain_at"):
        assert first_words(client, container) == ["started", "SIGUSR1", "SIGTERM", "saved"]
        _, signalled_at, status = lines(client, container)[1]
        assert json.loads(status)[cause] - int(signalled_at) <= (15_000 if container is preempted else 5000) + 2000
    assert client.get_container_report(preempted.container_id).exit_status == ExitStatus.PREEMPTED
    assert lines(client, running(client, preempted.application_id)[0], 1) == [["started", "1"]]


@pytest.mark.slow
def test_an_agent_of_0_1_0_gives_the_grace_and_gets_no_job_that_needs_a_signal(cluster):
    cluster.add_agent("old", program=released_clew())
    client, command = cluster.client(), ["sh", "-c", trainer(cluster, 7)]
    waiting = client.submit_application(Submission(command=command, signal="USR1"))
    (container,) = running(client, client.submit_application(Submission(command=command, kill_grace_ms=60_000)))
    assert lines(client, container, 1) == [["started", "0"]]

    client.kill_application(container.application_id)

    assert first_words(client, container) == ["started", "SIGTERM", "saved"]
    assert "agent_too_old" in cluster.clew("why", waiting, "--json").stdout
