"""Functions run on a real cluster."""

import concurrent.futures as futures
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from clew import Executor, InvalidRequestError, Resource, Submission, TaskFailedError
from tests.processes import Processes, eventually

SMALL = Submission(resource=Resource(256))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("executor")) as processes:
        processes.add_server()
        processes.add_agent(vcores=2)
        yield processes


@pytest.fixture
def client(cluster):
    yield cluster.client()
    cluster.clear()


@pytest.fixture
def executor(client):
    with Executor(client, SMALL) as executor:
        yield executor


def state(client, future):
    return client.get_application_report(future.application_id).state


def test_a_lambda_runs_in_a_container_with_its_closure_and_arguments(executor, client):
    factor = 3

    future = executor.submit(lambda x, *, plus: (x * factor + plus, os.environ["CLEW_APPLICATION_ID"]), 2, plus=1)

    assert isinstance(executor, futures.Executor)
    assert future.result() == (7, future.application_id)
    assert state(client, future) == "FINISHED"


@pytest.mark.parametrize(("chunksize", "tasks"), [(1, 5), (2, 3)])
def test_map_is_one_sweep_and_keeps_its_order(executor, client, chunksize, tasks):
    known = client.count_applications()

    assert list(executor.map(pow, range(5), [2] * 9, chunksize=chunksize)) == [0, 1, 4, 9, 16]
    assert list(executor.map(abs, [])) == []

    assert client.count_applications() == known + 1
    assert len(client.get_tasks(client.get_applications(limit=1)[0].application_id)) == tasks


def test_an_error_is_raised_with_its_own_class_and_the_remote_traceback(executor, client):
    class BadTrialError(Exception):
        pass

    def train():
        raise BadTrialError("the loss is NaN")

    future = executor.submit(train)

    with pytest.raises(BadTrialError, match="the loss is NaN") as raised:
        future.result()
    assert "in train\n" in str(raised.value.__cause__)
    assert future.application_id in str(raised.value.__cause__)
    assert state(client, future) == "FAILED"


def test_what_cannot_be_pickled_and_a_task_that_dies_each_say_so(executor):
    def raise_with_a_lock():
        raise ValueError("held", threading.Lock())

    def die():
        print("last words", file=sys.stderr)
        os._exit(9)

    result, error, death = (executor.submit(each) for each in (lambda: threading.Lock(), raise_with_a_lock, die))

    with pytest.raises(TypeError, match="cannot pickle"):
        executor.submit(print, threading.Lock())
    assert "cannot pickle" in str(result.exception())
    assert "cannot be pickled: ValueError: ('held'" in str(error.exception())
    assert isinstance(death.exception(), TaskFailedError)
    assert "status 9" in str(death.exception())
    assert "last words" in str(death.exception())


def test_a_task_over_its_memory_and_a_missing_python_each_say_so(client):
    with Executor(client, Submission(resource=Resource(64))) as small, Executor(client, SMALL, python="py0") as wrong:
        greedy, lost = small.submit(lambda: (b"x" * 2**28, time.sleep(600))), wrong.submit(int)

    assert "use of memory" in str(greedy.exception())
    assert "py0" in str(lost.exception())


def test_a_call_is_tried_again_if_the_options_allow(client):
    with Executor(client, Submission(resource=Resource(256), attempts=2)) as executor:
        results = executor.map(lambda x: x // int(os.environ["CLEW_CONTAINER_ID"][-1] != "1"), [5])

        assert list(results) == [5]


def test_cancelling_kills_a_job_whether_it_runs_or_waits(executor, client):
    sleepers = [executor.submit(time.sleep, 600) for _ in range(3)]
    eventually(lambda: sleepers[0].running() and sleepers[1].running())
    assert not sleepers[2].running()

    assert all(each.cancel() for each in reversed(sleepers))

    assert futures.wait(sleepers).not_done == set()
    eventually(lambda: {state(client, each) for each in sleepers} == {"KILLED"})


def test_an_error_in_a_map_arrives_while_the_sweep_runs_and_kills_the_rest(executor, client):
    results = executor.map(time.sleep, [0, -1, 600, 600, 600])

    assert next(results) is None
    with pytest.raises(ValueError, match="non-negative"):
        next(results)

    eventually(lambda: client.get_applications(limit=1)[0].state == "KILLED")


def test_a_job_that_someone_else_kills_fails_its_futures(executor, client):
    results = executor.map(time.sleep, [600] * 3)

    client.kill_application(client.get_applications(limit=1)[0].application_id, "no more budget")

    with pytest.raises(TaskFailedError, match="no more budget"):
        next(results)


def test_shutdown_can_cancel_what_waits_and_then_refuses_calls(client):
    executor = Executor(client, SMALL)
    waiting = Executor(client, Submission(labels=["nowhere"]))
    done, never = executor.submit(int, "4"), waiting.submit(int)

    executor.shutdown()
    waiting.shutdown(cancel_futures=True)

    assert (done.result(timeout=0), never.cancelled(), state(client, never)) == (4, True, "KILLED")
    with pytest.raises(RuntimeError, match="shut down"):
        executor.submit(int)


def test_options_that_it_sets_itself_are_refused(client):
    with pytest.raises(InvalidRequestError, match="command and tasks"):
        Executor(client, Submission(command=["true"], tasks=2))


def test_a_script_needs_no_shared_files_and_no_clew_on_the_node(cluster, tmp_path):
    (tmp_path / "project" / "models").mkdir(parents=True)
    (tmp_path / "project" / "models" / "linear.py").write_text("def fit(x): return 2 * x, __file__")
    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"')
    (tmp_path / "bare").chmod(0o755)
    (script := tmp_path / "project" / "main.py").write_text(
        "import clew, dataclasses, models.linear\n"
        "@dataclasses.dataclass\n"
        "class Fit: value: int; source: str\n"
        f"with clew.Executor(python='{tmp_path}/bare') as executor:\n"
        "    fit = executor.submit(lambda: Fit(*models.linear.fit(21))).result()\n"
        "print(type(fit) is Fit, fit.value, fit.source)"
    )

    printed = subprocess.check_output([sys.executable, script], env=cluster.env(), text=True).split()

    assert printed[:2] == ["True", "42"]
    assert str(tmp_path / "project") not in printed[2]


def test_ctrl_c_kills_the_jobs(cluster, client):
    source = "import clew, time\nwith clew.Executor() as e: print(e.submit(time.sleep, 600).application_id, flush=True)"
    with subprocess.Popen([sys.executable, "-c", source], env=cluster.env(), stdout=subprocess.PIPE, text=True) as user:
        application_id = user.stdout.readline().strip()
        eventually(lambda: client.get_application_report(application_id).state == "RUNNING")

        user.send_signal(signal.SIGINT)

    assert client.get_application_report(application_id).state == "KILLED"


def test_a_result_arrives_across_a_restart_of_the_server(cluster, executor, tmp_path):
    def wait_for(path):
        while not os.path.exists(path):
            time.sleep(0.02)
        return "done"

    future = executor.submit(wait_for, str(tmp_path / "go"))
    eventually(future.running)
    cluster.servers[0].kill()
    (tmp_path / "go").touch()
    cluster.servers[0].start()

    assert future.result() == "done"
