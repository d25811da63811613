import pytest

from clew.core.applications.reports import CountApplications, ListApplications
from clew.core.applications.spec import Kind
from clew.core.state.application_filter import ApplicationOrder
from clew.core.values.units import MINUTE
from tests.core.world import BOB, MIDNIGHT


def listed(world, at=None, **query):
    return [each.application_id for each in world.query(ListApplications(**query), at=at)]


def test_the_longest_wait_comes_first_and_a_running_job_that_lacks_containers_is_waiting(world, monkeypatch):
    monkeypatch.setattr("clew.core.applications.reports._APPLICATIONS_PER_STEP", 7)
    world.add_node(vcores=3)
    satisfied, partial = world.run(), world.run(tasks=10)
    backlog = []
    for _ in range(32):
        world.wait("1s")
        backlog.append(world.run().id)

    first = world.query(ListApplications(waiting=True, order=ApplicationOrder.WAIT, limit=3), BOB)

    assert [(each.application_id, each.state, each.wait_ms) for each in first] == [
        (partial.id, "RUNNING", 32_000),
        (backlog[0], "ACCEPTED", 31_000),
        (backlog[1], "ACCEPTED", 30_000),
    ]
    assert world.query(CountApplications(waiting=True)) == 33
    assert world.query(CountApplications(waiting=True, limit=10)) == 10
    assert (satisfied.waiting_since, satisfied.wait_ms) == (None, 0)


def test_a_wait_stops_growing_once_it_is_over(world):
    started, killed = world.run(), world.run("64G")
    world.wait("1m")
    world.add_node()
    world.wait("1m")
    killed.kill()
    world.wait("1h")

    assert [(job.waiting_since, job.wait_ms) for job in (started, killed)] == [(None, MINUTE), (None, 2 * MINUTE)]


def test_the_latest_failure_comes_first_however_long_ago_it_was_submitted(world):
    world.add_node()
    old, new, good = world.run(), world.run(), world.run()
    for job, status in (new, 1), (old, 1), (good, 0):
        world.wait("1m")
        world.exit(job.container, status)

    assert listed(world, final_statuses=("FAILED",), order=ApplicationOrder.FINISHED) == [old.id, new.id]


def test_a_job_runs_on_a_node_only_while_it_has_a_container_there(world):
    world.add_node(vcores=1), world.add_node(vcores=1)
    job = world.run(tasks=2)
    first, second = job.containers
    world.wait("1m")
    world.exit(first)
    world.wait("1m")

    assert listed(world, at=MIDNIGHT + 1, running_on=first.assigned_node) == [job.id]
    assert listed(world, at=MIDNIGHT + MINUTE, running_on=first.assigned_node) == []
    assert listed(world, running_on=second.assigned_node) == listed(world, node=first.assigned_node) == [job.id]
    assert listed(world, running_on="no-such-node") == []


def test_the_outcome_is_settled_by_the_task_that_failed_and_not_by_those_stopped_after_it(world):
    world.add_node()
    job = world.run(tasks=3)
    killed_for_memory = job.containers[1]
    assert job.outcome_container_id is None

    world.exit(killed_for_memory, -104)

    assert job.outcome_container_id == killed_for_memory.container_id


@pytest.mark.parametrize("status", [0, 3])
def test_the_outcome_of_a_retried_task_is_settled_by_its_last_try(world, status):
    world.add_node()
    job = world.run(attempts=2)
    world.exit(job.container, 1)
    second = job.container
    world.exit(second, status)

    assert job.outcome_container_id == second.container_id


def test_a_time_limit_is_settled_by_the_task_that_reached_it(world):
    world.add_node(vcores=2)
    job = world.run(tasks=3, time_limit="1m")
    quick, slow = job.containers
    world.wait("10s")
    world.exit(quick)
    world.wait("5m")

    assert (job.diagnostics, job.outcome_container_id) == ("Task 1 reached its time limit of 1m.", slow.container_id)


def test_the_outcome_of_a_job_with_a_master_is_settled_by_the_master(world):
    world.add_node()
    job = world.run_master(kind=Kind.MASTER)
    master = job.container
    job.want(2)
    world.exit(job.workers[0], 1)
    job.kill()

    assert job.outcome_container_id == master.container_id
