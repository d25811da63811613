"""Tasks whose containers are in the archive, now and in the past."""

from clew.core.applications.task_reports import GetTask, ListTasks
from clew.core.containers.reports import ListContainers


def test_tasks_are_listed_from_the_archive_as_they_were_at_any_position(world, recording, miniature):
    world.add_node(vcores=3)
    job, seen = world.run(array="0-390:10", attempts=2), {}
    while job.containers:
        container = job.container
        world.exit(container, int(container.task % 30 == 0))
        if container.ordinal % 9 == 0 or not job.containers:
            seen[world.cluster.position] = world.query(ListTasks(job.id))

    assert recording.ask(GetTask(job.id, 30)) == seen[world.cluster.position][3]
    recording.reopen()
    for position, tasks in seen.items():
        assert recording.seen_by(position=position).get_tasks(job.id) == tasks


def test_one_tasks_containers_are_listed_from_the_archive_and_from_memory(world, recording, miniature):
    world.add_node(vcores=3)
    job, seen = world.run(array="10-30:10", attempts=20), {}
    while job.containers:
        world.exit(job.container, 1)
        seen[world.cluster.position] = [each for each in world.query(ListContainers(job.id)) if each.task == 20]

    tries = seen[world.cluster.position]
    assert len(tries) == 20 and recording.ask(ListContainers(job.id, skip=2, limit=3, task=20)) == tries[2:5]
    recording.reopen()
    for position in list(seen)[::7]:
        assert recording.seen_by(position=position).get_containers(job.id, task=20) == seen[position]


def test_why_says_that_a_finished_sweep_waited_for_its_cap(world, recording):
    world.add_node()
    job = world.run(array="0-4", max_parallel=2)
    while job.containers:
        job.finish()

    waits = recording.seen_by().explain(job.id).waits

    assert [(each.code, each.message) for each in waits] == [
        ("max_parallel", "3 tasks waited: it could run 2 at once.")
    ]
