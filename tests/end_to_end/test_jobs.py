"""Real jobs on two agents, on both kinds of log."""

import signal
import subprocess
import sys
import tarfile
import time
import urllib.request

import psutil
import pytest

import clew
from clew import ContainerResourceDecrease, ReservationDefinition, ReservationStage, Resource, Submission
from clew.adapters.log.urls import open_log
from tests.processes import CLEW, eventually, output, running

SLEEP = ["sleep", "600"]


def finish(client, **wishes):
    return client.wait_for_application(client.submit_application(Submission(**wishes)), timeout=90)


def test_run_shows_the_output_and_exits_with_the_commands_code(cluster):
    done = cluster.clew("run", "--", "sh", "-c", "printf out; echo err >&2; exit 3", check=False)

    assert (done.stdout, done.returncode) == ("out", 3)
    assert done.stderr.startswith("err\n")
    assert "exited with code 3" in done.stderr


def test_each_task_is_told_its_index_and_the_tasks_spread_over_the_nodes(cluster):
    done = cluster.clew("run", "--tasks", 12, "--", "sh", "-c", "echo $CLEW_TASK_INDEX/$CLEW_TASK_COUNT $CLEW_NODE")

    tasks, nodes = zip(*(line.split() for line in done.stdout.splitlines()), strict=True)
    assert sorted(tasks) == sorted(f"{index}/12" for index in range(12))
    assert set(nodes) == {"one", "two"}


def test_a_containers_report_is_whole_after_its_end_and_its_url_serves_the_output(cluster, client):
    script = "import time; data = bytearray(b'x') * (50 << 20); time.sleep(1); print('<b>hi</b>')"
    app = finish(client, command=[sys.executable, "-c", script], labels=["ssd"])

    (container,) = client.get_containers(app.current_attempt_id)
    assert (container.state, container.exit_status, container.assigned_node) == ("COMPLETE", 0, "two")
    assert app.start_time <= container.start_time <= container.finish_time <= app.finish_time
    assert container.peak_memory_mb >= 50
    request = urllib.request.Request(container.log_url, headers={"Authorization": f"Bearer {cluster.servers[0].token}"})
    with urllib.request.urlopen(request) as reply:
        assert (reply.read(), reply.headers.get_content_type()) == (b"<b>hi</b>\n", "text/plain")


