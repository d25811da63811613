"""`tasks_per_node`, `nodes` and `avoid_nodes`. After every decision, `world` also checks that each is obeyed."""

from collections import Counter

import pytest

from clew.core.applications.lifecycle import ApplicationState
from clew.core.applications.spec import Kind
from clew.core.errors import InvalidRequestError, NodeNotFoundError
from clew.core.nodes.commands import DrainNode, RemoveNode, ResumeNode
from clew.core.queues.config import PlanSettings
from clew.core.values.units import SECOND
from tests.core.world import BOB, NO_ACCOUNT, bound

RUNNING = ApplicationState.RUNNING
RANKS = "RANK", "NODE_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"


def add_nodes(world, *vcores):
    return [world.add_node("16G", each) for each in vcores]


def where(job):
    return Counter(each.assigned_node for each in job.containers)


def ranks(world, job):
    envs = (world.agents[each.assigned_node].launches[each.container_id].env for each in job.containers)
    return [tuple(int(env[name]) for name in RANKS if name in env) for env in envs]


def test_a_node_runs_no_more_than_the_cap_and_the_next_task_starts_when_one_ends(world):
    add_nodes(world, 8, 8)
    job, twin = world.run(tasks=6, tasks_per_node=2), world.run(tasks=6, tasks_per_node=2)
    assert where(job) == where(twin) == {"node1": 2, "node2": 2}
    assert [(each.code, each.limit) for each in job.reasons] == [("tasks_per_node", 2)]

    world.exit(twin.container)
    assert (len(job.all_containers), len(twin.all_containers)) == (4, 5)
    world.add_node()
    assert where(job)["node3"] == 2


def test_why_names_both_the_full_nodes_and_the_cap(world):
    add_nodes(world, 8, 1)
    world.run(nodes=("node2",))
    job = world.run(tasks=2, tasks_per_node=1)
    assert [(each.code, each.nodes) for each in job.reasons] == [
        ("no_room", ("node2",)),
        ("tasks_per_node", ("node1",)),
    ]


def test_nothing_is_held_for_a_task_that_the_cap_keeps_waiting(world):
    world.configure({"default": {"max": bound(vcores=4)}})
    add_nodes(world, 8)
    world.run("1G", 2, tasks=2, tasks_per_node=1)
    for _ in range(10):
        small = world.run(tasks=2)
        assert len(small.containers) == 2
        world.wait("10s")
        small.finish()


def test_a_retry_keeps_to_the_cap(world):
    add_nodes(world, 8, 8)
    job = world.run(tasks=2, tasks_per_node=1, attempts=2)
    world.exit(job.container, 1)
    assert where(job) == {"node1": 1, "node2": 1}


def test_a_gang_runs_in_whole_blocks_with_the_remainder_last(world):
    add_nodes(world, 1, 2, 3)
    job = world.run(tasks=5, gang=True, tasks_per_node=2, nodes=("node1", "node2", "node3"))
    assert where(job) == {"node3": 2, "node2": 2, "node1": 1}
    assert ranks(world, job) == [(0, 0, 0, 2), (1, 0, 1, 2), (2, 1, 0, 2), (3, 1, 1, 2), (4, 2, 0, 1)]


def test_any_gang_has_local_ranks_unless_they_would_be_taken_for_its_gpus(world):
    world.add_node("16G", 3, gpus=4)
    world.add_node("16G", 1)
    job = world.run(tasks=4, gang=True)
    assert ranks(world, job) == [(0, 0, 0, 1), (1, 1, 0, 3), (2, 1, 1, 3), (3, 1, 2, 3)]
    job.finish()

    assert ranks(world, world.run(tasks=2, gang=True, gpus=1)) == [(0,), (1,)]
    assert ranks(world, world.run(gang=True, gpus=1, tasks_per_node=1)) == [(0, 0, 0, 1)]


def test_a_restarted_gang_is_ranked_anew(world):
    add_nodes(world, 2, 2, 2)
    job = world.run(tasks=4, gang=True, tasks_per_node=2, attempts=2)
    failed_on = job.container.assigned_node
    world.exit(job.container, 1)
    assert failed_on not in where(job)
    assert ranks(world, job) == [(0, 0, 0, 2), (1, 0, 1, 2), (2, 1, 0, 2), (3, 1, 1, 2)]


def test_a_gang_waits_for_whole_blocks_though_enough_is_free_in_pieces(world):
    add_nodes(world, 4, 4, 4)
    others = [world.run(nodes=(name,)) for name in ("node1", "node2")]
    job = world.run(tasks=8, gang=True, tasks_per_node=4)
    [reason] = job.reasons
    assert (reason.code, reason.short) == ("no_room", {"vcores": 1})
    assert "at once, 4 to a node, and there is room for 4." in reason.message

    others[1].finish()
    assert where(job) == {"node2": 4, "node3": 4}


