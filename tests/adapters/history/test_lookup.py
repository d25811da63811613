"""Numbers and names of applications that are in the archive."""

import pytest

from clew.core.errors import InvalidRequestError
from tests.core.world import ALICE, BOB


@pytest.mark.usefixtures("miniature")
def test_archived_applications_are_found_by_number_and_name_under_every_leader(world, recording):
    world.add_node()
    jobs, ends = [], []
    for count in (30, 20):
        for _ in range(count):
            jobs.append(world.run(name=f"Job {len(jobs)}", caller=BOB if len(jobs) == 31 else ALICE))
            jobs[-1].finish()
        ends.append(world.cluster.position)
        world.restart()
    recording.seen_by().get_usage()
    recording.reopen()
    alice = recording.seen_by(ALICE)

    assert [alice.resolve_application(each) for each in (25, 2, "job 0")] == [jobs[24].id, jobs[1].id, jobs[0].id]
    assert recording.seen_by(position=ends[0]).resolve_application(1) == jobs[0].id
    assert [app.application_id for app in alice.get_applications(name="JOB 3")] == [jobs[3].id]
    with pytest.raises(InvalidRequestError, match=f"{jobs[30].id}.*\n.*{jobs[0].id}"):
        alice.resolve_application(1)
