"""Arrays, independent tasks and the cap on those that run."""

import pytest

from clew.adapters.serialization import to_json
from clew.core.applications.commands import MoveApplication
from clew.core.applications.spec import Kind
from clew.core.applications.task_commands import KillTask
from clew.core.applications.task_indexes import parse_array
from clew.core.applications.task_reports import GetTask, ListTasks
from clew.core.applications.task_state import TaskCounts, TaskState
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError, NotFoundError, UpgradeRequiredError
from clew.core.scheduling.why import Explain
from clew.core.values.units import SECOND
from tests.core.world import ALICE, BOB, World, bound, size


def states(job):
    return {task.task: task.state for task in job.world.query(ListTasks(job.id))}


def running(job):
    return {container.task: container for container in job.containers}


def test_each_task_of_an_array_is_told_its_index_and_the_number_of_tasks(world):
    node = world.add_node()

    job = world.run(array="200,0-1,300-325:10")

    assert list(running(job)) == [200, 0, 1, 300, 310, 320]
    told = [(each.env["CLEW_TASK_INDEX"], each.env["CLEW_TASK_COUNT"]) for each in node.launches.values()]
    assert told == [(str(index), "6") for index in running(job)]
    job.finish()
    assert (job.state, job.exit_status, job.tasks, job.task_counts) == ("FINISHED", 0, 6, TaskCounts(succeeded=6))


@pytest.mark.parametrize("sweep", [{"array": "0-3"}, {"tasks": 4, "keep_going": True}])
def test_a_failure_ends_only_its_task_and_fails_the_application_at_the_end(world, sweep):
    world.add_node(vcores=2)
    job = world.run(**sweep)
    bad = running(job)[1]

    world.exit(bad, 3, "Diverged.")

    assert (job.state, job.task_counts, job.progress) == ("RUNNING", TaskCounts(1, 2, 0, 1), 0.25)
    assert states(job) == {0: "RUNNING", 1: "FAILED", 2: "RUNNING", 3: "WAITING"}
    job.finish()
    job.finish()
    assert (job.state, job.exit_status, job.outcome_container_id) == ("FAILED", 3, bad.container_id)
    assert job.diagnostics.startswith(f"1 of 4 tasks failed. It was task 1 ({bad.container_id}), which exited")
    task = world.query(GetTask(job.id, 1))
    assert (task.container_id, task.node, task.exit_status) == (bad.container_id, "node1", 3)
    assert task.diagnostics == "Diverged."


def test_without_keep_going_a_failure_kills_the_other_tasks(world):
    world.add_node(vcores=2)
    job = world.run(tasks=4)
    world.exit(running(job)[0])

    world.exit(running(job)[2], 1)

    assert states(job) == {0: "SUCCEEDED", 1: "KILLED", 2: "FAILED", 3: "KILLED"}
    assert job.task_counts == TaskCounts(succeeded=1, failed=1, killed=2)


def test_a_time_limit_ends_only_its_task_which_is_not_retried(world):
    world.add_node(vcores=1)
    job = world.run(array="5-6", time_limit="1m", attempts=3)

    world.wait("90s")

    assert states(job) == {5: "FAILED", 6: "RUNNING"}
    assert world.query(GetTask(job.id, 5)).diagnostics == "Task 5 reached its time limit of 1m."
    job.finish()
    assert (job.state, len(job.all_containers)) == ("FAILED", 2)
    assert job.diagnostics.endswith("which reached its time limit.")


def test_each_task_has_its_own_tries_within_one_attempt(world):
    world.add_node()
    job = world.run(array="7,9", attempts=2)
    attempt = job.current_attempt_id

    world.exit(running(job)[7], 1)
    world.exit(running(job)[9], 1)
    last = running(job)[9]
    world.exit(running(job)[7], 1)
    world.exit(last)

    assert (states(job), job.current_attempt_id) == ({7: "FAILED", 9: "SUCCEEDED"}, attempt)
    assert world.query(GetTask(job.id, 9)).container_id == last.container_id


def test_an_interruption_does_not_use_up_a_try(world):
    world.add_node()
    job = world.run(array="4")

    world.exit(job.container, -100)

    assert states(job) == {4: "RUNNING"}


