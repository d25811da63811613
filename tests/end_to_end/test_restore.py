"""`clew restore` on a copy of a SQLite log, under agents and clients that keep running."""

import json
import shutil
import subprocess
import sys

import psutil
import pytest

import clew
from clew import AuthenticationError, LocalCluster, NotFoundError, Submission
from clew.adapters.server.credentials import token_for
from clew.adapters.server.keys import Keys
from clew.adapters.server.runtime import ServerRuntime
from clew.core.values.units import DAY
from tests.adapters.server.test_wrong_logs import copy, restore_copy, run
from tests.processes import CLEW, Processes, eventually, output, run_clew, running
from tests.released import released_clew, released_python

# One long-lived client, which runs a job for each line of its input.
CLIENT = """
import sys, clew
client = clew.Client(patience=60)
for line in sys.stdin:
    report = client.wait_for_application(client.submit_application(clew.Submission(command=["true"])), timeout=60)
    print(report.application_id, report.final_status, flush=True)
"""


def put_back(backup, path):
    for each in path.parent.glob(f"{path.name}-*"):
        each.unlink()
    shutil.copy(backup, path)


@pytest.mark.parametrize("release", ["today", "0.1.0"])
def test_running_agents_and_clients_go_on_after_a_restore(release, tmp_path):
    python = [sys.executable] if release == "today" else released_python()
    runs = tmp_path / "runs"
    with Processes(tmp_path) as cluster:
        server = cluster.add_server(*([] if release == "today" else ["--format-level", 1]))
        standby = cluster.add_server()
        agent = cluster.add_agent(program=CLEW if release == "today" else released_clew())
        admin = cluster.client()
        env, pipe = cluster.env(admin.create_token(user="alice").token), subprocess.PIPE
        with subprocess.Popen([*python, "-c", CLIENT], env=env, stdin=pipe, stdout=pipe, text=True) as alice:

            def run_as_alice():
                print(file=alice.stdin, flush=True)
                application_id, status = alice.stdout.readline().split()
                assert status == "SUCCEEDED"
                return application_id

            early = run_as_alice()
            script = f"echo $$ >> {runs}; echo started; exec sleep 600"
            live = admin.submit_application(Submission(command=["sh", "-c", script]))
            (container,) = running(admin, live)
            eventually(lambda: output_so_far(runs))
            copy(tmp_path / "events.db", tmp_path / "backup.db")
            server.stop()
            lost, late = run_as_alice(), cluster.client(admin.create_token(user="bob").token)
            standby.stop()
            put_back(tmp_path / "backup.db", tmp_path / "events.db")

            refusal = run_clew(*server.arguments, env=server.env, check=False)
            assert (refusal.returncode, f"clew restore --log {cluster.log_url}" in refusal.stderr) == (1, True)
            assert live in run_clew("restore", env=server.env).stdout
            standby.start(), server.start()

            new = run_as_alice()

        assert clew.ApplicationId(new) > lost
        states = {app.application_id: app.state for app in admin.get_applications()}
        assert states == {early: "FINISHED", live: "KILLED", new: "FINISHED"}
        agent.require_alive()
        (pid,) = runs.read_text().split()
        eventually(lambda: not psutil.pid_exists(int(pid)))
        with pytest.raises(AuthenticationError):
            late.get_cluster_metrics()
        assert admin.verify(every_decision=True).problems == []
        if release == "today":
            assert output(admin, container) == "started\n"
            admin.clean_application(live)
            with pytest.raises(NotFoundError, match="clew app clean"):
                output(admin, container)
        else:
            read = [*released_clew(), "status", "--json", "--log", cluster.log_url]
            status = json.loads(subprocess.run(read, env=env, capture_output=True, check=True).stdout)
            assert status["cluster_id"] == admin.get_cluster_metrics().cluster_id


def output_so_far(path):
    return path.exists() and path.read_text()


def test_one_backup_can_be_restored_twice_and_no_id_is_repeated_even_if_the_clock_was_ahead(tmp_path, monkeypatch):
    first = run(tmp_path)
    copy(tmp_path / "events.db", tmp_path / "backup.db")
    with monkeypatch.context() as patch:
        wall = ServerRuntime.wall
        patch.setattr(ServerRuntime, "wall", lambda runtime: wall(runtime) + DAY)
        (tmp_path / "clock").unlink(missing_ok=True)
        issued, cluster_ids = [*first, *run(tmp_path)], set()

    for _ in range(2):
        put_back(tmp_path / "backup.db", tmp_path / "events.db")
        cluster_ids.add(restore_copy(tmp_path).cluster_id)
        issued += run(tmp_path)

    timestamps = [each.cluster_timestamp for each in issued]
    assert timestamps == sorted(set(timestamps))
    assert len(cluster_ids) == 2


def test_the_token_of_a_job_from_after_the_backup_is_refused_for_good(tmp_path):
    with LocalCluster(0, home=tmp_path) as cluster:
        old_id = cluster.client().get_cluster_metrics().cluster_id
    token = token_for(Keys.load(tmp_path / "key", create=False), old_id, "appattempt_1700000000000_0001_000001")
    restore_copy(tmp_path, force=True)

    with (
        LocalCluster(0, home=tmp_path) as cluster,
        clew.Client(cluster.url, token=token) as master,
        pytest.raises(AuthenticationError),
    ):
        master.get_cluster_metrics()
