"""The Snakemake and Dask examples, with the real tools."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from clew import LocalCluster, Resource
from tests.processes import clean_env, eventually
from tools import recipe_tools

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
EXAMPLES = Path(__file__).parents[2] / "examples"
SNAKEMAKE = "-m", "snakemake", "--profile", EXAMPLES / "snakemake" / "profile", "--seconds-between-status-checks", "1"


@pytest.fixture
def cluster():
    with LocalCluster() as cluster:
        yield cluster


@pytest.fixture
def start(cluster, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = clean_env(CLEW_SERVER=cluster.url, CLEW_TOKEN=cluster.token, PATH=path, PYTHONDONTWRITEBYTECODE="1")
    started = []

    def start(*arguments):
        command = [recipe_tools.python(), *arguments]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def sizes(client, apps):
    return [client.get_containers(app.application_id)[0].allocated_resource for app in apps]


def test_snakemake_runs_each_job_with_its_rules_resources(cluster, start, tmp_path):
    shutil.copy(EXAMPLES / "snakemake" / "Snakefile", tmp_path)

    assert start(*SNAKEMAKE).wait() == 0

    apps = cluster.client().get_applications(tags="snakemake")
    assert (tmp_path / "total.txt").read_text() == "25\n"
    assert [app.name for app in apps] == ["total", "square", "square"]
    assert sizes(cluster.client(), apps) == [Resource(1024, 1), Resource(512, 2), Resource(512, 2)]


def is_between_checks(snakemake):
    """Each check runs status.sh, and the next comes ten seconds later."""
    eventually(snakemake.children)
    eventually(lambda: not snakemake.children())
    time.sleep(0.5)
    return not snakemake.children()


@pytest.mark.parametrize("end", ["exit 3", "clew app kill", "Ctrl-C"])
def test_snakemake_and_its_job_end_together(cluster, start, tmp_path, end):
    command = end if end == "exit 3" else "touch started; sleep 600"
    (tmp_path / "Snakefile").write_text(f'rule work:\n    output: "never.txt"\n    shell: "{command}"\n')
    client, snakemake = cluster.client(), start(*SNAKEMAKE)

    if end != "exit 3":
        eventually((tmp_path / "started").exists)
        if end == "Ctrl-C":
            # The job can start before Snakemake has read its id, which it needs to cancel it.
            eventually(lambda: any("external jobid" in log.read_text() for log in tmp_path.glob(".snakemake/log/*")))
            # While it checks the states of its jobs, it would cancel none of them.
            eventually(lambda: is_between_checks(psutil.Process(snakemake.pid)))
            snakemake.send_signal(signal.SIGINT)
        else:
            client.kill_application(client.resolve_application("work"))

    assert snakemake.wait() != 0
    ended = client.wait_for_application(client.resolve_application("work"), 60)
    assert ended.final_status == ("FAILED" if end == "exit 3" else "KILLED")


def test_dask_computes_on_workers_that_are_jobs_and_ends_them(cluster, start):
    example = start(EXAMPLES / "dask" / "sum_of_squares.py")

    assert (example.communicate()[0], example.returncode) == ("328350\n", 0)

    client = cluster.client()
    apps = [client.wait_for_application(app.application_id, 60) for app in client.get_applications(tags="dask")]
    assert [app.name for app in apps] == ["dask-worker"] * 2
    assert sizes(client, apps) == [Resource(1024, 1)] * 2