@pytest.mark.parametrize("tasks", [{"array": "0-4"}, {"tasks": 5}])
def test_no_more_than_max_parallel_tasks_run_and_why_says_so(world, tasks):
    world.add_node()
    job = world.run(max_parallel=2, attempts=2, **tasks)

    assert (list(running(job)), job.why) == ([0, 1], ["max_parallel"])
    assert job.reasons[0].message == "It may run 2 tasks at once (--max-parallel). 3 more will start as those end."
    world.exit(running(job)[0], 1)
    assert list(running(job)) == [1, 0]
    job.finish()
    job.finish()
    assert (list(running(job)), job.why) == ([4], [])


def test_preemption_and_pending_totals_count_only_what_the_cap_lets_run(world):
    world.configure({"default": {}, "prod": {"min": bound("8G", vcores=8), "preempt_for_min_after_ms": SECOND}})
    world.add_node()
    other = world.run(tasks=8, caller=BOB)

    job = world.run(array="0-99999", max_parallel=2, queue="prod")

    assert world.queue("prod").pending == size() * 2
    world.wait("5m")
    assert (len(job.containers), other.preempted_containers, world.queue("prod").pending) == (2, 2, size() * 0)


def test_a_queues_maximum_binds_the_tasks_and_its_limit_on_applications_counts_the_array_once(world):
    world.configure({"default": {"max": bound(vcores=3), "max_running_apps": 1, "max_apps": 1}})
    world.add_node()

    job = world.run(array="0-99", max_parallel=5)

    assert (len(job.containers), job.why) == (3, ["queue_max"])


def test_a_sweep_at_its_cap_cannot_move_to_a_queue_that_would_refuse_its_other_tasks(world):
    world.configure({"default": {}, "small": {"max_container": bound("1G")}})
    world.add_node()
    job = world.run("2G", array="0-1", max_parallel=1)

    with pytest.raises(InvalidRequestError, match="small"):
        world.do(MoveApplication(job.id, "small"), ALICE)


def test_killing_a_running_task_starts_the_next_and_is_not_retried(world):
    world.add_node()
    job = world.run(array="0-2", max_parallel=2, attempts=3)

    world.do(KillTask(job.id, 0, "No good."), ALICE)

    assert states(job) == {0: "KILLED", 1: "RUNNING", 2: "RUNNING"}
    assert world.query(GetTask(job.id, 0)).diagnostics == "Killed by alice: No good."
    job.finish()
    assert (job.state, job.diagnostics) == ("KILLED", "Of its 3 tasks, 2 succeeded, 1 killed.")


def test_a_task_that_is_killed_before_it_starts_never_does(world):
    world.add_node(vcores=1)
    job = world.run(array="0-4")

    for task in (1, 2, 4):
        world.do(KillTask(job.id, task), ALICE)

    assert job.pending == size()
    job.finish()
    job.finish()
    assert ([each.task for each in job.all_containers], job.state) == ([0, 3], "KILLED")
    assert world.query(GetTask(job.id, 4)).container_id is None


def test_killing_every_task_of_an_array_that_never_ran_ends_it(world):
    job = world.run(array="3")

    world.do(KillTask(job.id, 3), ALICE)

    assert job.state == "KILLED"


def test_a_task_that_is_killed_while_it_is_being_preempted_stays_killed(world):
    world.configure({"default": {}, "prod": {"min": bound("8G", vcores=8), "preempt_for_min_after_ms": SECOND}})
    node = world.add_node(vcores=1)
    job = world.run(array="0-1")
    node.responsive = False
    urgent = world.run(queue="prod", caller=BOB)
    world.wait("1m")
    assert job.container.phase == "STOPPING"

    world.do(KillTask(job.id, 0), ALICE)
    node.responsive = True
    world.settle()
    urgent.finish()

    assert states(job) == {0: "KILLED", 1: "RUNNING"}


def test_killing_a_task_again_or_after_its_end_changes_nothing(world):
    node = world.add_node()
    job = world.run(array="0-2")
    world.exit(running(job)[0])
    node.responsive = False
    world.do(KillTask(job.id, 1), ALICE)
    before = world.cluster.position

    for task in (0, 1):
        world.do(KillTask(job.id, task), ALICE)

    assert world.cluster.position == before


