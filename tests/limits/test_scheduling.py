"""The limits in docs/operating/scheduling.md, and the rate of refusals, on the core's made-up clock."""

import pytest

from clew import ConflictError, InvalidRequestError
from clew.core.applications.asks import Demand
from clew.core.applications.spec import Kind
from clew.core.decisions.refusals import RefusalBudget
from clew.core.masters.commands import AskUpdate, PlaceAsks
from clew.core.values.units import MINUTE
from tests.core.world import World, size


@pytest.fixture
def world():
    return World()


@pytest.fixture
def job(world):
    return world.run_master(kind=Kind.UNMANAGED)


def ask(key, count=1, **demand):
    return AskUpdate(str(key), Demand(resource=size(), **demand), count)


def test_the_asks_that_wait_at_once(world, job):
    job.do(PlaceAsks(tuple(map(ask, range(1_000)))))
    with pytest.raises(InvalidRequestError, match="1,001 asks waiting at once, and the limit is 1,000"):
        job.do(PlaceAsks((ask("more"),)))

    job.do(PlaceAsks((ask(0, count=0), ask("in place of a withdrawn one"))))
    world.add_node("1G")
    job.do(PlaceAsks((ask("in place of a granted one"),)))

    assert job.pending.vcores == 1_000


@pytest.mark.parametrize(("gang", "limit"), [(False, 100_000), (True, 10_000)])
def test_the_containers_in_one_ask(job, gang, limit):
    job.do(PlaceAsks((ask("workers", limit, gang=gang),)))

    assert job.pending.vcores == limit
    with pytest.raises(InvalidRequestError, match=f"{limit:,}"):
        job.do(PlaceAsks((ask("workers", limit + 1, gang=gang),)))


@pytest.mark.slow
def test_the_largest_gang_starts_whole(world):
    agents = [world.add_node("1000G", 1_000) for _ in range(10)]

    job = world.run(tasks=10_000, gang=True)

    assert (job.state, sum(len(agent.launches) for agent in agents)) == ("RUNNING", 10_000)


@pytest.mark.parametrize("count", [20, 21])
def test_the_asks_that_why_explains(job, count):
    job.do(PlaceAsks(tuple(map(ask, range(count)))))

    assert [reason.ask for reason in job.reasons] == [str(key) for key in range(20)]


def test_the_time_to_launch_a_grant(world, job):
    world.add_node()
    job.want(1, launch=False)

    world.wait(10 * MINUTE - 1)
    assert len(job.workers) == 1
    world.wait(1)
    assert not job.workers


@pytest.mark.parametrize(("actors", "limit"), [(1, 10), (50, 100)])
def test_the_refusals_that_are_logged_in_a_minute(actors, limit):
    budget = RefusalBudget()

    def refuse(number, now=0):
        return budget.event("", "KillApplication", ConflictError("No."), f"user{number % actors}", now)

    assert all(map(refuse, range(limit)))
    assert refuse(limit, MINUTE - 1) is None
    assert refuse(limit, MINUTE).omitted == 1
