"""A job that needs a feature, such as images, goes only to nodes that have it."""

import pytest
from msgspec.structs import replace

from clew.core.applications.spec import Kind
from clew.core.errors import InvalidRequestError
from clew.core.masters.commands import LaunchContainer
from tests.core.world import WORK

IN_IMAGE = replace(WORK, image="docker://alpine")


@pytest.mark.parametrize("spec", [{"tasks": 2}, {"tasks": 2, "gang": True}, {"kind": Kind.MASTER}])
def test_an_image_passes_over_a_node_that_cannot_run_it_and_other_work_does_not(world, spec):
    world.add_node(vcores=16, name="plain")
    world.add_node(name="able", features=("images",))

    in_image, plain = world.run(launch=IN_IMAGE, **spec), world.run(**spec)

    assert {each.assigned_node for each in in_image.containers} == {"able"}
    assert {each.assigned_node for each in plain.containers} == {"plain"}


def test_it_waits_and_says_why_until_a_node_can_run_images(world):
    world.add_node(name="node")
    job = world.run(launch=IN_IMAGE)
    assert job.why == ["no_matching_node", "node_lacks_feature"]
    assert "that can run images" in job.reasons[0].message
    assert "Install Apptainer" in job.reasons[1].message

    world.add_node(name="node", features=("images",))

    assert job.state == "RUNNING"


@pytest.mark.parametrize(
    "image",
    ["", "alpine", "docker://", "docker:alpine", "docker://a b", "sif:", "sif:x.sif", "docker-daemon:a", "sif:/\n"],
)
def test_a_reference_that_names_no_image_is_refused(world, image):
    with pytest.raises(InvalidRequestError, match="image"):
        world.run(launch=replace(WORK, image=image))


def test_a_master_cannot_launch_an_image_on_a_node_that_cannot_run_it(world):
    world.add_node(name="plain")
    job = world.run_master()
    job.want(1, launch=False)

    with pytest.raises(InvalidRequestError, match="can run images, and plain cannot"):
        job.do(LaunchContainer(job.workers[0].container_id, IN_IMAGE))
