"""After a new queue tree the scheduler indexes the backlog in several passes. That changes no outcome."""

import pytest

from clew.core.applications.commands import KillApplication
from clew.core.containers.events import ContainerGranted
from clew.core.queues.commands import ConfigureQueues
from clew.core.scheduling import pending, scheduler
from tests.core.world import ALICE, BOB, queues, size


@pytest.fixture(autouse=True)
def three_at_once(monkeypatch):
    monkeypatch.setattr(scheduler, "INDEXED_PER_PASS", 3)


def test_a_bounded_pass_files_only_so_many_and_grants_nothing_until_it_has_seen_all(world, monkeypatch):
    world.configure({"default": {"max_running_apps": 0}})
    world.add_node("1G")
    *_, urgent = [world.run(priority=number // 9) for number in range(10)]
    indexed, reindex = [], pending.PendingAsks.reindex
    monkeypatch.setattr(
        pending.PendingAsks, "reindex", lambda self, app, *rest: indexed.append(app) or reindex(self, app, *rest)
    )
    world.send(ConfigureQueues(queues({"default": {}})))

    for passes in 1, 2, 3:
        world.engine.advance(world.now, max_events=100)
        assert (len(indexed), world.events(ContainerGranted), world.engine.due <= world.now) == (3 * passes, [], True)
    world.engine.advance(world.now, max_events=100)

    assert [each.application_id for each in world.events(ContainerGranted)] == [urgent.id]


def test_work_that_comes_and_goes_between_those_passes_is_not_missed(world):
    world.configure({"default": {"max_running_apps": 0}})
    world.add_node("16G", 16)
    first, *others, last = [world.run() for _ in range(10)]
    world.send(ConfigureQueues(queues({"default": {}})))
    world.engine.advance(world.now, max_events=100)

    newcomer = world.send(world.submission(), BOB)
    for job in first, last:
        world.send(KillApplication(job.id))
    while world.engine.due <= world.now:
        world.engine.advance(world.now, max_events=100)

    assert [each.application_id for each in world.events(ContainerGranted)] == [*(job.id for job in others), newcomer]


def test_a_new_tree_takes_over_what_each_queue_and_user_has(world):
    tree = {"lab": {"max_master_share": 1.0}, "lab.a": {}, "lab.b": {}}
    world.configure(tree)
    world.add_node("3G")
    for caller, queue in (ALICE, "lab.a"), (ALICE, "lab.b"), (BOB, "lab.b"), (BOB, "lab.a"):
        world.run_master(caller=caller, queue=queue)

    world.configure(tree | {"lab.c": {}})

    lab = world.cluster.queues["root.lab"]
    assert (lab.used, lab.pending, lab.live_apps, lab.running_apps) == (size() * 3, size(), 4, 3)
    assert lab.used_by == {"alice": size() * 2, "bob": size()}
