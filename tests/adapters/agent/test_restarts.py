"""Containers outlive their agent, their leader and, as a record, their supervisor."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from clew.adapters.agent.agent import Agent
from clew.adapters.agent.supervision.messages import ContainerPaths, read_state, write_state
from clew.core.containers.exits import ExitStatus
from clew.core.errors import AuthenticationError, ConflictError
from clew.core.nodes.protocol import ContainerOrder
from clew.core.resources import Resource
from tests.adapters.agent.harness import DAEMON, running, until, wait_for

SHELL_WITH_CHILD = f"trap '' TERM; echo $$; sleep 600 & echo $!; {DAEMON}; wait"

AGENT_THAT_CRASHES = """
import os, signal, sys
from tests.adapters.agent.harness import AgentHarness
node = AgentHarness(sys.argv[1]).start()
node.status(node.launch(sys.argv[2], container_id="survivor"))
os.killpg(0, signal.SIGKILL)
"""


def test_field_case_7_a_restarted_agent_takes_over_and_leaves_no_orphan(unstarted):
    crash = [sys.executable, "-c", AGENT_THAT_CRASHES, unstarted.work_dir, SHELL_WITH_CHILD]
    assert subprocess.run(crash, cwd=Path(__file__).parents[3], start_new_session=True).returncode == -9
    job = unstarted.launch(SHELL_WITH_CHILD, container_id="survivor")

    node = unstarted.start()

    processes = node.processes(job, 3)
    assert node.status(job).exit_status is None
    assert all(map(running, processes))
    node.link.amend(job, stop_grace_ms=100)
    assert node.ended(job).exit_status == 137
    assert not any(map(running, processes))
    assert len(node.output(job).splitlines()) == 3


def test_field_case_7_a_reused_process_id_is_not_signalled(node):
    job = node.launch("echo $PPID; echo $$; exec sleep 600")
    processes = node.processes(job, 2)
    node.status(job)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        with node.stopped():
            for process in processes:
                process.kill()
            node.wait_for_supervisor(job)
            paths = ContainerPaths(str(node.directory(job)))
            state = read_state(paths)
            state.pid, state.create_time = bystander.pid, state.create_time - 1
            write_state(paths, state)

        assert node.ended(job).exit_status == ExitStatus.ABORTED
        assert bystander.poll() is None


def test_output_and_the_exit_code_are_kept_while_no_agent_runs(node):
    job = node.launch(f"echo before; {wait_for()}; echo after; exit 9")
    node.status(job)

    with node.stopped():
        node.signal(job)
        node.wait_for_supervisor(job)

    assert node.ended(job).exit_status == 9
    assert node.output(job) == "before\nafter\n"
    assert node.link.registrations[0] == node.link.registrations[1]


def test_a_launch_order_that_comes_again_starts_nothing(node, tmp_path):
    job = node.launch(f"echo ran >> {tmp_path}/runs; exit 4")
    order = node.link.containers[job]
    node.ended(job)
    node.link.withdraw(job)
    node.ended(node.launch("true"))

    with node.stopped():
        node.link.statuses.clear()
        node.link.order(order)

    assert node.ended(job).exit_status == 4
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_launch_that_a_crash_interrupted_is_not_tried_again(node):
    with node.stopped():
        job = node.launch("echo ran")
        node.directory(job).mkdir()

    assert node.ended(job).exit_status == ExitStatus.ABORTED
    assert node.output(job) == ""


def test_a_running_container_of_which_the_node_knows_nothing_is_reported_gone(node):
    node.link.order(ContainerOrder(container_id="unknown", resource=Resource()))

    status = node.ended("unknown")

    assert status.exit_status == ExitStatus.ABORTED
    assert "no record" in status.diagnostics


def test_when_a_supervisor_is_killed_its_container_goes_too(either_node):
    job = either_node.launch(f"echo $PPID; {SHELL_WITH_CHILD}")
    supervisor, *processes = either_node.processes(job, 4)

    supervisor.kill()

    status = either_node.ended(job)
    assert status.exit_status == ExitStatus.ABORTED
    assert "supervisor was killed" in status.diagnostics
    assert not any(map(running, processes))


def test_term_to_a_supervisor_stops_its_container_in_good_order_and_keeps_its_last_output(either_node):
    job = either_node.launch("trap 'echo saving; echo saved; exit 0' TERM; echo $PPID; while :; do sleep 0.02; done")
    (supervisor,) = either_node.processes(job, 1)

    supervisor.terminate()

    status = either_node.ended(job)
    assert either_node.output(job).endswith("saving\nsaved\n")
    assert status.exit_status == ExitStatus.ABORTED
    assert "supervisor received TERM" in status.diagnostics
    assert status.cpu_ms is not None


@pytest.mark.parametrize("script", ["kill $PPID", "kill -KILL $PPID; sleep 600"])
def test_a_container_that_kills_its_supervisor_is_told_so_and_harms_no_other(node, script):
    neighbour = node.launch(wait_for())

    status = node.ended(node.launch(script))

    assert (status.exit_status, status.node_fault) == (ExitStatus.ABORTED, False)
    assert "supervisor" in status.diagnostics
    node.signal(neighbour)
    assert node.ended(neighbour).exit_status == 0


def test_a_killed_fork_server_is_replaced(node):
    job = node.launch(f"echo $PPID; {wait_for()}")
    fork_server = node.processes(job, 1)[0].parent()
    assert fork_server.parent() == psutil.Process()

    fork_server.kill()
    until(lambda: not running(fork_server))

    node.signal(job)
    assert node.ended(job).exit_status == 0
    assert node.output(node.launch("echo again")) == "again\n"


def test_an_exit_during_a_server_outage_is_reported_after_it(node):
    job = node.launch(f"{wait_for()}; exit 6")
    node.status(job)

    node.link.set(down=True)
    node.signal(job)
    node.wait_for_supervisor(job)
    until(lambda: node.link.refused_calls >= 3)
    node.link.set(down=False)

    assert node.ended(job).exit_status == 6


def test_a_node_given_up_for_lost_returns_and_kills_what_was_written_off(node):
    job = node.launch(SHELL_WITH_CHILD)
    processes = node.processes(job, 3)

    with node.link.changed:
        node.link.withdraw(job)
        node.link.set(known=False)

    until(lambda: not any(map(running, processes)))
    assert len(node.link.registrations) == 2


def test_a_deposed_leader_is_not_obeyed_even_after_a_restart(node):
    node.link.set(epoch=5)
    job = node.launch(f"echo $$; {wait_for()}")
    (shell,) = node.processes(job, 1)
    order = node.link.containers[job]

    with node.stopped():
        node.link.set(epoch=4)
        node.link.withdraw(job)
    node.read(job)
    node.link.set(epoch=6)
    node.link.order(order)

    node.signal(job)
    assert node.ended(job).exit_status == 0
    assert not running(shell)


def test_a_new_cluster_may_reuse_a_container_id(node):
    node.link.set(epoch=5)
    assert node.output(node.launch("echo old", container_id="same")) == "old\n"

    with node.stopped():
        node.link.set(cluster_id="cluster-b", epoch=1, statuses={})
        node.launch("echo new", container_id="same")

    assert node.output("same") == "new\n"


def test_a_refused_token_ends_the_agent_and_frees_its_directory(unstarted):
    unstarted.link.set(refusal=AuthenticationError("The token was cancelled."))

    with pytest.raises(AuthenticationError, match="cancelled"):
        Agent(unstarted.settings, unstarted.link).run()

    unstarted.link.set(refusal=None)
    assert unstarted.start().output(unstarted.launch("echo back")) == "back\n"


def test_two_agents_cannot_share_a_directory(node):
    with pytest.raises(ConflictError, match="Another agent is using"):
        Agent(node.settings, node.link)
