"""Submitting an application again, whole or only the tasks that did not succeed."""

import pytest

from clew.adapters.serialization import to_json
from clew.core.applications.spec import Kind
from clew.core.applications.task_commands import KillTask
from clew.core.applications.task_reports import GetTask, ListTasks
from clew.core.errors import AccessDeniedError, ConflictError, NotFoundError, UpgradeRequiredError
from clew.core.queues.config import PlanSettings
from tests.core.world import ADMIN, ALICE, Job, World


def rerun(job, **options):
    return Job(job.world, job.world.do(job.world.rerunning(job.id, **options), ALICE))


def end(job, failing=()):
    while job.containers:
        job.world.exit(job.container, int(job.container.task in failing))


def indexes(job):
    return [each.task for each in job.world.query(ListTasks(job.id))]


@pytest.mark.parametrize("sweep", [{"array": "0-19"}, {"tasks": 20, "keep_going": True}])
def test_failed_runs_the_tasks_that_did_not_succeed_with_their_own_index_and_count(world, sweep):
    node = world.add_node()
    job = world.run(max_parallel=3, **sweep)
    world.do(KillTask(job.id, 18), ALICE)
    end(job, failing={2, 8, 9, 17})
    node.launches.clear()

    again = rerun(job, failed=True)

    assert (indexes(again), again.tasks, again.rerun_of) == ([2, 8, 9, 17, 18], 5, job.id)
    assert [each.task for each in again.containers] == [2, 8, 9]
    assert {each.env["CLEW_TASK_COUNT"] for each in node.launches.values()} == {"20"}
    with pytest.raises(NotFoundError, match="has no task 3"):
        world.query(GetTask(again.id, 3))
    end(again, failing={9})
    assert again.diagnostics.startswith("1 of 5 tasks failed")
    whole, last = rerun(again), rerun(again, failed=True)
    assert (indexes(whole), indexes(last)) == ([2, 8, 9, 17, 18], [9])
    end(last)
    assert last.state == "FINISHED"


def test_failed_continues_an_application_that_was_cut_short(world):
    world.add_node(vcores=1)
    job = world.run(array="0-99999")
    job.finish()
    job.kill()

    again = rerun(job, failed=True)

    assert (again.tasks, again.container.task) == (99_999, 1)
    assert len(to_json(world.cluster.applications[again.id].tasks)) < 200


def test_a_gang_or_a_master_is_rerun_whole(world):
    world.add_node()
    gang, master = world.run(tasks=3, gang=True), world.run(kind=Kind.MASTER)
    world.exit(gang.container)
    world.exit(gang.container, 1)
    master.kill()

    assert (len(rerun(gang, failed=True).containers), rerun(master, failed=True).kind) == (3, Kind.MASTER)


def test_a_rerun_waits_for_no_other_application(world):
    world.add_node()
    first = world.run()
    second = world.run(after=(first.id,))
    world.exit(first.container, 1)

    assert (second.state, rerun(second).state) == ("KILLED", "RUNNING")


def test_a_rerun_uses_the_reservation_until_that_ends_and_then_only_its_queue(world):
    world.configure({"default": {}, "prod": {"plan": PlanSettings()}})
    world.add_node()
    reservation = world.reserve(2, "1s", "1m")
    job = world.run(reservation_id=reservation)
    world.wait("10s")
    during = rerun(job, request_key="once")

    world.wait("1h")
    later = rerun(job)

    assert (during.reservation_id, later.reservation_id, later.queue) == (reservation, None, "root.prod")
    assert rerun(job, request_key="once").id == during.id


def test_a_request_id_cannot_be_used_for_another_rerun_or_a_submission(world):
    world.add_node()
    job = world.run(array="0-1")
    end(job, failing={1})
    rerun(job, request_key="once")

    with pytest.raises(ConflictError, match="different submission"):
        rerun(job, request_key="once", failed=True)
    with pytest.raises(ConflictError, match="different submission"):
        world.run(array="0-1", request_key="once")


def test_only_the_owner_may_rerun(world):
    job = world.run()

    with pytest.raises(AccessDeniedError, match="Only its owner, alice"):
        rerun(job, caller=ADMIN)


def test_what_cannot_be_rerun_is_refused(world):
    world.add_node()
    job, unmanaged = world.run(), world.run(kind=Kind.UNMANAGED)

    with pytest.raises(ConflictError, match="is still RUNNING"):
        rerun(job, failed=True)
    job.finish()
    with pytest.raises(ConflictError, match="nothing of it failed"):
        rerun(job, failed=True)
    with pytest.raises(ConflictError, match="unmanaged master"):
        rerun(unmanaged)
    with pytest.raises(UpgradeRequiredError, match="Rerunning"):
        rerun(World(format_level=1).run())
