"""A move obeys the limits of its target."""

import pytest

from clew.core.applications.commands import MoveApplication
from clew.core.errors import ConflictError
from tests.core.world import ALICE, BOB, bound


@pytest.mark.parametrize("limited", ["team", "team.a"])
def test_a_move_may_not_take_its_user_past_user_max(world, limited):
    tree = {"default": {}, "team": {}, "team.a": {}}
    world.configure(tree | {limited: {"user_max": bound("3G")}})
    world.add_node()
    world.run("2G", queue="team.a", caller=ALICE)
    fits, too_much, others = world.run("1G", caller=ALICE), world.run("1G", caller=ALICE), world.run("2G", caller=BOB)

    world.do(MoveApplication(fits.id, "team.a"))
    world.do(MoveApplication(others.id, "team.a"))
    with pytest.raises(ConflictError, match=f"alice may use 3 GiB in root.{limited}, has 3 GiB in use"):
        world.do(MoveApplication(too_much.id, "team.a"))


def test_a_user_at_a_parents_user_max_may_move_within_that_parent(world):
    world.configure({"team": {"user_max": bound("2G")}, "team.a": {}, "team.b": {}})
    world.add_node()
    job = world.run("2G", queue="team.a", caller=ALICE)

    world.do(MoveApplication(job.id, "team.b"))

    assert world.cluster.applications[job.id].queue == "root.team.b"
