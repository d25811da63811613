"""The limits in docs/running/masters.md and docs/running/iterative.md."""

import sys
from pathlib import Path

import pytest

from clew import InvalidRequestError, LocalCluster, Master, Resource, Submission
from clew.iterative import Job, JobFailedError, run, run_in_process, submit
from examples.iterative import sum as summing
from tests.limits.checks import GIB, MIB, refused
from tests.processes import eventually

JOBS = Path(__file__).parents[1] / "iterative/jobs.py"
SIZED = Path(__file__).with_name("sized_results.py")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """From the project's root, each job would ship every test module."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def sized(side, size, iterations):
    classes = {"worker": f"{SIZED}:Worker", "master": f"{SIZED}:Master"}
    return Job(**classes, workers=1, iterations=iterations, props={side: str(size)})


@pytest.mark.slow
def test_the_size_of_a_checkpoint(log_url):
    with LocalCluster(0, log=log_url) as cluster:
        client = cluster.client()
        app = client.submit_application(Submission(unmanaged=True))
        with Master(client.server, token=client.get_amrm_token(app)) as master:
            master.register()

            master.save_checkpoint(bytes(256 * MIB))
            with refused(client, "256 MiB"):
                master.save_checkpoint(bytes(256 * MIB + 1))

            assert master.load_checkpoint() == bytes(256 * MIB)


@pytest.mark.parametrize("workers", [1_000, None], ids=["named", "one for each file"])
def test_the_number_of_workers(tmp_path, workers):
    for number in range(1_000):
        (tmp_path / str(number)).write_text("1\n")

    def job(workers):
        return Job(worker=summing.Worker, master=summing.Master, input=tmp_path, workers=workers, iterations=1)

    assert run_in_process(job(workers)).result == 1_000
    (tmp_path / "more").write_text("1\n")
    with pytest.raises(InvalidRequestError, match="1,000"):
        run_in_process(job(workers and workers + 1))


@pytest.mark.slow
def test_the_input_that_is_shipped(client, tmp_path):
    data = tmp_path / "data"

    def is_shipped(**fields):
        job = Job(worker=f"{JOBS}:ReportEnvironment", master=f"{JOBS}:History", input=data, iterations=1, **fields)
        [results] = run(job, client, Submission(env={"COLOUR": "red"}, files=[tmp_path / "note.txt"])).result
        return results[1][-1] != [str(data)]

    (tmp_path / "note.txt").touch()
    data.write_bytes(b"1\n" * (32 * MIB))
    assert is_shipped()

    data.write_bytes(b"1\n" * (32 * MIB) + b"1")
    assert not is_shipped()
    with refused(client, "64 MiB"):
        is_shipped(ship_input=True)


@pytest.mark.slow
def test_the_masters_result(client):
    room = Submission(resource=Resource(memory_mb=3 * 1024))

    app = submit(sized("master", 255 * MIB, iterations=1_000), client, room).application_id
    eventually(lambda: any("iteration 0" not in each.note for each in checkpoints(client, app)), timeout=170)
    client.kill_application(app)

    with pytest.raises(JobFailedError, match="the limit is 256 MiB"):
        run(sized("master", 256 * MIB, iterations=1_000), client, room)


def checkpoints(client, app):
    assert client.get_application_report(app).state in ("ACCEPTED", "RUNNING")
    return client.events(subject=app, types=["CheckpointSaved"])


@pytest.mark.slow
def test_a_workers_result(client):
    room = Submission(resource=Resource(memory_mb=4 * 1024), attempts=1)

    assert run(sized("worker", GIB, iterations=1), client, room).result == [GIB]
    with pytest.raises(JobFailedError, match="the limit is 1 GiB"):
        run(sized("worker", GIB + 1, iterations=1), client, room)
