"""`clew iterate`, with a real server and two real agents that share no directory."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from clew import ExitStatus, Resource, Submission
from clew.iterative import Job, run_in_process
from examples.iterative import kmeans, network, regression
from examples.iterative import sum as summing
from tests.iterative.gates import JOBS, Gates
from tests.processes import CLEW, Processes, eventually
from tests.shared_data import shared_path

ROOT = Path(__file__).parents[2]
GATE = f"{JOBS}:Gate"
QUEUES = 'preemption_grace = "1ms"\n[queues.default]\n[queues.urgent]\nmin = "100%"\npreempt_for_min_after = "1ms"\n'


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    (queues := (folder := tmp_path_factory.mktemp("cluster")) / "queues.toml").write_text(QUEUES)
    with Processes(folder) as cluster:
        cluster.add_server("--queues", queues)
        for _ in range(2):
            cluster.add_agent(vcores=1)
        yield cluster


def words(worker, master, data, iterations, props):
    return [
        *("--worker", f"{worker.__module__}:{worker.__name__}", "--master", f"{master.__module__}:{master.__name__}"),
        *("--input", str(data), "-c", str(iterations), "--json"),
        *(f"-D{key}={value}" for key, value in props.items()),
        # Another BLAS kernel would round differently from this process's.
        *(f"--env={name}" for name in os.environ if name.startswith("OPENBLAS_")),
    ]


def start(cluster, *arguments):
    gated = [*CLEW, "iterate", *arguments, "--worker-interceptor", GATE, "--master-interceptor", GATE]
    return subprocess.Popen(
        gated, env=cluster.env(), cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def finish(command):
    out, err = command.communicate(timeout=120)
    assert command.returncode == 0, err
    return json.loads(out), err


def expected():
    return json.loads(shared_path("data/iterative/expected.json").read_text())


EXAMPLES = {
    "sum": (summing.Worker, summing.Master, 10, {}),
    "lr": (regression.Logistic, regression.Master, 499, {}),
    "lnr": (regression.Linear, regression.Master, 49, {"gradient": "sum"}),
    "kmeans": (kmeans.Worker, kmeans.Master, 50, {"start": "4,4;7,7;9,20"}),
    "nn": (network.Worker, network.Master, 30, {"label": "0", "features": "1:101"}),
}


def check(name, result):
    right, (worker, master, iterations, props) = expected()[name], EXAMPLES[name]
    data = shared_path(f"data/iterative/{name}")
    alone = run_in_process(Job(worker=worker, master=master, input=data, iterations=iterations, props=props)).result
    if name == "sum":
        assert result == alone == right["result_with_limit_10"]
        return
    field = "centroids" if name == "kmeans" else "weights"
    assert result[field] == getattr(alone, field).tolist()
    if name != "nn":
        wanted = {
            "lr": lambda: right["after_updates"]["499"]["weights"],
            "lnr": lambda: right["weights_after_updates"]["49"],
            "kmeans": lambda: right["runs"][1]["final_centroids"],
        }[name]()
        assert np.array(result[field]) == pytest.approx(np.array(wanted), abs=1e-9)


@pytest.mark.vectors
@pytest.mark.parametrize(
    "name", [name if name in ("sum", "lr") else pytest.param(name, marks=pytest.mark.slow) for name in EXAMPLES]
)
def test_an_example_is_right_to_the_bit_when_a_worker_the_master_and_the_server_are_killed(cluster, tmp_path, name):
    worker, master, iterations, props = EXAMPLES[name]
    gates, client = Gates(tmp_path), cluster.client()
    data, props = shared_path(f"data/iterative/{name}"), props | gates.props({1: "2,4", 0: "3"})
    command = start(cluster, *words(worker, master, data, iterations, props), "--checkpoint-every", "100ms")

    os.kill(gates.reached(1, 2), signal.SIGKILL)
    gates.open(1, 2)
    masters_pid = gates.reached(0, 3)
    (app,) = (each.application_id for each in client.get_applications(states="RUNNING"))
    eventually(lambda: "after iteration 2" in cluster.clew("audit", app).stdout)
    os.kill(masters_pid, signal.SIGKILL)
    gates.open(0, 3)
    gates.reached(1, 4)
    cluster.servers[0].kill()
    gates.open(1, 4)
    cluster.servers[0].start()

    outcome, said = finish(command)
    check(name, outcome["result"])
    assert "Resuming from the checkpoint after iteration 2." in said
    containers = client.get_containers(app)
    workers = [each for each in containers if each.purpose == "WORKER"]
    assert sorted(each.exit_status for each in workers) == [0] * len(list(data.iterdir())) + [137]
    assert [each.exit_status for each in containers if each not in workers] == [137, 0]
    assert name == "lnr" or {each.assigned_node for each in workers} == {"node1", "node2"}


def test_a_preempted_worker_restarts_alone_and_uses_up_no_attempt(cluster, tmp_path):
    gates, client, data = Gates(tmp_path), cluster.client(), ROOT / "examples/iterative/data/numbers"
    command = start(cluster, *words(summing.Worker, summing.Master, data, 10, gates.props({0: "5"})), "--attempts=1")
    gates.reached(0, 5)

    urgent = client.submit_application(Submission(command=["true"], queue="urgent", resource=Resource(64, 1)))
    client.wait_for_application(urgent, 60)
    gates.open(0, 5)

    outcome, _ = finish(command)
    assert (outcome["iterations"], outcome["result"]) == (10, 15345)
    statuses = sorted(each.exit_status for each in client.get_containers(outcome["application_id"]))
    assert statuses == [ExitStatus.PREEMPTED, 0, 0, 0]


def test_many_quick_iterations_do_not_flood_the_log_and_only_the_result_is_on_standard_output(cluster, tmp_path):
    (tmp_path / "chatty.py").write_text("""
