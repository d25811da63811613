"""A node that keeps failing to start containers leaves service for a while. One user's mistakes cannot cause that."""

import pytest

from clew.core.applications.spec import Kind
from clew.core.containers.exits import ExitStatus
from clew.core.nodes.commands import DrainNode, LeaveCluster, RegisterNode, ResumeNode
from clew.core.nodes.events import NodeSuspended
from clew.core.nodes.reports import GetNode
from clew.core.values.units import MINUTE
from tests.core.checks import check_replays
from tests.core.world import ALICE, BOB, NO_ACCOUNT, NO_DESCRIPTORS, NO_PROGRAM, World


def add_nodes(world, failure=NO_ACCOUNT, users=("alice", "bob")):
    """Gives the faulty one, which is the scheduler's first choice."""
    faulty = world.add_node(vcores=64, name="faulty")
    faulty.start_failure = lambda launch: failure if launch.user in users else None
    world.add_node("64G", 32, name="good")
    return faulty


def report(world):
    return world.query(GetNode("faulty"))


def run_jobs(world, *callers):
    return [world.run(caller=caller, attempts=2) for caller in callers]


@pytest.fixture
def suspended(world):
    faulty = add_nodes(world)
    run_jobs(world, ALICE, BOB, ALICE)
    return faulty


@pytest.mark.parametrize("failure", [NO_ACCOUNT, NO_DESCRIPTORS])
def test_three_failures_of_its_own_take_a_node_out_of_service_and_it_says_why(world, failure):
    add_nodes(world, failure)
    run_jobs(world, ALICE, ALICE)
    assert report(world).state == "RUNNING"

    *_, last = run_jobs(world, ALICE, ALICE)

    node = report(world)
    assert (node.state, node.suspended_until) == ("UNHEALTHY", world.now + MINUTE)
    assert "failed to start 3 containers in a row" in node.diagnostics and failure["diagnostics"] in node.diagnostics
    assert [each.assigned_node for each in last.all_containers] == ["good"]
    check_replays(world)


def test_it_returns_unaided_and_leaves_for_longer_each_time_until_it_starts_something(world, suspended):
    for _ in range(2):
        world.wait(report(world).suspended_until - world.now)
        assert (report(world).state, report(world).diagnostics) == ("RUNNING", "")
        run_jobs(world, ALICE, BOB, ALICE)
    world.wait("4m")
    failure, suspended.start_failure = suspended.start_failure, lambda launch: None
    world.run().finish()
    suspended.start_failure = failure
    run_jobs(world, ALICE, BOB, ALICE)

    assert [(each.until - each.time) // MINUTE for each in world.events(NodeSuspended)] == [1, 2, 4, 1]


def test_work_that_starts_nowhere_counts_against_no_node(world):
    add_nodes(world)
    world.agents["good"].start_failure = lambda launch: NO_ACCOUNT

    jobs = run_jobs(world, *[ALICE, BOB] * 5)

    assert ({job.state for job in jobs}, world.events(NodeSuspended)) == ({"FAILED"}, [])


def test_one_users_commands_that_fail_on_one_node_cannot_suspend_it_but_two_users_can(world):
    add_nodes(world, NO_PROGRAM)

    run_jobs(world, *[ALICE] * 10)
    assert report(world).state == "RUNNING"

    run_jobs(world, BOB)
    assert report(world).state == "UNHEALTHY"
    assert report(world).diagnostics.endswith("other nodes. The last ended with status 127.")


def test_starts_that_met_a_full_disk_do_not_suspend_a_node_since_any_job_may_have_filled_it(world):
    add_nodes(world, {"exit_status": ExitStatus.DISKS_FAILED, "diagnostics": "No space left on device."})

    jobs = run_jobs(world, ALICE, BOB, ALICE, BOB)

    assert ({job.state for job in jobs}, world.events(NodeSuspended)) == ({"RUNNING"}, [])


def test_the_start_of_one_worker_does_not_blame_a_node_for_anothers_bad_command(world):
    add_nodes(world, NO_PROGRAM)

    for caller in (ALICE, BOB):
        job = world.run_master(kind=Kind.UNMANAGED, caller=caller)
        job.want(2, key="mistyped", hosts=("faulty",), relax_locality=False)
        job.want(1, key="right", hosts=("good",), relax_locality=False)
        assert [each.exit_status for each in job.all_containers] == [127, 127, None]

    assert world.events(NodeSuspended) == []


def test_a_start_in_between_clears_the_count(world):
    add_nodes(world, users=["alice"])

    for _ in range(5):
        run_jobs(world, ALICE, ALICE)
        world.run(caller=BOB).finish()

    assert world.events(NodeSuspended) == []


def test_a_node_that_runs_another_users_work_is_not_suspended_for_one_user(world):
    add_nodes(world, users=["alice"])
    world.run(caller=BOB)

    run_jobs(world, *[ALICE] * 5)

    assert world.events(NodeSuspended) == []


def test_a_node_that_failed_one_user_returns_as_soon_as_another_has_to_wait(world):
    add_nodes(world, users=["alice"])
    run_jobs(world, ALICE, ALICE, ALICE)
    assert report(world).state == "UNHEALTHY"

    job = world.run(vcores=64, caller=BOB)
    world.wait(250)

    assert job.container.assigned_node == "faulty"


def test_why_names_the_suspended_node_that_a_job_waits_for(world, suspended):
    job = world.run(vcores=64)

    assert job.why == ["too_large", "node_out_of_service"]
    assert job.reasons[1].message.startswith("faulty is UNHEALTHY. Out of service for 1m")


def test_at_most_half_of_the_nodes_are_suspended(world):
    for _ in range(3):
        world.add_node(vcores=64).start_failure = lambda launch: NO_ACCOUNT
    world.add_node("64G", 32)

    jobs = run_jobs(world, *[ALICE, BOB] * 5)

    assert ({job.state for job in jobs}, len(world.events(NodeSuspended))) == ({"RUNNING"}, 2)


def test_an_administrator_can_end_a_suspension(world, suspended):
    world.do(ResumeNode("faulty"))

    assert (report(world).state, report(world).suspended_until) == ("RUNNING", None)


def test_a_suspension_outlasts_a_restart_of_the_agent_and_of_the_leader(world, suspended):
    world.do(LeaveCluster("faulty", suspended.offer.instance), suspended.caller)
    world.restart()
    world.do(RegisterNode(suspended.offer), suspended.caller)
    assert report(world).state == "UNHEALTHY"

    world.wait("1m")

    assert report(world).state == "RUNNING"


def test_the_agents_own_health_and_a_suspension_each_keep_the_node_out(world, suspended):
    for suspended.problem in ("Its disk is full.", None, "Its disk is full."):
        world.settle()
        assert report(world).state == "UNHEALTHY"

    world.wait("1m")

    assert (report(world).state, report(world).diagnostics) == ("UNHEALTHY", "Its disk is full.")


def test_the_end_of_a_suspension_does_not_end_a_drain(world, suspended):
    world.do(DrainNode("faulty"))

    world.wait("1m")

    assert report(world).state == "DECOMMISSIONED"


def test_a_cluster_that_was_not_upgraded_suspends_nothing_and_its_jobs_still_run():
    world = World(format_level=1)
    add_nodes(world)

    jobs = run_jobs(world, *[ALICE, BOB] * 3)

    assert ({job.state for job in jobs}, report(world).state) == ({"RUNNING"}, "RUNNING")
