"""An application with many asks is ranked as a group. That changes what a grant costs, and not who gets it."""

import random

import pytest

from clew.core.applications.asks import Demand
from clew.core.applications.spec import Kind
from clew.core.containers.events import ContainerGranted
from clew.core.masters.commands import AskUpdate, PlaceAsks
from clew.core.scheduling import pending
from tests.core.test_any_history import run_random_history
from tests.core.world import ALICE, BOB, World, size


def place(job, count, chance):
    demands = (Demand(resource=size(f"{chance.randint(1, 3)}G"), priority=chance.randrange(4)) for _ in range(count))
    return PlaceAsks(
        tuple(AskUpdate(f"key{n}", each, chance.randint(1, 2)) for n, each in enumerate(demands))
    ), job.master


def grants_among_three_masters(seed):
    chance, world = random.Random(seed), World()
    world.configure({"default": {}, "other": {}})
    for caller, queue in (ALICE, "default"), (BOB, "default"), (BOB, "other"):
        world.do(*place(world.run_master(kind=Kind.UNMANAGED, caller=caller, queue=queue), 20, chance))
    world.add_node("400G", 400)
    return [(each.application_id, each.key) for each in world.events(ContainerGranted)]


@pytest.mark.parametrize("seed", range(3))
def test_grants_come_in_the_same_order_with_and_without_groups(seed, monkeypatch):
    grouped = grants_among_three_masters(seed)
    monkeypatch.setattr(pending, "MANY_ASKS", 1_000)

    assert grouped == grants_among_three_masters(seed)
    assert len(grouped) >= 60


def test_a_grant_files_only_its_own_ask_again(world, monkeypatch):
    indexed, class_of = [], pending.PendingAsks._class_of
    monkeypatch.setattr(pending.PendingAsks, "_class_of", lambda *arguments: indexed.append(1) or class_of(*arguments))
    world.add_node("1000G", 1000)
    job = world.run_master(kind=Kind.UNMANAGED)

    world.do(*place(job, 100, random.Random(0)))

    assert len(job.workers) >= 100
    assert len(indexed) < 4 * len(job.workers)


@pytest.mark.parametrize("seed", range(200, 204))
def test_any_history_holds_when_every_application_is_a_group(seed, monkeypatch):
    monkeypatch.setattr(pending, "MANY_ASKS", 0)

    run_random_history(seed)
