"""The changes to an application's containers, in pages and in steps."""

import pytest
from msgspec.structs import replace

from clew.adapters.client.container_changes import all_changes
from clew.core.applications.reports import ListApplications
from clew.core.containers import reports
from clew.core.containers.reports import WatchApplication
from clew.core.errors import InvalidRequestError
from clew.core.formats.versions import VERSION
from clew.core.values.steps import run_to_completion
from tests.core.world import ADMIN


@pytest.fixture
def job(world):
    world.add_node("16G", 16)
    job = world.run(tasks=10)
    for container in job.containers[::3]:
        world.exit(container)
    return job


@pytest.mark.parametrize("limit", [1, 3, 10])
def test_pages_tell_of_each_container_once(world, job, limit):
    pages = []

    def page_after(position):
        pages.append(world.query(WatchApplication(job.id, position, limit)))
        return pages[-1]

    joined = all_changes(page_after, 0)

    assert (joined.containers, joined.position) == (job.all_containers, world.cluster.position)
    assert [len(page.containers) for page in pages] == [min(limit, 10 - start) for start in range(0, 10, limit)]


def test_only_a_caller_that_knows_of_pages_is_sent_them_unasked(world, job, monkeypatch):
    monkeypatch.setattr(reports, "CHANGES_PAGE", 4)

    new, old = (world.query(WatchApplication(job.id), replace(ADMIN, version=each)) for each in (VERSION, "0.1.0"))

    assert [(len(page.containers), page.more) for page in (new, old)] == [(4, True), (10, False)]


def test_a_page_has_a_largest_size(world, job):
    assert len(world.query(WatchApplication(job.id, limit=10_000)).containers) == 10
    for limit in 0, 10_001:
        with pytest.raises(InvalidRequestError, match="from 1 to 10,000"):
            world.query(WatchApplication(job.id, limit=limit))


@pytest.mark.parametrize("steps_first", range(1, 11))
def test_containers_that_end_while_a_page_is_made_are_told_of_in_the_next(world, job, steps_first):
    steps, running = WatchApplication(job.id).steps(world.view()), job.containers
    for _ in range(steps_first):
        next(steps)

    job.finish()
    first = run_to_completion(steps)
    second = world.query(WatchApplication(job.id, first.position))

    assert [each.container_id for each in second.containers] == [each.container_id for each in running]
    assert [each for each in first.containers if each.finish_time] == job.all_containers[::3]


@pytest.mark.parametrize("steps_first", range(1, 5))
def test_an_application_that_ends_while_a_list_is_made_is_listed_once(world, steps_first):
    jobs = [world.run() for _ in range(4)]
    steps = ListApplications().steps(world.view())
    for _ in range(steps_first):
        next(steps)

    jobs[1].kill()

    assert [each.application_id for each in run_to_completion(steps)] == [job.id for job in reversed(jobs)]
