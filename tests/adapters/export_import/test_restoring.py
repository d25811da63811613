"""After a restore nothing from the lost future is trusted, and nothing that was live runs again unasked."""

import json
import shutil

import psutil
import pytest

import clew
from clew import AuthenticationError, Client, LocalCluster, Submission
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.values.units import HOUR
from tests.adapters.export_import.logs import busy_world, export, restore, save, verified_state
from tests.processes import Daemon, Processes, clean_env, eventually, run_clew


@pytest.mark.parametrize("seed", range(4))
def test_whatever_was_live_is_ended_where_the_export_does(seed, tmp_path):
    world = busy_world(seed)
    live = [app.id for app in world.cluster.applications.values() if app.live]
    export(save(world, tmp_path / "old.db"), tmp_path / "backup.avro")

    restored = restore(tmp_path / "backup.avro", url := f"sqlite:///{tmp_path}/new.db", now=world.now + HOUR)

    cluster = verified_state(url)
    assert [each.application_id for each in restored.ended] == live
    assert all(cluster.application(each).state == "KILLED" for each in live)
    assert (cluster.applications, cluster.containers, cluster.tokens) == ({}, {}, {})
    assert not [each for each in cluster.reservations.values() if each.live]
    assert not [node for node in cluster.nodes.values() if node.state in CONNECTED_STATES]
    assert cluster.id == restored.cluster_id != world.cluster.id
    assert cluster.queues.config == world.cluster.queues.config
    assert {cluster.application(each).finish_time for each in live} == {world.cluster.time + 1}
    with clew.replay(url) as past:
        (event,) = past.events(types="ClusterRestored")
    assert (event.time, event.actor, event.former_id) == (world.now + HOUR, "operator", world.cluster.id)


def test_a_cluster_is_restored_in_place_and_trusts_nothing_from_its_lost_future(tmp_path):
    runs = tmp_path / "runs"
    with Processes(tmp_path) as cluster:
        server, agent, old = cluster.add_server(), cluster.add_agent("node1"), cluster.client()
        early_token = old.create_token(user="alice").token
        running = old.submit_application(Submission(command=["sh", "-c", f"echo $$ >> {runs}; exec sleep 600"]))
        eventually(lambda: old.get_application_report(running).state == "RUNNING")
        cluster.clew("export", tmp_path / "backup.avro", "--log", cluster.log_url)
        late_token = old.create_token(user="mallory").token
        lost = old.submit_application(Submission(command=["true"]))
        old.wait_for_application(lost, timeout=60)
        owners_token = server.token
        agent.stop(), server.stop()
        (tmp_path / "events.db").unlink()

        told = cluster.clew("import", tmp_path / "backup.avro", "--log", cluster.log_url).stdout
        server.start()
        eventually(lambda: server.token != owners_token)

        assert running in told
        admin = cluster.client()
        for token in owners_token, early_token, late_token, agent.env["CLEW_TOKEN"]:
            with Client(server.url, token=token) as stale, pytest.raises(AuthenticationError):
                stale.get_cluster_metrics()
        assert [(app.application_id, app.state) for app in admin.get_applications()] == [(running, "KILLED")]
        assert "restored from an export" in admin.get_application_report(running).diagnostics

        env = {"CLEW_SERVER": server.url, "CLEW_TOKEN": admin.create_token(agent="node1").token}
        cluster.agents["node1"] = Daemon(agent.folder, agent.arguments, env).start()
        new = admin.submit_application(Submission(command=["true"]))
        assert admin.wait_for_application(new, timeout=60).final_status == "SUCCEEDED"
        assert new != lost
        (pid,) = runs.read_text().split()
        eventually(lambda: not psutil.pid_exists(int(pid)))


def test_a_cluster_moves_to_another_log_even_without_its_key(log_url, tmp_path):
    with LocalCluster(home=tmp_path / "old") as old:
        done = old.client().submit_application(Submission(command=["true"], env={"SECRET": "x"}))
        report = old.client().wait_for_application(done, timeout=60)
    env = clean_env(CLEW_HOME=str(tmp_path / "old"))
    exported = json.loads(run_clew("export", tmp_path / "backup.avro", "--json", env=env).stdout)
    shutil.rmtree(tmp_path / "old")

    imported = json.loads(run_clew("import", tmp_path / "backup.avro", "--log", log_url, "--json", env=env).stdout)

    assert (imported["head"], imported["ended"]) == (exported["head"], [])
    with LocalCluster(log=log_url) as new:
        client = new.client()
        moved = client.get_application_report(done)
        assert (moved.state, moved.finish_time, moved.usage) == (report.state, report.finish_time, report.usage)
        proof = client.verify(exported["head"], every_decision=True)
        assert (proof.problems, proof.earlier_head_position) == ([], exported["events"])
        later = client.submit_application(Submission(command=["true"]))
        assert client.wait_for_application(later, timeout=60).final_status == "SUCCEEDED"
