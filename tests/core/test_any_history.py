"""Whatever is done to a cluster, in whatever order, the checks hold and replaying the log gives the same state."""

import random

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from clew.core.applications.commands import KillApplication
from clew.core.applications.events import RoomHeld
from clew.core.resources import ZERO
from tests.core.checks import check_replays
from tests.core.moves import WEIGHTS, Moves
from tests.core.schedule_checks import check_occurrences, is_multiple_of_its_minutes
from tests.core.world import World


class AnyHistory(RuleBasedStateMachine):
    @initialize(chance=st.randoms(use_true_random=False))
    def begin(self, chance):
        self.moves = Moves(World(), chance)
        self.moves.make("add_node")

    @rule(name=st.sampled_from([name for name, weight in WEIGHTS.items() for _ in range(int(weight) or 1)]))
    def move(self, name):
        self.moves.make(name)

    def teardown(self):
        if hasattr(self, "moves"):
            check_replays(self.moves.world)
            check_occurrences(self.moves.world.events(), is_multiple_of_its_minutes)


def explore(examples):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=80,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(AnyHistory, settings=chosen)


def run_random_history(seed, steps=250):
    chance = random.Random(seed)
    moves = Moves(world := World(), chance)
    # Each history leaves out some moves, so that others pile up: a cluster in which little ends is a crowded one.
    names = [name for name in WEIGHTS if name == "wait" or chance.random() < 0.75]
    for name in ["add_node"] * 3 + chance.choices(names, [WEIGHTS[name] for name in names], k=steps):
        moves.make(name)
    check_comes_to_rest(world)
    check_replays(world)
    check_occurrences(world.events(), is_multiple_of_its_minutes)
    check_empties(world)


def check_comes_to_rest(world):
    """Left alone, the cluster stops taking containers away: preemption does not go round in circles."""
    for agent in world.agents.values():
        agent.responsive = True
    world.settle()
    world.wait("30m")
    rested = world.cluster.position
    world.wait("10m")
    later = {entry.type for entry in world.events(after=rested)}
    assert "ContainerStopOrdered" not in later or later & {"ApplicationFinished", "ReservedRoomChanged"}
    assert (
        len(world.events(RoomHeld, after=rested)) <= 2 * len(world.cluster.applications)
        or "ContainerFinished" in later
        or "ReservedRoomChanged" in later
    )


def check_empties(world):
    for app in list(world.cluster.applications.values()):
        world.send(KillApplication(app.id))
    world.settle()
    for container in list(world.cluster.containers.values()):
        world.agents[container.node].end(container.id, 0)
    root = world.cluster.queues.root
    assert (root.used, root.pending, root.holds, world.cluster.applications) == (ZERO, ZERO, {}, {})


def test_short_histories_that_hypothesis_chooses():
    explore(60)


@pytest.mark.parametrize("seed", range(20))
def test_long_random_histories(seed):
    run_random_history(seed)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_many_more_of_both():
    explore(600)
    for seed in range(20, 300):
        run_random_history(seed)
