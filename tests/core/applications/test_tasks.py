import pytest

from clew.core.applications.commands import KillApplication, SetDeadline
from clew.core.applications.reports import ListApplications, ListAttempts, WaitForApplication
from clew.core.containers.exits import ExitStatus
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.values.limits import MAX_TASKS
from clew.core.values.units import HOUR, MINUTE
from tests.core.world import BOB, bound


def test_each_task_is_told_its_index_and_the_job_succeeds_when_all_have(world):
    node = world.add_node()
    job = world.run(tasks=3)
    told = [(each.env["CLEW_TASK_INDEX"], each.env["CLEW_TASK_COUNT"]) for each in node.launches.values()]
    assert told == [("0", "3"), ("1", "3"), ("2", "3")]

    world.exit(job.container)
    assert (job.state, job.progress) == ("RUNNING", 1 / 3)
    assert WaitForApplication(job.id).awaits(world.view()) == job.id

    job.finish()
    assert (job.state, job.final_status, job.exit_status) == ("FINISHED", "SUCCEEDED", 0)
    assert WaitForApplication(job.id).awaits(world.view()) is None


def test_tasks_that_do_not_fit_together_take_turns(world):
    world.add_node("2G")
    job = world.run(tasks=5)
    for _ in range(3):
        job.finish()

    assert [each.task for each in job.all_containers] == [0, 1, 2, 3, 4]
    assert job.final_status == "SUCCEEDED"


def test_one_failure_fails_the_job_and_stops_the_other_tasks(world):
    world.add_node()
    job = world.run(tasks=2)

    world.exit(job.container, 3, "No such table.")

    assert (job.state, job.exit_status) == ("FAILED", 3)
    assert "Task 0" in job.diagnostics and "exited with code 3. No such table." in job.diagnostics
    assert [each.exit_status for each in job.all_containers] == [3, ExitStatus.KILLED_AFTER_APP_COMPLETION]


def test_each_task_has_attempts_of_its_own(world):
    world.add_node()
    job = world.run(tasks=2, attempts=2)

    for first_try in job.containers:
        world.exit(first_try, 1)
    assert (job.state, [each.task for each in job.containers]) == ("RUNNING", [0, 1])

    world.exit(job.container, 1)
    assert job.state == "FAILED"
    assert [attempt.state for attempt in world.query(ListAttempts(job.id))] == ["FAILED", "FAILED"]


@pytest.mark.parametrize("status", [ExitStatus.ABORTED, ExitStatus.DISKS_FAILED])
def test_the_clusters_own_faults_use_up_no_attempt(world, status):
    world.add_node()
    job = world.run()
    for _ in range(3):
        world.exit(job.container, status)

    job.finish()

    assert (job.final_status, len(world.query(ListAttempts(job.id)))) == ("SUCCEEDED", 1)


def test_using_too_much_memory_is_the_tasks_own_fault(world):
    world.add_node()
    job = world.run()
    world.exit(job.container, ExitStatus.KILLED_EXCEEDED_PMEM)
    assert (job.state, job.exit_status) == ("FAILED", -104)


def test_a_time_limit_counts_from_the_grant(world):
    job = world.run(time_limit="1m")
    world.wait("5m")
    world.add_node()

    world.wait(MINUTE - 1)
    assert job.state == "RUNNING"
    world.wait(1)
    assert (job.state, job.diagnostics) == ("KILLED", "Task 0 reached its time limit of 1m.")


def test_a_lifetime_counts_waiting_too_and_the_queue_caps_it(world):
    world.configure({"default": {"max_lifetime_ms": HOUR}})
    job = world.run(lifetime_ms=MINUTE)
    world.do(SetDeadline(job.id, world.now + 5 * HOUR))

    world.wait("59m")
    assert job.state == "ACCEPTED"
    world.wait("1m")
    assert (job.state, job.diagnostics) == ("KILLED", "Its lifetime of 1h ran out.")


def test_a_killed_job_keeps_its_room_until_its_processes_are_gone(world):
    node = world.add_node("1G")
    job, waiting = world.run(), world.run()
    node.responsive = False

    world.do(KillApplication(job.id, "Wrong input."))
    assert (job.state, job.diagnostics, waiting.why) == ("KILLED", "Killed by admin: Wrong input.", ["no_room"])

    node.responsive = True
    world.settle()
    assert waiting.state == "RUNNING"


def test_a_finished_job_keeps_its_outcome(world):
    world.add_node()
    job = world.run()
    job.finish()

    job.kill()

    assert job.state == "FINISHED"
    with pytest.raises(ConflictError, match="can no longer be changed"):
        world.do(SetDeadline(job.id, world.now + HOUR))


def test_usage_is_size_times_time(world):
    world.add_node(gpus=2)
    job = world.run("2G", 2, gpus=1, tasks=2)
    world.wait("10s")
    world.exit(job.container)
    world.wait("10s")

    assert (job.usage.memory_mb_seconds, job.usage.vcore_seconds) == (2048 * 30, 60)
    assert job.usage.named_seconds == {"gpus": 30}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": MAX_TASKS + 1}, "The number of tasks"),
        ({"name": "x" * 1000}, "the limit is 256"),
        ({"memory": "0"}, "no memory"),
        ({"memory": "5G"}, "the maximum for a container in root.default is 4 GiB"),
        ({"memory": "4G", "tasks": 3, "gang": True}, "the maximum for all of root.default is 8 GiB"),
    ],
)
def test_what_could_never_run_is_refused_at_once(world, options, message):
    world.configure({"default": {"max_container": bound("4G"), "max": bound("8G")}})
    with pytest.raises(InvalidRequestError, match=message):
        world.run(**options)
    assert world.query(ListApplications()) == []


def test_live_and_finished_jobs_are_listed_together_newest_first(world):
    world.add_node()
    done, live, bobs = world.run(name="Nightly"), world.run(), world.run(caller=BOB)
    done.finish()

    def listed(**filters):
        return [each.application_id for each in world.query(ListApplications(**filters))]

    assert listed() == [bobs.id, live.id, done.id]
    assert listed(users=("alice",), states=("RUNNING",)) == [live.id]
    assert listed(search="night") == listed(before=live.id, limit=1) == [done.id]