from clew.iterative import *
print("imported")
class Worker(WorkerComputable):
    def compute(self, context):
        return 1
class Master(MasterComputable):
    def compute(self, context):
        return {"at": (context.current_iteration, float("nan"))}
""")
    classes = ["--worker", "chatty:Worker", "--master", "chatty:Master", "--file", tmp_path / "chatty.py"]

    done = cluster.clew("iterate", *classes, "--workers", 1, "-c", 2000, "--request-id", "once")

    assert done.stdout == '{"at": [2000, "nan"]}\n'
    app = cluster.clew("iterate", *classes, "--workers", 1, "-c", 2000, "--request-id", "once", "-d").stdout.strip()
    story = cluster.clew("audit", app).stdout
    assert f"Submitted {app}." in done.stderr
    assert "iteration 2,000 of 2,000" in story
    assert len(story.splitlines()) < 100
    assert json.loads(cluster.clew("app", "fetch", app, "result.json", "--output", "-").stdout)["iterations"] == 2000


def test_a_line_that_the_worker_cannot_read_fails_the_command_and_is_named(cluster, tmp_path):
    (tmp_path / "a.txt").write_text("1\ntwo\n")

    done = cluster.clew(
        "iterate", *words(summing.Worker, summing.Master, tmp_path, 3, {}), "--attempts=1", cwd=ROOT, check=False
    )

    assert (done.returncode, done.stdout) == (1, "")
    for part in ("Worker 1 failed in attempt 1 of 1", "sum.py", "ValueError", "'two'", "a.txt, line 2"):
        assert part in done.stderr.rpartition("FAILED")[2]


@pytest.mark.slow
def test_a_job_outlives_the_loss_of_its_masters_node_while_the_old_processes_run_on(tmp_path):
    gates, data = Gates(tmp_path), ROOT / "examples/iterative/data/numbers"
    with Processes(tmp_path) as cluster:
        cluster.add_server("--node-timeout", "3s")
        doomed, client = cluster.add_agent(vcores=1), cluster.client()
        command = start(cluster, *words(summing.Worker, summing.Master, data, 10, gates.props({0: "6"})), "--vcores=0")
        old_master = psutil.Process(gates.reached(0, 6))
        cluster.add_agent()
        (app,) = (each.application_id for each in client.get_applications())
        eventually(lambda: "after iteration 5" in cluster.clew("audit", app).stdout)

        doomed.kill()
        eventually(lambda: gates.reached(0, 6) != old_master.pid)
        gates.open(0, 6)

        outcome, said = finish(command)
        assert outcome["result"] == 15345
        assert "Resuming from the checkpoint after iteration 5." in said
        eventually(lambda: not old_master.is_running())


@pytest.mark.slow
def test_an_interrupt_kills_the_job(cluster, tmp_path):
    gates, data = Gates(tmp_path), ROOT / "examples/iterative/data/numbers"
    command = start(cluster, *words(summing.Worker, summing.Master, data, 10, gates.props({0: "2"})))
    gates.reached(0, 2)

    command.send_signal(signal.SIGINT)

    assert (command.communicate(timeout=60)[0], command.returncode) == ("", 130)
    assert cluster.client().get_applications(limit=1)[0].state == "KILLED"
