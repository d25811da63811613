"""Results are saved in the store by real agents, and outlive their nodes."""

import os
import re
import shutil

import httpx
import pytest

from clew import ClewError, InvalidRequestError, Resource, Submission
from clew.adapters.store.urls import open_store
from tests.adapters.console.jobs import words
from tests.processes import Processes, end_containers, eventually, output, running
from tools.seaweedfs import ACCESS_KEY, SECRET_KEY

SMALL = Resource(128, 1)
TASK = 'n=$CLEW_TASK_INDEX; mkdir logs out; echo "out $n"; echo "err $n" >&2; echo $n | tee logs/gc out/model scratch'


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path / "cluster", f"sqlite:///{tmp_path / 'events.db'}") as cluster:
        yield cluster


def start(processes, url, *server_options, agent_options=()):
    processes.add_server("--store", url, *server_options)
    return processes.add_agent("one", "--store", url, *agent_options), processes.client()


def run(client, script=TASK, keep=("out",), **options):
    app = client.submit_application(Submission(command=["sh", "-c", script], resource=SMALL, keep=keep, **options))
    return client.wait_for_application(app, timeout=120)


def results_become(client, app, state):
    def reached():
        results = client.get_application_report(app.application_id).results
        return results if results.state == state else None

    return eventually(reached, timeout=120)


def destroy(agent):
    agent.kill()
    end_containers(agent.folder)
    shutil.rmtree(agent.home)


def check_sweep_is_read(client, app, tasks):
    containers = client.get_containers(app.application_id)
    assert sorted(each.task for each in containers) == list(range(tasks))
    for container in containers:
        task = container.task
        assert (output(client, container), output(client, container, "stderr")) == (
            f"out {task}\n{task}\n",
            f"err {task}\n",
        )
        for path in ("out/model", "logs/gc"):
            assert b"".join(client.read_file(container.container_id, path)) == b"%d\n" % task


def stored(url, client):
    return [each.key for each in open_store(url).list(f"{client.get_cluster_metrics().cluster_id}/results")]


def test_a_sweeps_results_outlive_its_node_until_they_are_cleaned(processes, store_url):
    agent, client = start(processes, store_url)
    app = run(client, array="0-5")
    assert (app.results.state, app.results.containers) == ("SAVED", {"SAVED": 6})
    environment = run(client, "env", keep=())

    destroy(agent)

    check_sweep_is_read(client, app, 6)
    seen = output(client, client.get_containers(environment.application_id)[0])
    seen += agent.output + processes.servers[0].output + processes.clew("events", "--json").stdout
    assert "CLEW_NODE=one" in seen
    assert ACCESS_KEY not in seen
    assert SECRET_KEY not in seen

    assert client.clean_application(app.application_id).store_freed_bytes == app.results.size_bytes
    assert len(stored(store_url, client)) == 1
    assert client.get_application_report(app.application_id).results.state == "REMOVED"
    with pytest.raises(ClewError, match="clew app clean"):
        output(processes.client(patience=0), client.get_containers(app.application_id)[0])


def test_a_cluster_restored_from_an_export_reads_and_removes_its_earlier_results(processes, folder_url, tmp_path):
    _, client = start(processes, folder_url)
    app = run(client, array="0-1")
    restored_log = f"sqlite:///{tmp_path / 'restored.db'}"
    processes.clew("export", tmp_path / "backup.avro", "--log", processes.log_url)
    processes.clew("import", tmp_path / "backup.avro", "--log", restored_log)

    with Processes(tmp_path / "restored", restored_log) as restored:
        restored.add_server("--store", folder_url)
        check_sweep_is_read(restored.client(), app, 2)
        assert restored.client().clean_application(app.application_id).store_freed_bytes == app.results.size_bytes
    assert stored(folder_url, client) == []


