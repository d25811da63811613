"""A container is over only when every one of its processes is gone."""

from clew.core.containers.exits import ExitStatus
from clew.core.nodes.protocol import ContainerOrder, LaunchOrder
from clew.core.resources import Resource
from tests.adapters.agent.harness import DAEMON, LONG, ME, running, wait_for


def test_term_reaches_the_whole_tree_and_leaves_time_to_tidy_up(either_node):
    job = either_node.launch(f"sleep 600 & trap 'echo saved; exit 7' TERM; {DAEMON}; echo $!; wait")
    processes = either_node.processes(job, 2)

    either_node.link.amend(job, stop_grace_ms=LONG)

    assert either_node.ended(job).exit_status == 7
    assert either_node.output(job).endswith("saved\n")
    assert not any(map(running, processes))


def test_what_ignores_term_is_killed_after_the_grace(either_node):
    job = either_node.launch(f"trap '' TERM; echo $$; {DAEMON}; {wait_for()}")
    processes = either_node.processes(job, 2)

    either_node.link.amend(job, stop_grace_ms=100)

    assert either_node.ended(job).exit_status == 137
    assert not any(map(running, processes))


def test_a_later_order_can_shorten_the_grace(node):
    job = node.launch("trap 'echo not yet' TERM; echo ready; while :; do sleep 0.02; done")
    node.lines(job, 1)
    node.link.amend(job, stop_grace_ms=LONG)
    assert node.lines(job, 2) == ["ready", "not yet"]

    node.link.amend(job, stop_grace_ms=0)

    assert node.ended(job).exit_status == 137


def test_what_a_command_leaves_behind_is_stopped_and_its_own_code_stands(node):
    job = node.launch(f"{DAEMON}; {wait_for()}; exit 5")
    (daemon,) = node.processes(job, 1)

    node.signal(job)

    assert node.ended(job).exit_status == 5
    assert not running(daemon)


def test_a_container_that_is_stopped_before_its_launch_never_runs(node, tmp_path):
    launch = LaunchOrder(user=ME, command=("touch", str(tmp_path / "ran")))

    node.link.order(ContainerOrder(container_id="late", resource=Resource(), launch=launch, stop_grace_ms=0))

    status = node.ended("late")
    assert (status.started, status.exit_status) == (False, ExitStatus.ABORTED)
    assert not (tmp_path / "ran").exists()


def test_a_container_that_the_orders_drop_is_gone_before_its_room_is_used(node):
    stray = node.launch(f"trap '' TERM; echo $$; {wait_for()}")
    (shell,) = node.processes(stray, 1)

    with node.link.changed:
        node.link.withdraw(stray)
        successor = node.launch(f"kill -0 {shell.pid} || echo gone")

    assert node.output(successor) == "gone\n"


def test_an_agent_can_take_its_containers_with_it(unstarted):
    node = unstarted.start(stop_containers_on_exit=True)
    job = node.launch(f"echo $$; {DAEMON}; {wait_for()}")
    processes = node.processes(job, 2)

    node.stop()

    assert not any(map(running, processes))
    status = node.start().ended(job)
    assert status.exit_status == ExitStatus.ABORTED
    assert "agent was shut down" in status.diagnostics