def test_a_gang_that_needs_more_nodes_than_there_are_says_so(world):
    add_nodes(world, 8, 1)
    job = world.run(tasks=4, gang=True, tasks_per_node=2)
    assert job.why == ["too_few_nodes"]
    assert "1 of the nodes that it may use could hold 2 such containers" in job.reasons[0].message
    world.add_node()
    assert job.state is RUNNING


def test_a_gang_holds_whole_blocks_and_short_work_backfills_them(world):
    add_nodes(world, 4, 4, 4)
    for name, limit in ("node1", "1h"), ("node2", "5h"), ("node3", "2h"):
        world.run("1G", 2, nodes=(name,), time_limit=limit)
    job = world.run(tasks=7, gang=True, tasks_per_node=4)
    short = world.run(tasks=2, nodes=("node1",), time_limit="30m")
    endless = world.run(tasks=2, nodes=("node3",))

    assert world.cluster.applications[job.id].asks["tasks"].hold.nodes == {"node1": 4, "node3": 3}
    assert (len(short.containers), len(endless.containers)) == (2, 1)
    world.wait("2h")
    assert where(job) == {"node1": 4, "node3": 3}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"tasks": 3, "tasks_per_node": 1}, {"node1": 1, "node2": 1, "node3": 1}),
        ({"tasks": 5, "tasks_per_node": 1}, {"node1": 1, "node2": 1, "node3": 1}),
        ({"tasks": 3, "tasks_per_node": 2, "gang": True, "avoid_nodes": ("node3",)}, {"node1": 1, "node2": 2}),
        ({"tasks": 2, "nodes": ("node1",)}, {"node1": 2}),
    ],
)
def test_preemption_frees_only_what_the_placement_can_use(world, options, expected):
    world.configure({"default": {}, "prod": {"min": bound(vcores=6), "preempt_for_min_after_ms": SECOND}})
    add_nodes(world, 4, 4, 4)
    victim = world.run(tasks=12, caller=BOB)
    job = world.run(queue="prod", **options)
    world.wait("5m")
    assert where(job) == expected
    assert victim.preempted_containers == sum(expected.values())


def test_a_reservation_clears_whole_blocks(world):
    world.configure({"default": {}, "prod": {"min": bound("32G", vcores=8), "plan": PlanSettings()}})
    add_nodes(world, 4, 2, 2)
    world.run("1G", 3, nodes=("node1",), caller=BOB)
    world.run(tasks=4, caller=BOB, avoid_nodes=("node1",))
    job = world.run(tasks=5, gang=True, tasks_per_node=4, reservation_id=world.reserve(5, "10m", "1h"))
    world.wait_until("10m")
    assert sorted(where(job).values()) == [1, 4]


def test_a_job_waits_for_its_named_node(world):
    add_nodes(world, 8, 8)
    world.do(DrainNode("node2"))
    job = world.run(nodes=("node2",))
    assert job.why == ["no_matching_node", "node_out_of_service"]
    assert job.reasons[0].message.startswith("There is no node in service named node2.")
    world.do(ResumeNode("node2"))
    assert where(job) == {"node2": 1}


def test_a_named_node_that_is_removed_is_still_explained(world):
    add_nodes(world, 8, 8)
    world.wait_in_silence("62s", world.agents.pop("node2").node.timer)
    job = world.run(nodes=("node2",))
    world.do(RemoveNode("node2"))
    assert job.why == ["no_matching_node"]
    job.kill()


def test_a_job_that_cannot_start_on_its_only_node_fails_and_goes_nowhere_else(world):
    first, _ = add_nodes(world, 8, 8)
    first.start_failure = lambda launch: NO_ACCOUNT
    job = world.run(nodes=("node1",))
    world.wait("1h")
    assert (job.state, {each.assigned_node for each in job.all_containers}) == (ApplicationState.FAILED, {"node1"})


@pytest.mark.parametrize("options", [{"nodes": ("node2", "node2")}, {"avoid_nodes": ("node1",)}])
def test_a_master_and_its_workers_keep_to_the_nodes(world, options):
    add_nodes(world, 8, 4)
    job = world.run_master(**options)
    job.want(4, hosts=("node1",))
    assert where(job) == {"node2": 4}
    assert "which rules out node1" in job.reasons[0].message


def test_submissions_that_are_refused(world):
    add_nodes(world, 8, 8)
    for option in "nodes", "avoid_nodes":
        with pytest.raises(NodeNotFoundError, match='Did you mean "node1"'):
            world.run(**{option: ("nod1",)})
    for message, options in {
        "tasks per node is 0": {"tasks_per_node": 0},
        "places its own containers": {"tasks_per_node": 1, "kind": Kind.MASTER},
        "both to be used and to be avoided": {"nodes": ("node1",), "avoid_nodes": ("node1",)},
        "more nodes than the 1 that you named": {"nodes": ("node1",), "gang": True, "tasks": 3, "tasks_per_node": 2},
        "the limit is 1,000": {"nodes": ("node1",) * 1001},
    }.items():
        with pytest.raises(InvalidRequestError, match=message):
            world.run(**options)
