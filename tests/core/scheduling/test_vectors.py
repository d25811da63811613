"""Hadoop's own cases, put to a running cluster."""

import pytest

from clew.core.applications.asks import Demand
from clew.core.applications.spec import Kind
from clew.core.masters.commands import AskUpdate, PlaceAsks
from clew.core.queues.config import Bound, Order
from clew.core.resources import Resource
from tests.shared_data import vectors


def add_node(world, amounts):
    world.add_node(f"{amounts['memory_mb']}M", amounts["vcores"])


@vectors("drf_ordering")
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_queue_that_hadoop_would_choose_gets_the_next_container(world, case, names):
    world.configure({name: {"weight": case[name]["weight"], "min": Bound(case[name]["min_share"])} for name in names})
    add_node(world, case["cluster"])
    jobs = {name: world.run_master(kind=Kind.UNMANAGED, queue=name) for name in names}
    for name, job in jobs.items():
        job.do(PlaceAsks((AskUpdate("usage", Demand(resource=Resource.of(case[name]["usage"])), 1),)))

    for job in jobs.values():
        world.send(PlaceAsks((AskUpdate("next", Demand(resource=Resource(1, 0)), 1),)), job.master)
    world.engine.advance(world.now, max_events=1)

    assert {name: len(job.workers) for name, job in jobs.items()} == {
        n: 1 + (n == case["expected_first"]) for n in names
    }


@vectors("fair_shares")
def test_queues_are_shown_the_shares_that_hadoop_gives(world, case):
    (check_flat if case["kind"] == "flat" else check_tree)(world, case)


def check_flat(world, case):
    def only(amount):
        return Bound({} if amount is None else {case["resource"]: amount})

    members = {f"q{n}": member for n, member in enumerate(case["members"])}
    world.configure(
        {name: {"weight": m["weight"], "min": only(m["min"]), "max": only(m["max"])} for name, m in members.items()}
    )
    add_node(world, {"memory_mb": 1024, "vcores": 1, case["resource"]: case["total"]})

    assert [world.queue(name).steady_fair_share[case["resource"]] for name in members] == case["expected_shares"]


def check_tree(world, case):
    order = {"order": Order(case["policy"].upper())}
    weights = {path.removeprefix("root."): weight for path, weight in case["queue_weights"].items()}
    world.configure({"root": order} | {name: {"weight": weight} | order for name, weight in weights.items()})
    add_node(world, case["cluster"])
    for path in case["active_leaves"]:
        world.run(queue=path, vcores=0)

    assert case["expected"]
    for row in case["expected"]:
        queue = world.queue(row["queue"])
        share = queue.steady_fair_share if row["share"] == "steady" else queue.fair_share
        assert abs(share[row["resource"]] / case["cluster"][row["resource"]] - row["fraction"]) <= row["tolerance"], row