def test_only_an_independent_task_that_exists_can_be_killed_and_only_by_those_who_may(world):
    array, together = world.run(array="0-10:2"), world.run(tasks=2)

    with pytest.raises(NotFoundError, match="has no task 3"):
        world.do(KillTask(array.id, 3), ALICE)
    with pytest.raises(AccessDeniedError):
        world.do(KillTask(array.id, 2), BOB)
    with pytest.raises(ConflictError, match="Kill the whole application"):
        world.do(KillTask(together.id, 0), ALICE)


def test_killing_the_application_kills_the_tasks_that_had_not_ended(world):
    world.add_node(vcores=1)
    job = world.run(array="0-3")
    world.exit(job.container, 1)
    job.finish()

    job.kill()

    assert states(job) == {0: "FAILED", 1: "SUCCEEDED", 2: "KILLED", 3: "KILLED"}
    assert (job.state, job.task_counts) == ("KILLED", TaskCounts(succeeded=1, failed=1, killed=2))


def test_why_counts_a_live_sweeps_tasks(world):
    world.add_node(vcores=2)
    job = world.run(array="0-4")
    world.exit(running(job)[0], 1)

    assert world.query(Explain(job.id)).summary.endswith(" It has 5 tasks: 1 failed, 2 running, 2 waiting.")


def test_tasks_are_listed_in_pages_and_by_state(world):
    world.add_node(vcores=2)
    job = world.run(array="50,0-99990:100")

    def listed(*wanted, **page):
        return [each.task for each in world.query(ListTasks(job.id, wanted, **page))]

    assert listed(limit=3) == [50, 0, 100]
    assert listed(after=99_700) == [99_800, 99_900]
    assert listed(TaskState.RUNNING) == [50, 0]
    assert listed(TaskState.WAITING, after=50, limit=250) == list(range(100, 25_100, 100))
    assert listed(TaskState.FAILED) == []


def test_indexes_and_ordinals_correspond_in_parts_that_are_out_of_order_or_interleaved():
    indexes, written = parse_array("20-22,1-13:4,30,2-10:4,0"), [20, 21, 22, 1, 5, 9, 13, 30, 2, 6, 10, 0]

    assert [indexes[ordinal] for ordinal in range(len(indexes))] == written
    assert [indexes.ordinal(index) for index in written] == list(range(12))
    assert [index for index in range(-1, 40) if index in indexes] == sorted(written)


def test_the_state_keeps_one_bit_for_a_task_that_failed_and_nothing_for_the_others(world):
    world.add_node(vcores=1)
    job = world.run(array="0-99999", attempts=2)
    app = world.cluster.applications[job.id]

    def run(tasks):
        for _ in range(tasks):
            for status in (1, 0, 1, 1):
                world.exit(job.container, status)
        return len(to_json(app))

    assert abs(run(2) - run(20)) < 40
    assert job.task_counts == TaskCounts(99_955, 1, 22, 22)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"array": ""}, "has the part ''"),
        ({"array": "1,,2"}, "has the part ''"),
        ({"array": "-1"}, "has the part '-1'"),
        ({"array": "٣"}, "has the part"),
        ({"array": "5-1"}, "Put the lower index first"),
        ({"array": "0-9:0"}, "The step in 0-9:0 is 0"),
        ({"array": "0-9:3,1-9:2"}, "the index 3 twice"),
        ({"array": "0-100000"}, "is 100,001"),
        ({"array": "99999999999999999999"}, "An index of the array"),
        ({"array": ",".join(map(str, range(1001)))}, "at most 1,000 parts"),
        ({"array": "0-3", "tasks": 4}, "Leave out --tasks"),
        ({"array": "0-3", "max_parallel": 0}, "at once is 0"),
        ({"tasks": 2, "gang": True, "keep_going": True}, "run together"),
        ({"tasks": 2, "gang": True, "max_parallel": 1}, "run together"),
        ({"kind": Kind.MASTER, "array": "1"}, "A master asks"),
    ],
)
def test_a_malformed_sweep_is_refused(world, spec, message):
    with pytest.raises(InvalidRequestError, match=message):
        world.run(**spec)


@pytest.mark.parametrize("spec", [{"array": "0-3"}, {"keep_going": True}, {"max_parallel": 1}])
def test_a_sweep_needs_format_level_2(spec):
    with pytest.raises(UpgradeRequiredError):
        World(format_level=1).run(**spec)
