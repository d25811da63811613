"""An agent gets no work that needs what it lacks."""

import pytest
from msgspec.structs import replace

from clew import Submission
from clew.core.applications.spec import Kind, Launch
from clew.core.errors import InvalidRequestError, UpgradeRequiredError
from clew.core.formats.added_fields import ADDED
from clew.core.formats.compatibility import level_needed
from clew.core.masters.commands import LaunchContainer
from tests.core.world import WORK, World

OLD = "0.1.0"
NEW_VALUES = {"disk_mb": 100, "image": "docker://alpine", "keep": ("model",), "output": "%A.log"}
"""A value for each field that `Launch` has gained."""
LIMITED = replace(WORK, disk_mb=100)


@pytest.mark.parametrize("field", ADDED["Launch"])
def test_a_launch_needs_the_level_of_each_new_field_that_it_sets(field):
    launch = replace(WORK, **{field: NEW_VALUES[field]})

    assert (WORK.format_level, launch.format_level) == (1, level_needed(launch))


@pytest.mark.parametrize("spec", [{"tasks": 2}, {"tasks": 2, "gang": True}, {"kind": Kind.MASTER}])
def test_new_work_passes_over_an_old_agent_and_other_work_does_not(world, spec):
    world.add_node(vcores=16, name="old", version=OLD)
    world.add_node(name="new")

    limited, plain = world.run(launch=LIMITED, **spec), world.run(**spec)

    assert {each.assigned_node for each in limited.containers} == {"new"}
    assert {each.assigned_node for each in plain.containers} == {"old"}


def test_it_waits_and_says_why_until_the_agent_is_upgraded(world):
    world.add_node(name="node", version=OLD)
    limited, plain = world.run(launch=LIMITED), world.run()
    assert (limited.why, plain.state) == (["no_matching_node", "agent_too_old"], "RUNNING")
    assert "with an agent of Clew 0.2.0 or later" in limited.reasons[0].message

    world.add_node(name="node")

    assert limited.state == "RUNNING"


def test_why_names_the_idle_old_agents_when_the_new_ones_are_busy(world):
    world.add_node(version=OLD)
    world.add_node("1G")

    job = world.run(launch=LIMITED, tasks=2)

    assert job.why == ["no_room", "agent_too_old"]
    assert "rules out 1 node" in job.reasons[1].message


def test_a_master_cannot_launch_new_work_on_an_old_agent(world):
    world.add_node(name="old", version=OLD)
    job = world.run_master()
    job.want(1, launch=False)
    worker = job.workers[0].container_id

    with pytest.raises(UpgradeRequiredError, match="put old on the blacklist"):
        job.do(LaunchContainer(worker, LIMITED))
    world.add_node(name="old")
    job.do(LaunchContainer(worker, LIMITED))

    assert job.workers[0].phase == "RUNNING"


def test_a_cluster_that_was_not_upgraded_refuses_a_disk_limit():
    world = World(format_level=1)
    world.add_node()
    job = world.run_master()
    job.want(1, launch=False)

    with pytest.raises(UpgradeRequiredError, match="clew upgrade"):
        world.run(launch=LIMITED)
    with pytest.raises(UpgradeRequiredError, match="clew upgrade"):
        job.do(LaunchContainer(job.workers[0].container_id, LIMITED))


def test_a_submission_carries_its_disk_limit_which_must_be_positive(world):
    assert Submission(command=["work"], disk_mb=100).spec().launch == LIMITED
    with pytest.raises(InvalidRequestError, match="The disk limit in MiB is 0"):
        world.run(launch=Launch(("work",), disk_mb=0))
