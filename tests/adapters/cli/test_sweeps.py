"""Sweeps from the command line, on real processes."""

import json
import os
import pty
import subprocess
from contextlib import suppress

import pytest

from clew import LocalCluster, Resource, Submission
from tests.processes import CLEW, clean_env, eventually, run_clew


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(capacity=Resource(8192, 8)) as cluster:
        yield cluster


@pytest.fixture
def clew(cluster):
    return lambda *arguments: run_clew(*arguments, env=clean_env(CLEW_HOME=cluster.home), check=False)


def test_a_bad_trial_fails_alone_and_is_rerun_with_its_environment_and_files(clew, tmp_path):
    script = tmp_path / "trial.sh"
    script.write_text(
        f"echo $WORD $CLEW_TASK_INDEX/$CLEW_TASK_COUNT; [ $CLEW_TASK_INDEX != 7 -o -e {tmp_path}/mended ]"
    )

    ran = clew("run", "--name=trials", "--array=1,5-9:2%2", "--env=WORD=trial", "--file", script, "sh", "trial.sh")
    failed = json.loads(clew("app", "tasks", "trials", "--state", "failed", "--json").stdout)
    status = clew("app", "status", "trials").stdout
    output, lacking = clew("app", "logs", "trials", "--task", "7"), clew("app", "logs", "trials", "--task", "6")
    script.rename(tmp_path / "mended")
    again = clew("app", "rerun", "trials", "--failed")

    assert (ran.returncode, sorted(ran.stdout.splitlines())) == (1, [f"trial {n}/4" for n in (1, 5, 7, 9)])
    assert "Task 7 ended on node1 with status 1.\n" in ran.stderr and "FAILED: 1 of 4 tasks failed." in ran.stderr
    assert [(each["task"], each["exit_status"]) for each in failed] == [(7, 1)]
    assert (output.stdout, lacking.returncode) == ("trial 7/4\n", 1) and "has no task 6" in lacking.stderr
    assert "Tasks 4 (3 succeeded, 1 failed) Array 1,5-9:2 Max parallel 2" in " ".join(status.split())
    assert (again.returncode, again.stdout) == (0, "trial 7/4\n")


def test_a_running_task_and_a_waiting_one_are_killed_and_the_next_starts(clew, cluster):
    client = cluster.client()
    app = client.submit_application(Submission(command=["sleep", "600"], array="0-3", max_parallel=1))

    killed = clew("app", "kill", app, "--task", "1", "--task", "0", "--task", "9")

    assert (
        killed.returncode == 1 and f"Task 1 of {app} is KILLED." in killed.stderr and "has no task 9" in killed.stderr
    )
    eventually(lambda: [each.state for each in client.get_tasks(app)] == ["KILLED", "KILLED", "RUNNING", "WAITING"])
    client.kill_application(app)


def test_a_terminal_shows_progress_on_a_line_that_output_never_joins(cluster):
    ours, theirs = pty.openpty()
    command = [*CLEW, "run", "--tasks", "3", "--keep-going", "--max-parallel", "1", "--", "echo", "done"]
    with subprocess.Popen(command, env=clean_env(CLEW_HOME=cluster.home), stdout=theirs, stderr=theirs):
        os.close(theirs)
        written = b""
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                written += data

    left_on_screen = [line.rpartition("\r\x1b[K")[2] for line in written.decode().split("\r\n")]
    assert b"[3/3] 3 succeeded" in written
    assert [line for line in left_on_screen if not line.startswith("Waiting")][:3] == ["done"] * 3
    assert left_on_screen[-2].endswith("SUCCEEDED: 3 tasks succeeded.") and "[" not in left_on_screen[-2]