def test_files_folders_and_archives_are_shipped_and_a_result_is_fetched(cluster, client, tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(100):
        (tmp_path / "many" / f"{number}.txt").write_text("x\n")
    (tmp_path / "job.sh").write_text("#!/bin/sh\ncat many/* bundle/many/* | wc -l | tr -d ' ' > result\n")
    (tmp_path / "job.sh").chmod(0o755)
    with tarfile.open(tmp_path / "bundle.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "many", "many")

    files = [f"{tmp_path / 'job.sh'}#go", tmp_path / "many"]
    app = finish(client, command=["./go"], files=files, archives=[tmp_path / "bundle.tar.gz"])
    cluster.clew("app", "fetch", app.application_id, "result", cwd=tmp_path)

    assert (tmp_path / "result").read_text() == "200\n"


def test_a_missing_program_fails_at_once_and_is_named(client):
    app = finish(client, command=["no-such-program"])

    assert (app.state, app.exit_status) == ("FAILED", 127)
    assert "no-such-program" in app.diagnostics


def test_a_task_is_tried_as_often_as_it_may_be(client):
    app = finish(client, command=["sh", "-c", "case $CLEW_ATTEMPT_ID in *3) exit 0;; esac; exit 1"], attempts=3)

    assert app.final_status == "SUCCEEDED"
    assert [each.state for each in client.get_application_attempts(app.application_id)] == [
        "FAILED",
        "FAILED",
        "FINISHED",
    ]


def test_a_container_that_outgrows_its_memory_ends_with_minus_104(client):
    script = "import time; data = bytearray(b'x') * (300 << 20); time.sleep(600)"
    app = finish(client, command=[sys.executable, "-c", script], resource=Resource(64, 1))

    assert (app.state, app.exit_status) == ("FAILED", -104)


def test_the_time_limit_kills(client):
    app = finish(client, command=SLEEP, time_limit_ms=300)

    assert app.state == "KILLED"
    assert "time limit" in app.diagnostics


def test_the_members_of_a_gang_meet_at_task_zeros_port(client):
    script = """
import os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    server = socket.create_server(address)
    print(sorted(int(server.accept()[0].recv(9)) for _ in range(int(os.environ["WORLD_SIZE"]) - 1)))
else:
    while (link := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    link.sendall(os.environ["RANK"].encode())
"""
    app = finish(client, command=[sys.executable, "-c", script], tasks=6, gang=True)

    assert output(client, client.get_containers(app.application_id)[0]) == "[1, 2, 3, 4, 5]\n"


def test_ctrl_c_kills_the_job_with_all_its_processes(cluster, client):
    command = [*CLEW, "run", "--", "sh", "-c", "sleep 600 & echo $!; wait"]
    with subprocess.Popen(command, env=cluster.env(), stdout=subprocess.PIPE, text=True) as run:
        child = psutil.Process(int(run.stdout.readline()))
        run.send_signal(signal.SIGINT)

    assert run.returncode == 130
    assert client.get_applications(limit=1)[0].state == "KILLED"
    eventually(lambda: client.get_cluster_metrics().containers == 0)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def test_an_interrupt_that_lands_in_a_finalizer_still_kills_the_job(cluster, client):
    script = """
import signal, time
from clew import Client, Submission
from clew.adapters.cli.run import submitted

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

with submitted(Client(), Submission(command=["sleep", "600"])):
    Garbage()
    for _ in range(600):
        time.sleep(0.1)
"""
    done = subprocess.run([sys.executable, "-c", script], env=cluster.env(), capture_output=True, text=True)

    assert "Exception ignored" in done.stderr
    assert client.get_applications(limit=1)[0].state == "KILLED"


def test_a_job_that_fits_no_node_waits_and_run_says_why(cluster):
    command = [*CLEW, "run", "--memory", "64G", "--", "true"]
    with subprocess.Popen(command, env=cluster.env(), stderr=subprocess.PIPE, text=True) as run:
        said = run.stderr.readline()
        run.terminate()

    assert "It needs 64 GiB, 1 vcore, and no node that it may use is so large" in said


def test_shrinking_a_container_tells_it_its_size_and_starts_the_job_that_waited(client):
    watch = ["sh", "-c", 'until grep -q 1536 "$CLEW_STATUS_FILE"; do sleep 0.05; done; echo told; sleep 600']
    big = client.submit_application(Submission(command=watch, resource=Resource(3072, 1), labels=["ssd"]))
    (container,) = running(client, big)
    waiting = client.submit_application(Submission(command=["true"], resource=Resource(2048, 1), labels=["ssd"]))
    assert client.explain(waiting).reasons[0].holders == (big,)

    report = client.resize_container(ContainerResourceDecrease(container.container_id, Resource(1536, 1)))

    assert report.allocated_resource == Resource(1536, 1)
    assert client.wait_for_application(waiting, timeout=60).final_status == "SUCCEEDED"
    eventually(lambda: output(client, container) == "told\n")


def test_a_decrease_below_use_is_refused_unless_it_is_forced(client):
    script = "import time; data = bytearray(b'x') * (200 << 20); print('full'); time.sleep(600)"
    app = client.submit_application(Submission(command=[sys.executable, "-c", script]))
    (container,) = running(client, app)
    eventually(lambda: output(client, container))

    with pytest.raises(clew.ConflictError, match="is using"):
        client.resize_container(container.container_id, Resource(64, 1))
    assert client.resize_container(container.container_id, Resource(2048, 2)).allocated_resource == Resource(2048, 2)
    client.resize_container(container.container_id, Resource(64, 1), force=True)

    assert client.wait_for_application(app, timeout=60).exit_status == -104


def test_a_reserved_job_gets_its_room_on_a_full_cluster_from_borrowers_that_ignore_term(client):
    stubborn = ["sh", "-c", "trap '' TERM; while :; do sleep 1; done"]
    borrower = client.submit_application(Submission(command=stubborn, tasks=8, queue="adhoc"))
    running(client, borrower, 8)
    start = (int(time.time()) + 4) * 1000
    stage = ReservationStage(capability=Resource(), num_containers=2, concurrency=2, duration_ms=120_000)
    booked = client.submit_reservation(
        "prod", ReservationDefinition(arrival=start, deadline=start + 120_000, stages=(stage,))
    )

    app = finish(client, command=["true"], tasks=2, gang=True, reservation_id=booked)

    assert app.final_status == "SUCCEEDED"
    assert app.launch_time >= start
    assert [each.exit_status for each in client.get_containers(borrower)].count(-102) == 2
    assert len(client.get_application_attempts(borrower)) == 1


def test_the_log_alone_gives_the_servers_answers_and_holds_no_secret(cluster, client):
    token = client.create_token(user="ann").token
    app = finish(
        cluster.client(token), command=["sh", "-c", "echo $CLEW_TOKEN $PASSWORD"], env={"PASSWORD": "s3cr3t-value"}
    )
    secrets = [token, cluster.servers[0].token, *output(client, client.get_containers(app.application_id)[0]).split()]

    with clew.replay(cluster.log_url) as replayed:
        assert replayed.get_application_report(app.application_id) == app
        assert replayed.get_containers(app.application_id) == client.get_containers(app.application_id)
    log = open_log(cluster.log_url)
    reader = log.reader()
    stored = b"".join(value for batch in iter(reader.read, []) for value in batch)
    reader.close()
    log.close()
    assert secrets[-1] == "s3cr3t-value"
    assert b"$PASSWORD" in stored
    assert [secret for secret in secrets if secret.rpartition(".")[2].encode() in stored] == []
