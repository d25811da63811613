import os
import socket
import subprocess
import sys

import pytest

from clew import ExitStatus, InvalidRequestError, LocalCluster, Resource, Submission
from clew.iterative import Job, JobFailedError, Stragglers, run, submit
from examples.iterative import sum as summing
from tests.iterative.gates import JOBS, Gates
from tests.processes import eventually

SMALL = Submission(resource=Resource(256, 1))


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(2, capacity=Resource(2048, 2)) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    yield (client := cluster.client())
    for app in client.get_applications(states=["ACCEPTED", "RUNNING"]):
        client.kill_application(app.application_id)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """From the project's root, each job would ship every test module."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def gates(tmp_path):
    return Gates(tmp_path)


def where(**fields):
    return Job(
        **{"worker": f"{JOBS}:ReportContainer", "master": f"{JOBS}:History", "workers": 2, "iterations": 3} | fields
    )


def test_every_process_sees_the_result_at_the_end_and_exits_cleanly(client, tmp_path):
    (tmp_path / "a").write_text("1\n2\n3\n2\n3\n4\n")
    hooks = {"worker_interceptors": [f"{JOBS}:PrintResult"], "master_interceptors": [f"{JOBS}:PrintResult"]}

    outcome = run(
        Job(
            worker=f"{summing.__file__}:Worker", master=f"{summing.__file__}:Master", input=tmp_path, workers=2, **hooks
        ),
        client,
        SMALL,
    )

    assert (outcome.iterations, outcome.halted, outcome.result) == (17, True, 1966065)
    eventually(lambda: [each.exit_status for each in client.get_containers(outcome.application_id)] == [0, 0, 0])
    said = [b"".join(client.read_output(each.container_id)) for each in client.get_containers(outcome.application_id)]
    assert said == [f"{number} ends with 1966065\n".encode() for number in range(3)]


@pytest.mark.parametrize("shipped", [True, False])
def test_workers_get_the_submissions_files_and_variables_and_the_input(client, tmp_path, shipped):
    (note := tmp_path / "note.txt").write_text("hello")
    job = Job(
        worker=f"{JOBS}:ReportEnvironment", master=f"{JOBS}:History", input=note, iterations=1, ship_input=shipped
    )

    outcome = run(job, client, Submission(env={"COLOUR": "red"}, files=[note]))

    *seen, (path,) = outcome.result[0][1]
    assert (seen, path != str(note)) == (["red", "hello", outcome.application_id], shipped)


def test_a_script_can_define_its_classes_and_import_its_neighbour(cluster, tmp_path):
    (tmp_path / "neighbour.py").write_text("ANSWER = 21")
    (tmp_path / "script.py").write_text("""
import dataclasses, neighbour
from clew.iterative import *

@dataclasses.dataclass
class Total:
    value: int

class Worker(WorkerComputable):
    def compute(self, context):
        return neighbour.ANSWER

class Master(MasterComputable):
    def compute(self, context):
        return Total(sum(context.worker_results))

if __name__ == "__main__":
    assert run(Job(worker=Worker, master=Master, workers=2, iterations=1)).result == Total(42)
""")
    env = os.environ | {"CLEW_SERVER": cluster.url, "CLEW_TOKEN": cluster.token}

    subprocess.run([sys.executable, tmp_path / "script.py"], env=env, cwd="/", check=True)


@pytest.mark.parametrize(("container", "who", "containers"), [("2", "Worker 2", 4), ("0", "The master", 4)])
def test_an_exception_ends_the_job_after_its_retries_with_the_traceback(client, container, who, containers):
    job = where(
        props={"raise": container}, worker_interceptors=[f"{JOBS}:Raise"], master_interceptors=[f"{JOBS}:Raise"]
    )
    submitted = submit(job, client, Submission(resource=SMALL.resource, attempts=2))

    with pytest.raises(JobFailedError) as raised:
        submitted.wait(90)

    for part in (f"{who} failed in attempt 2 of 2", "jobs.py", "ZeroDivisionError: on purpose", "iteration 2."):
        assert part in str(raised.value)
    assert "clew/iterative" not in str(raised.value)
    assert len(client.get_containers(submitted.application_id)) == containers


def test_a_worker_that_hangs_has_failed(client, gates):
    job = where(props=gates.props({1: "2"}), worker_interceptors=[f"{JOBS}:Gate"], stragglers=Stragglers(timeout=1.5))

    with pytest.raises(JobFailedError, match=r"Worker 1 failed .* no result in 1\.5 seconds"):
        run(job, client, Submission(resource=SMALL.resource, attempts=1))


def test_the_job_goes_on_without_a_straggler_which_then_skips_ahead(client, gates):
    hooks = {"worker_interceptors": [f"{JOBS}:Gate"], "master_interceptors": [f"{JOBS}:Gate"]}
    props = gates.props({0: "4", 1: "2,4"})
    job = where(iterations=5, props=props, stragglers=Stragglers(quorum=0.5, wait=0.05), **hooks)
    submitted = submit(job, client, SMALL)

    gates.reached(0, 4)
    gates.open(1, 2)
    gates.reached(1, 4)
    gates.open(0, 4)

    assert [list(results) for results in submitted.wait(90).result] == [[1, 2], [2], [2], [2], [2]]


def test_a_worker_that_is_slow_three_times_is_replaced_and_nothing_is_lost(client):
    outcome = run(where(workers=1, iterations=5, props={"sleep.1": "0.02"}, stragglers=Stragglers(slow=0.01)), client)

    first, *others, last = (results[1] for results in outcome.result)
    assert others == [first] * 3
    assert last != first
    assert client.get_container_report(first).exit_status == ExitStatus.ABORTED


def test_a_stranger_at_the_masters_port_gets_nothing_unpickled_and_holds_nothing_up(client, gates, tmp_path):
    submitted = submit(where(props=gates.props({1: "2"}), worker_interceptors=[f"{JOBS}:Gate"]), client, SMALL)
    gates.reached(1, 2)
    report = client.get_application_report(submitted.application_id)
    makes_a_folder = b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "x")

    with socket.create_connection((report.host, report.rpc_port)) as link:
        link.sendall(b"c" * 32 + len(makes_a_folder).to_bytes(4) + makes_a_folder)
        assert len(link.makefile("rb").read()) == 32
    with socket.create_connection((report.host, report.rpc_port)):
        gates.open(1, 2)
        assert submitted.wait(90).iterations == 3
    assert not (tmp_path / "x").exists()


def test_what_cannot_run_is_refused_before_anything_is_submitted(client, tmp_path):
    class Local(summing.Worker):
        pass

    before = len(client.get_applications())
    for job, message in (
        (where(worker=Local), "top level of a file"),
        (where(input=tmp_path), "is empty"),
        (where(workers=5), "the nodes can hold 4"),
    ):
        with pytest.raises(InvalidRequestError, match=message):
            submit(job, client, SMALL)
    assert len(client.get_applications()) == before
