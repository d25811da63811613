"""What a node's history says about the containers that ended with it."""

import pytest

from clew.core.nodes.commands import DrainNode, RemoveNode
from clew.core.values.units import MINUTE
from tests.adapters.history.logs import sentences
from tests.core.world import BOB, MIDNIGHT, NO_DESCRIPTORS


def lose(world, agent):
    agent.responsive = False
    world.wait_in_silence("11m", agent.node.timer)
    assert agent.node.state == "LOST"


def lost_on(recording, node, *caller, **at):
    return [each.container_id for each in recording.seen_by(*caller, **at).get_lost_containers(node)]


def test_a_lost_node_names_the_jobs_that_lost_containers_however_many_others_ran_there(world, recording):
    node = world.add_node()
    world.run(name="finished long ago").finish()
    victim = world.run(name="etl", tasks=2)
    containers = [each.container_id for each in victim.containers]
    lose(world, node)
    victim.kill()
    world.add_node(name="node1")
    for _ in range(15):
        world.run().finish()

    ends = [each for each in sentences(recording.seen_by().audit("node1")) if "-100" in each]
    events = recording.seen_by().events(subject="node1", types="ContainerFinished")

    assert lost_on(recording, "node1") == containers[::-1]
    assert [each.split()[0] for each in ends] == containers
    assert ends[1].endswith(f'It ran task 1 of {victim.id} "etl", which belongs to alice.')
    assert [each.subject for each in events if each.exit_status == -100] == containers
    assert lost_on(recording, "node1", time=MIDNIGHT) == lost_on(recording, "node1", BOB) == []
    assert not any(victim.id in each for each in sentences(recording.seen_by(BOB).audit("node1")))
    assert recording.seen_by().verify().problems == []


def test_a_drain_loses_only_what_still_runs_at_its_deadline(world, recording):
    world.add_node()
    quick, slow = world.run(), world.run()
    stopped = slow.container.container_id
    world.do(DrainNode("node1", MINUTE, "New disk"))
    quick.finish()
    world.wait("2m")

    assert lost_on(recording, "node1") == [stopped]
    assert recording.seen_by().get_node_report("node1").reason == "Drained: New disk"


def test_the_rest_of_a_gang_is_not_blamed_on_its_healthy_node(world, recording):
    failing, healthy = world.add_node(vcores=1), world.add_node(vcores=1)
    gang = world.run(tasks=2, gang=True)
    lose(world, failing)

    assert [each.exit_status for each in gang.all_containers] == [-100, -100]
    assert (len(lost_on(recording, failing.name)), lost_on(recording, healthy.name)) == (1, [])
    assert recording.seen_by().get_node_report(failing.name).reason == "Its agent stopped sending heartbeats."


@pytest.mark.parametrize("started", [True, False])
def test_a_reboot_loses_its_containers(world, recording, started):
    world.add_node().responsive = started
    container = world.run().container.container_id
    world.add_node(name="node1", instance="second")

    assert lost_on(recording, "node1") == [container]


def test_a_failure_to_start_is_the_nodes_loss_and_a_failed_program_is_not(world, recording):
    agent = world.add_node()
    world.exit(world.run().container, 1)
    agent.start_failure = lambda launch: NO_DESCRIPTORS
    job = world.run()

    assert lost_on(recording, "node1") == [each.container_id for each in reversed(job.all_containers)] != []


def test_a_removed_node_keeps_its_losses(world, recording):
    node, job = world.add_node(), world.run()
    lose(world, node)
    world.do(RemoveNode("node1"))

    assert any(job.id in each for each in sentences(recording.seen_by().audit("node1")))


def test_a_nodes_live_containers_are_those_that_the_caller_may_view(world, recording):
    world.add_node()
    world.run().finish()
    alices, bobs = world.run(), world.run(caller=BOB)

    assert recording.seen_by().get_node_containers("node1") == [alices.container, bobs.container]
    assert recording.seen_by(BOB).get_node_containers("node1") == [bobs.container]