@pytest.mark.parametrize("breakable_store", ["folder", pytest.param("s3", marks=pytest.mark.slow)], indirect=True)
def test_results_survive_an_outage_and_restarts_of_the_agent_and_the_server(processes, breakable_store):
    agent, client = start(processes, breakable_store.url, agent_options=("--keep-output", "1s"))
    witness = run(client, tasks=1)
    breakable_store.stop()

    app = run(client, array="0-5")
    assert (app.state, client.get_cluster_metrics().containers) == ("FINISHED", 0)
    assert breakable_store.url in results_become(client, app, "DELAYED").note
    assert "cannot be used" in client.clean_application(witness.application_id).store_problem
    agent.kill()
    processes.servers[0].stop()  # This moves the application to the archive.
    breakable_store.start()
    processes.servers[0].start()
    agent.start()

    assert results_become(client, app, "SAVED").containers == {"SAVED": 6}
    destroy(agent)
    check_sweep_is_read(client, app, 6)
    assert processes.json("verify")["ok"]


def test_a_node_keeps_unsaved_results_past_its_retention_and_a_lost_node_is_reported(processes, folder_url, tmp_path):
    options = ("--node-timeout", "3s")
    agent, client = start(processes, folder_url, *options, agent_options=("--keep-output", "1s"))
    store, away = tmp_path / "store", tmp_path / "away"
    earlier = run(client)
    store.rename(away)
    store.mkdir()  # A mount point with nothing mounted.
    assert "is not mounted" in client.clean_application(earlier.application_id).store_problem

    app = run(client, array="0-1")
    assert "is not the servers' store, or is not mounted" in app.results.note
    silent = run(client, "true", keep=())
    eventually(lambda: len(list(agent.home.glob("nodes/one/containers/*"))) == 2)
    assert client.get_application_report(silent.application_id).results.state == "SAVED"
    server = processes.servers[0]
    metrics = httpx.get(f"{server.url}/metrics", headers={"Authorization": f"Bearer {server.token}"})
    assert "\nclew_results_unsaved 2.0" in metrics.text
    agent.kill()
    assert "one was lost before it saved them" in results_become(client, app, "LOST").note

    store.rmdir()
    away.rename(store)
    agent.start()
    results_become(client, app, "SAVED")
    destroy(agent)
    check_sweep_is_read(client, app, 2)


def test_the_limit_is_for_the_whole_job_and_retention_empties_the_store(processes, folder_url):
    _, client = start(processes, folder_url, "--max-results", "1M", "--keep-results", "2s")
    script = "echo hello; head -c 400000 /dev/zero > out; [ $CLEW_TASK_INDEX = 4 ] && exec sleep 600; true"
    app = client.submit_application(Submission(command=["sh", "-c", script], resource=SMALL, keep=["out"], array="0-4"))

    eventually(lambda: client.get_application_report(app).task_counts.succeeded == 4)
    report = client.get_application_report(app)
    assert report.results.containers == {"SAVED": 2, "PARTIAL": 2}
    assert "a job may save 1 MiB" in report.results.note
    status = processes.clew("app", "status", app).stdout
    assert re.search(r'Results +PARTIAL for 2 of 4 containers, \d+ KiB in the store. Left out "out"', status)
    assert len(stored(folder_url, client)) == 4

    running(client, app)
    client.kill_application(app)
    assert "2s after the application ended" in results_become(client, report, "REMOVED").note
    assert os.listdir(next(os.scandir(folder_url.removeprefix("file://")))) == ["store-id"]


def test_a_store_on_only_one_side_is_reported(processes, folder_url):
    server = processes.add_server()
    agent, client = processes.add_agent("one", "--store", folder_url), processes.client()
    with pytest.raises(InvalidRequestError, match="--keep needs a store"):
        run(client)
    assert run(client, keep=()).results.note == "The servers have no --store."

    for daemon in (server, agent):
        daemon.stop()
    server.arguments += agent.arguments[-2:]
    del agent.arguments[-2:]
    server.start()
    agent.start()

    app = run(client, keep=())
    told = "NOT_SAVED. The agent of one had no --store"
    assert f"Results: {told}" in processes.clew("app", "wait", app.application_id).stderr
    assert told in processes.clew("container", "status", app.outcome_container_id).stdout
    page = httpx.get(f"{server.url}/apps/{app.application_id}", headers={"Authorization": f"Bearer {server.token}"})
    assert told in words(page, "results")
