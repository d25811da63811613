"""`why` says what is short and by how much, and names the nodes that would do."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clew.core.errors import InvalidRequestError
from clew.core.nodes.commands import DrainNode
from clew.core.scheduling.why import Explain
from tests.core.reason_checks import check_reason
from tests.core.world import ALICE, BOB, World, bound


def test_a_node_whose_vcores_are_full_is_said_to_have_none_free(world):
    world.add_node("24G", 2)
    running = world.run(tasks=2)

    [reason] = world.run().reasons

    assert reason.message == (
        "It needs 1 GiB, 1 vcore, and no vcores are free on the nodes that could run it. The nearest, node1, has "
        f"22 GiB and 0 vcores free, so it is short by 1 vcore. Wait for {running.id}, or add a node."
    )
    assert (reason.short, reason.nodes, reason.holders) == ({"vcores": 1}, ("node1",), (running.id,))


def test_memory_on_one_node_and_vcores_on_another_are_not_enough(world):
    world.add_node("8G", 4)
    world.run("7G", 1)
    world.add_node("8G", 4)
    world.run("2G", 4)

    [reason] = world.run("2G", 1).reasons

    assert reason.message.startswith(
        "It needs 2 GiB, 1 vcore, and no node that could run it has that free. The nearest, node1, has 1 GiB and "
        "3 vcores free, so it is short by 1 GiB of memory."
    )


def test_a_gang_is_told_what_its_other_members_lack(world):
    world.add_node("8G", 4, gpus=2)
    world.add_node("8G", 4, gpus=2)
    world.run(gpus=1)

    [reason] = world.run(gpus=1, tasks=4, gang=True).reasons

    assert "there is room for 3. The nodes that come nearest are short by 1 GPU in all." in reason.message
    assert (reason.asked["gpus"], reason.free["gpus"], reason.short) == (4, 3, {"gpus": 1})


def test_a_maximum_says_by_how_much_it_would_be_passed(world):
    world.add_node("16G")
    world.configure({"default": {"max": bound("4G")}})
    running = world.run("3G")

    [reason] = world.run("2G").reasons

    assert reason.message == (
        "root.default may use 4 GiB, has 3 GiB in use, and this needs 2 GiB, so it is short by 1 GiB of memory. "
        f"Wait for {running.id}, or raise max."
    )


@pytest.mark.parametrize("limits", [{}, {"max": bound(vcores=2)}, {"user_max": bound(vcores=2)}])
def test_a_job_is_not_told_to_wait_for_itself(world, limits):
    world.add_node("16G", 4 if limits else 2)
    world.configure({"default": limits})

    [reason] = world.run(tasks=10).reasons

    assert reason.holders == ()
    assert limits or reason.message.startswith("It needs 1 GiB, 1 vcore for its next container, and ")
    assert "Its own containers use what is short. To run more at once, " in reason.message


def drain(world, agent):
    world.do(DrainNode(agent.name))


def make_unhealthy(world, agent):
    agent.problem = "Its disk is full."
    agent.report()


def lose(world, agent):
    agent.responsive = False
    world.wait_in_silence("62s", agent.node.timer)


@pytest.mark.parametrize(
    ("take_out", "condition", "detail"),
    [
        (drain, "drained", "large is DECOMMISSIONED. To put it back in service, run `clew node resume large`."),
        (make_unhealthy, "unhealthy", "large is UNHEALTHY. Its disk is full."),
        (lose, "lost", "large is LOST. Start its agent."),
    ],
)
@pytest.mark.parametrize("code", ["no_nodes", "too_large", "no_room"])
def test_the_node_that_would_fit_is_named_with_its_condition(world, take_out, condition, detail, code):
    large = world.add_node("16G", name="large")
    take_out(world, large)
    if code != "no_nodes":
        world.add_node("4G" if code == "too_large" else "12G")
        world.run("4G")

    first, second = world.run("12G").reasons

    assert (first.code, second.code, second.message) == (code, "node_out_of_service", detail)
    assert f"It would fit on large ({condition})." in first.message
    assert "add a node" not in first.message.lower()


def test_a_node_out_of_service_that_would_not_fit_is_not_named(world):
    world.add_node("4G")
    drain(world, world.add_node("8G"))

    [reason] = world.run("12G").reasons

    assert reason.message == (
        "It needs 12 GiB, 1 vcore, and no node that it may use is so large. The nearest has 4 GiB, 8 vcores in all, "
        "so it is short by 8 GiB of memory. Add a node, or ask for less."
    )


def test_only_three_of_many_nodes_out_of_service_are_named(world):
    for _ in range(5):
        drain(world, world.add_node())

    reasons = world.run().reasons

    assert reasons[0].message.endswith("node2 (drained), node3 (drained) and 2 other nodes out of service.")
    assert [reason.nodes for reason in reasons[1:]] == [("node1", "node2", "node3")]


@pytest.mark.parametrize("memory", ["2G", "12G"])
def test_a_label_that_rules_out_nodes_is_named(world, memory):
    world.add_node("4G", labels=("ssd",))
    world.add_node("16G", name="plain")
    world.run("3G", labels=("ssd",))

    [reason] = world.run(memory, labels=("ssd",)).reasons

    assert 'It needs a node with the label "ssd", which rules out plain.' in reason.message


def test_a_drained_node_that_has_the_label_is_named(world):
    world.add_node()
    drain(world, world.add_node(name="fast", labels=("ssd",)))

    reason = world.run(labels=("ssd",)).reasons[0]

    assert reason.message == 'There is no node in service with the label "ssd". It would fit on fast (drained).'


def test_a_job_that_has_ended_says_how_long_it_waited(world):
    started, killed = world.run(), world.run("64G")
    world.wait("90s")
    world.add_node()
    started.finish()
    killed.kill()

    assert world.query(Explain(started.id)).summary.endswith("is FINISHED. It waited 1m30s for its first container.")
    assert "It was given no container in the 1m30s that it waited." in world.query(Explain(killed.id)).summary


SIZES = st.tuples(st.sampled_from(["512M", "1G", "3G", "6G"]), st.integers(0, 3), st.sampled_from([0, 0, 1, 2]))
LABELS = st.sampled_from([(), (), ("ssd",)])
NODES = st.tuples(st.sampled_from(["2G", "8G", "16G"]), st.integers(1, 6), st.integers(0, 2), LABELS, st.booleans())
JOBS = st.tuples(SIZES, st.integers(1, 5), st.booleans(), LABELS, st.sampled_from([ALICE, BOB]))
LIMITS = st.sampled_from([{}, {"max": bound("8G")}, {"user_max": bound("6G", vcores=4)}, {"max_running_apps": 2}])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(NODES, min_size=1, max_size=4), st.lists(JOBS, min_size=2, max_size=6), LIMITS)
def test_the_numbers_of_each_reason_imply_that_the_ask_does_not_fit(nodes, jobs, limits):
    world = World()
    world.configure({"default": limits})
    for memory, vcores, gpus, labels, _ in nodes:
        world.add_node(memory, vcores, gpus=gpus, labels=labels)
    for agent, (*_, drained) in zip(list(world.agents.values())[1:], nodes, strict=False):
        if drained:
            drain(world, agent)
    for (memory, vcores, gpus), tasks, gang, labels, user in jobs:
        try:
            world.run(memory, vcores, gpus=gpus, tasks=tasks, gang=gang, labels=labels, caller=user)
        except InvalidRequestError:
            continue

    for app in world.cluster.applications.values():
        reasons = world.query(Explain(app.id)).reasons
        assert bool(reasons) == bool(app.pending)
        for reason in reasons:
            check_reason(world.cluster, app, reason)
