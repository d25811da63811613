"""A supervisor runs one user's short containers in turn, and starts each by vfork or by fork."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from clew.adapters.agent import spawner
from tests.adapters.agent.controllers import require_controller
from tests.adapters.agent.harness import LONG, ME, python, running, until, wait_for


@pytest.fixture
def node(unstarted, monkeypatch):
    """However slow the machine is, no container is too long for its supervisor to be reused."""
    monkeypatch.setattr(spawner, "REUSE_SECONDS", LONG)
    return unstarted.start(run_as=ME if os.geteuid() == 0 else None)


@pytest.fixture(params=["vfork", "fork"])
def start(request, node):
    """A shipped file needs the child to prepare."""
    return {"files": (node.ship("data", b""),)} if request.param == "fork" else {}


def supervisor_of(node, **launch):
    return int(node.output(node.launch("echo $PPID", **launch)))


def test_a_supervisor_serves_one_submitter_and_never_a_second(node):
    served = [(user, supervisor_of(node, user=user)) for user in ("ann", "bo", "ann", "bo", "ann")]

    assert len(set(served)) == len({pid for _, pid in served}) == 2


def test_nor_a_user_of_the_same_name_in_another_cluster(node):
    first = supervisor_of(node)

    node.link.set(cluster_id="cluster-b", containers={})

    assert supervisor_of(node) != first


def test_a_container_gets_nothing_from_the_one_before_it(node, start):
    burn = "import os, time\nwhile time.process_time() < 0.5: pass\nprint(os.getppid())"
    first = node.launch(python(burn), env={"SECRET": "first"}, chdir="/", **start)
    supervisor = node.output(first).strip()

    second = node.launch('echo $PPID "[$SECRET]" $PWD; ls /proc/$$/fd', **start)

    assert node.output(second).split() == [supervisor, "[]", str(node.directory(second) / "work"), "0", "1", "2"]
    assert node.ended(second).cpu_ms < 500 <= node.ended(first).cpu_ms + 20


def test_a_supervisor_keeps_no_descriptor_or_thread_of_an_ended_container(node, start):
    supervisor = psutil.Process(supervisor_of(node, **start))
    until(lambda: not any(Path(each.path).name.startswith("std") for each in supervisor.open_files()))
    most = supervisor.num_fds()

    assert {supervisor_of(node, **start) for _ in range(10)} == {supervisor.pid}
    until(lambda: supervisor.num_fds() <= most and supervisor.num_threads() == 1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_idle_supervisor_that_was_killed_is_passed_over(node, number):
    idle = psutil.Process(supervisor_of(node))

    until(lambda: not running(idle) or idle.send_signal(number))

    assert supervisor_of(node) != idle.pid


def test_an_idle_supervisor_exits_in_time_and_with_its_agent(node, monkeypatch):
    first = psutil.Process(supervisor_of(node))
    with node.stopped():
        until(lambda: not running(first))
    second = psutil.Process(supervisor_of(node))

    monkeypatch.setattr(spawner, "REUSE_SECONDS", 0)

    until(lambda: not running(second))


def test_a_container_on_a_reused_supervisor_outlives_its_agent(node, start):
    supervisor = supervisor_of(node)
    job = node.launch(f"echo $PPID; {wait_for()}; exit 7", **start)
    assert node.lines(job, 1) == [str(supervisor)]

    with node.stopped():
        node.signal(job)
        node.wait_for_supervisor(job)

    assert node.ended(job).exit_status == 7


def test_a_command_is_in_its_cgroups_from_its_start_and_its_supervisor_is_not(node, start):
    require_controller("memory")
    job = node.launch(f"echo $$; {wait_for()}", **start)
    [command] = node.processes(job, 1)
    group = f"clew-{command.environ()['CLEW_PROCESS_MARK']}"
    threads = Path(f"/proc/{command.ppid()}/task")

    assert group in Path(f"/proc/{command.pid}/cgroup").read_text()
    until(lambda: len(list(threads.iterdir())) == 1)
    assert group not in Path(f"/proc/{command.ppid()}/cgroup").read_text()
    node.signal(job)
    node.ended(job)
    assert list(Path("/sys/fs/cgroup").rglob(group)) == []
