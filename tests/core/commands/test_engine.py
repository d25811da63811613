import pytest
from msgspec.structs import replace

from clew.core.applications.events import ApplicationStarted
from clew.core.applications.lifecycle import APPLICATION, ATTEMPT
from clew.core.applications.spec import Kind
from clew.core.commands.engine import BrokenDecisionError
from clew.core.containers.lifecycle import CONTAINER
from clew.core.decisions.refusals import MAX_PER_ACTOR, RefusalBudget
from clew.core.errors import ConflictError, InvalidRequestError
from clew.core.nodes.lifecycle import NODE
from clew.core.queries import invariants
from clew.core.queues.lifecycle import QUEUE
from clew.core.reservations.lifecycle import RESERVATION
from clew.core.values.lifecycle import IllegalTransitionError
from clew.core.values.units import FOREVER, MINUTE
from tests.core.world import ALICE, Job, World, size


@pytest.mark.parametrize("lifecycle", [APPLICATION, ATTEMPT, CONTAINER, NODE, QUEUE, RESERVATION], ids=lambda x: x.name)
def test_a_lifecycles_table_and_its_triggers_agree_on_every_step_and_reach_every_state(lifecycle):
    def outcome(step, state, trigger):
        try:
            return step(state, trigger)
        except IllegalTransitionError as error:
            return str(error)

    states = list(type(lifecycle.initial))
    steps = [(state, trigger) for state in states for trigger in lifecycle.table]
    fired = [outcome(lifecycle.fire, *step) for step in steps]

    assert fired == [outcome(lifecycle.step, *step) for step in steps]
    assert set(states) <= {lifecycle.initial, *fired}


def test_an_idle_cluster_has_nothing_to_do(world):
    world.add_node()
    world.run(), world.run("9G")
    world.wait("1s")
    assert world.engine.due == FOREVER


def test_a_large_pass_is_made_in_slices_that_never_cut_a_gang(world):
    world.add_node("100G", 100)
    gang, tasks = (Job(world, world.send(world.submission(tasks=40, gang=gang), ALICE)) for gang in (True, False))

    world.engine.advance(world.now, max_events=10)
    assert (len(gang.containers), len(tasks.containers), world.engine.due <= world.now) == (40, 0, True)

    world.settle()
    assert len(tasks.containers) == 40


def test_the_logs_time_does_not_go_back_with_the_clock(world):
    first = world.run()
    world.now -= MINUTE
    assert world.run().start_time == first.start_time


def test_an_ask_too_large_to_log_is_refused_whole(world):
    job = world.run_master(kind=Kind.UNMANAGED)
    with pytest.raises(InvalidRequestError, match="labels, hosts and racks"):
        job.want(1, hosts=("🙂" * 256,) * 1000)


def test_a_decision_that_fails_halfway_is_not_taken_for_a_refusal():
    world = World()
    world.add_node()
    job = world.run()
    with pytest.raises(BrokenDecisionError):
        world.engine.record([ApplicationStarted(job.id)], world.now)


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        (lambda cluster: setattr(cluster.queues.root, "used", size("5G")), "What root uses"),
        (lambda cluster: setattr(cluster.nodes["node1"], "free", size("8G", 8)), "What is used on node1"),
        (lambda cluster: cluster.running_by_user.update(alice=2), "applications that alice runs"),
        (lambda cluster: cluster.set_timer("nothing", 1), "The set of timers"),
        (lambda cluster: cluster.containers.clear(), "The set of live containers"),
    ],
)
def test_the_invariants_notice_a_wrong_tally(damage, found):
    world = World()
    world.add_node()
    world.run()

    damage(world.cluster)

    assert found in invariants.violations(world.cluster)[0]


def test_a_flood_of_refusals_is_counted_and_not_logged():
    budget, error = RefusalBudget(), ConflictError("No.")
    logged = [event for _ in range(100) if (event := budget.event("", "Kill", error, "alice", 0))]

    assert len(logged) == MAX_PER_ACTOR
    assert budget.event("", "Kill", error, "alice", MINUTE) == replace(logged[0], omitted=100 - MAX_PER_ACTOR)
