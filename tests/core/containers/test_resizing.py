import pytest

from clew.core.containers.commands import ContainerResourceDecrease, ContainerResourceIncrease, ResizeContainer
from clew.core.errors import ConflictError, InvalidRequestError
from tests.core.world import bound, size


def test_freed_room_is_offered_only_once_the_node_confirms(world):
    node = world.add_node("8G")
    big, waiting = world.run("6G"), world.run("4G")
    node.responsive = False

    world.resize(big.container, "2G")
    assert (big.container.resizing_to, waiting.containers) == (size("2G"), [])

    node.responsive = True
    world.settle()
    assert (big.used, waiting.state) == (size("2G"), "RUNNING")


def test_a_decrease_below_what_is_in_use_is_refused_unless_forced(world):
    node = world.add_node()
    job = world.run("4G")
    node.memory_mb[job.container.container_id] = 3072

    world.resize(job.container, "2G")
    assert job.used == size("4G")
    assert "is using 3 GiB, which is more than 2 GiB" in job.container.resize_problem

    world.resize(job.container, "2G", force=True)
    assert (job.used, job.container.resize_problem) == (size("2G"), "")


def test_an_increase_waits_for_room_on_its_own_node(world):
    world.add_node("4G")
    job, other = world.run("2G"), world.run("2G")
    world.add_node("16G")

    world.resize(job.container, "4G")
    assert (job.why, job.reasons[0].holders) == (["no_room"], (other.id,))

    other.finish()
    assert (job.container.allocated_resource, job.container.version) == (size("4G"), 1)


def test_an_increase_obeys_the_queues_maximum_and_can_be_withdrawn(world):
    world.configure({"default": {"max": bound("4G")}})
    world.add_node("8G")
    job, other = world.run("2G"), world.run("2G")
    world.resize(job.container, "3G")
    assert job.why == ["queue_max"]

    world.resize(job.container, "2G")
    other.finish()

    assert job.used == size("2G")


def test_an_increase_that_is_not_confirmed_rolls_back(world):
    node = world.add_node()
    job = world.run("1G")
    node.responsive = False
    world.resize(job.container, "3G")
    assert job.used == size("3G")

    world.wait("1m")

    assert job.used == size("1G")
    assert "did not confirm" in job.container.resize_problem
    assert [(order.resource, order.version) for order in node.orders()] == [(size("1G"), 2)]


def test_a_late_copy_of_a_request_cannot_undo_a_newer_one(world):
    world.add_node()
    job = world.run("6G")
    world.resize(job.container, "4G", version=0)
    world.resize(job.container, "2G", version=1)

    with pytest.raises(ConflictError, match="at version 2, not 0"):
        world.resize(job.container, "4G", version=0)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (size("1G", 4), "part increase and part decrease"),
        (size("9G", 2), "cannot fit"),
        (size("2G", 2, gpus=1), "Only"),
    ],
)
def test_a_resize_that_could_never_be_made_is_refused(world, target, message):
    world.add_node("8G", gpus=1)
    job = world.run("2G", 2)
    with pytest.raises(InvalidRequestError, match=message):
        world.do(ResizeContainer(job.container.container_id, target))


def test_a_master_resizes_its_worker(world):
    world.add_node()
    job = world.run_master()
    job.want(1)

    job.do(ResizeContainer(job.workers[0].container_id, size("2G", 2)))

    assert job.used == size("3G", 3)


def test_requests_for_a_new_size_are_equal_by_value():
    assert ContainerResourceDecrease("c", size()) == ContainerResourceDecrease("c", size())
    assert ContainerResourceDecrease("c", size()) != ContainerResourceIncrease("c", size())
