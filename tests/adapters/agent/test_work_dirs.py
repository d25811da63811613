"""Work directories that are wiped or copied."""

import subprocess

import pytest
from msgspec.structs import replace

from clew.adapters.agent.agent import Agent
from clew.core.containers.exits import ExitStatus
from clew.core.errors import ConflictError
from tests.adapters.agent.harness import DAEMON, AgentHarness, running, wait_for
from tests.small_disks import small_disk

SLEEPERS = f"echo $$; {DAEMON}; sleep 600"


def wipe(path):
    """In one step, so that the agent does not put anything back halfway."""
    path.rename(gone := path.with_name("gone"))
    subprocess.run(["rm", "-rf", gone], check=True)


@pytest.mark.parametrize("part", ["", "containers", "containers/container_1+cluster-a"])
def test_a_wipe_kills_the_containers_and_the_node_goes_on(node, part):
    job = node.launch(SLEEPERS)
    processes, instance = node.processes(job, 2), node.agent.node.instance

    wipe(node.work_dir / part)

    status = node.ended(job)
    assert status.exit_status == ExitStatus.ABORTED
    assert "directory was removed" in status.diagnostics
    assert not any(map(running, processes))
    assert node.output(node.launch("cat data", files=(node.ship("data", b"shipped"),))) == "shipped"
    with pytest.raises(ConflictError, match="Another agent is using"):
        Agent(node.settings, node.link)
    with node.stopped():
        pass
    assert node.agent.node.instance == instance


def test_the_agent_kills_a_wiped_container_whose_supervisor_does_not(node):
    job = node.launch(SLEEPERS)
    processes = node.processes(job, 2)
    supervisor = processes[0].parent()
    supervisor.suspend()

    try:
        wipe(node.work_dir)
        assert node.ended(job).exit_status == ExitStatus.ABORTED
        assert not any(map(running, processes))
    finally:
        supervisor.resume()


def test_a_new_agent_finds_what_ran_in_the_directory_before_it_was_wiped(node):
    job = node.launch(SLEEPERS)
    processes, instance = node.processes(job, 2), node.agent.node.instance
    supervisor = processes[0].parent()
    supervisor.suspend()

    try:
        with node.stopped():
            wipe(node.work_dir)
            node.link.withdraw(job)
            retry = node.launch("true")
        assert node.ended(retry).exit_status == 0
        assert not any(map(running, processes))
        assert node.agent.node.instance != instance
    finally:
        supervisor.resume()


def test_an_unmounted_work_directory_is_not_made_again_on_the_disk_beneath(unstarted):
    with small_disk(unstarted.work_dir):
        node = unstarted.start()
        node.ended(node.launch("true"))

    node.link.wait(lambda: node.link.reports[-1].problem)

    assert not any(node.work_dir.iterdir())


def test_an_agent_on_a_copy_is_a_new_one_and_leaves_the_originals_processes_alone(node, tmp_path):
    job = node.launch(f"echo started; {wait_for()}")
    node.lines(job, 1)
    subprocess.run(["cp", "-a", node.work_dir, tmp_path / "copy"], check=True)

    copy = AgentHarness(tmp_path / "copy", name="n2").start()
    try:
        assert copy.output(copy.launch("echo own", container_id="other")) == "own\n"
        assert copy.agent.node.instance != node.agent.node.instance
        assert copy.agent.session != node.agent.session
    finally:
        copy.close()

    node.signal(job)
    assert node.ended(job).exit_status == 0


def test_a_restart_keeps_the_session(node):
    session = node.agent.session

    with node.stopped():
        pass

    assert node.agent.session == session


def test_an_agent_whose_place_was_taken_stops_its_containers(node):
    processes = node.processes(node.launch(SLEEPERS), 2)
    node.stop()
    node.link.set(refusal=ConflictError("Another agent serves."))

    with pytest.raises(ConflictError):
        Agent(node.settings, node.link).run()

    assert not any(map(running, processes))


def test_an_agent_started_under_a_wrong_name_stops_nothing(node):
    processes = node.processes(node.launch(SLEEPERS), 2)
    node.stop()
    node.link.set(refusal=ConflictError("Another agent serves."))

    with pytest.raises(ConflictError):
        Agent(replace(node.settings, name="taken"), node.link).run()

    assert all(map(running, processes))
