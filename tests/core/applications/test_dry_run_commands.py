"""The actions that are offered are exactly those that would take effect."""

import random

import pytest

from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.dry_run_commands import AvailableActions, GetAvailableActions
from clew.core.errors import ClewError
from tests.adapters.history.logs import random_world
from tests.core.world import ADMIN, ALICE, BOB


def takes_effect(world, command, caller):
    before = len(world.log)
    try:
        world.send(command, caller)
    except ClewError:
        return False
    return len(world.log) > before


@pytest.mark.parametrize("seed", range(5))
def test_an_action_is_offered_if_and_only_if_its_command_takes_effect(seed):
    chance, outcomes = random.Random(seed), set()

    def try_one(world):
        cluster = world.cluster
        if not cluster.applications:
            return
        app, caller = chance.choice(sorted(cluster.applications)), chance.choice([ADMIN, ALICE, BOB])
        queue, position = chance.choice(sorted(cluster.queues)), cluster.position

        offered = world.query(GetAvailableActions(app), caller)

        assert cluster.position == position
        assert takes_effect(world, MoveApplication(app, queue), caller) == (queue in offered.move_to)
        outcomes.add(queue in offered.move_to)
        if not offered.kill or chance.random() < 0.05:
            assert takes_effect(world, KillApplication(app), caller) == offered.kill
        world.settle()

    random_world(seed, after_each=try_one)

    assert outcomes == {True, False}


def test_a_finished_application_can_only_be_rerun_and_only_by_its_owner(world):
    world.add_node()
    job = world.run()
    assert world.query(GetAvailableActions(job.id), ALICE).kill

    job.kill()

    assert world.query(GetAvailableActions(job.id), ALICE) == AvailableActions(rerun=True)
    assert world.query(GetAvailableActions(job.id), ADMIN) == AvailableActions()
