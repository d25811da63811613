"""One new class is enough for a constraint to be obeyed, woken and explained."""

import gc
import weakref

import pytest

from clew.core.applications.commands import SetPriority
from clew.core.audit.waits import WaitFinder
from clew.core.scheduling import ask_limits, node_filters
from clew.core.scheduling.node_index import node_index
from clew.core.scheduling.obstacles import Wake
from clew.core.scheduling.queue_shares import steady_share
from clew.core.scheduling.quotas import Quota
from clew.core.scheduling.reasons import Reason
from tests.core.world import BOB
from tests.manual.pages import PAGES


@pytest.fixture(autouse=True)
def forget_new_constraints(monkeypatch):
    monkeypatch.setattr(node_filters, "NODE_FILTERS", list(node_filters.NODE_FILTERS))
    monkeypatch.setattr(ask_limits, "ASK_LIMITS", list(ask_limits.ASK_LIMITS))


def past_causes(world):
    return [wait.sentence for wait in WaitFinder(world.cluster).before(world.now + 1_000)]


def test_a_node_filter(world):
    class NotOnNode(node_filters.NodeFilter, frozen=True):
        name: str

        @classmethod
        def of(cls, app, ask, leaf):
            return cls(app.spec.tags[0]) if app.spec.tags else None

        def accepts(self, node):
            return node.name != self.name

        def requirement(self):
            return f"other than {self.name}"

    world.add_node(name="a")
    picky, other = world.run(tags=("a",)), world.run()

    assert (len(picky.containers), len(other.containers)) == (0, 1)
    assert picky.reasons[0].message.startswith("There is no node in service other than a.")
    assert past_causes(world) == ["1 task waited: there was no node in service other than a."]

    world.add_node(name="b")

    assert picky.container.assigned_node == "b"


def test_an_ask_limit(world):
    class TwoAtOnce(ask_limits.AskLimit, frozen=True):
        application_id: str
        code = "two_at_once"

        @classmethod
        def of(cls, cluster, app, ask, leaf):
            return [cls(app.id)] if app.spec.tags else []

        def blocks(self, candidate):
            return len(candidate.app.containers) >= 2

        def wakes_on(self, candidate):
            return [(Wake.RELEASE, Quota(candidate.leaf, candidate.app.user))]

        def explain(self, candidate):
            return Reason(self.code, "It may run 2 tasks at once.")

        def past_cause(self, candidate):
            return "it could run 2 tasks at once"

    world.add_node()
    capped, other = world.run(tasks=3, tags=("capped",)), world.run(tasks=3)

    assert (len(capped.containers), len(other.containers), capped.why) == (2, 3, ["two_at_once"])
    assert past_causes(world) == ["1 task waited: it could run 2 tasks at once."]

    world.exit(capped.container)

    assert (len(capped.containers), capped.why) == (2, [])


def add_the_architecture_pages_example(module):
    file_name = f"{module.__name__.rpartition('.')[2]}.py"
    [block] = [each for each in PAGES["docs/architecture.md"].blocks if each.file_name == file_name]
    exec(block.code, dict(vars(module)))


def test_the_architecture_pages_filter(world):
    add_the_architecture_pages_example(node_filters)
    world.add_node(name="a")
    job = world.run(tags=("rack:/r2",))
    assert past_causes(world) == ["1 task waited: there was no node in service in /r2."]

    world.add_node(name="b", rack="/r2")

    assert job.container.assigned_node == "b"


def test_the_architecture_pages_limit(world):
    add_the_architecture_pages_example(ask_limits)
    world.add_node()
    first, second = world.run(tags=("lock:a",)), world.run(tags=("lock:b",))
    last = world.run(tags=("lock:a", "lock:b"))
    assert len(world.run(tags=("lock:a",), caller=BOB).containers) == 1
    assert past_causes(world) == [f"1 task waited: another application had lock:{each}." for each in "ab"]

    world.exit(first.container)
    assert [reason.message for reason in last.reasons] == ["Another application has lock:b."]

    second.kill()
    assert len(last.containers) == 1


def test_a_limit_may_name_one_signal_twice(world):
    class OthersEnd(ask_limits.AskLimit, frozen=True):
        application_ids: tuple[str, ...]
        code = "others_end"

        @classmethod
        def of(cls, cluster, app, ask, leaf):
            return [cls(app.spec.tags)] if app.spec.tags else []

        def _live(self, candidate):
            apps = candidate.cluster.applications
            return [apps[each] for each in self.application_ids if each in apps and apps[each].live]

        def blocks(self, candidate):
            return bool(self._live(candidate))

        def wakes_on(self, candidate):
            return [(Wake.APPLICATION_ENDS, app.user) for app in self._live(candidate)]

        def explain(self, candidate):
            return Reason(self.code, "It waits for other applications to end.")

    world.add_node()
    first, second = world.run(), world.run()
    last = world.run(tags=(first.id, second.id))

    world.exit(first.container)
    assert last.why == ["others_end"]

    world.exit(second.container)
    assert len(last.containers) == 1


def test_all_of_a_masters_many_asks_are_woken_when_its_filter_changes(world):
    class OnlyWithPriority(node_filters.NodeFilter, frozen=True):
        @classmethod
        def of(cls, app, ask, leaf):
            return cls() if ask.purpose == "WORKER" and not app.priority else None

        def accepts(self, node):
            return False

        def requirement(self):
            return "for low priorities"

    world.add_node("32G", 32)
    job = world.run_master()
    for key in range(12):
        job.want(1, key=str(key))
    assert job.workers == []

    world.do(SetPriority(job.id, 1))

    assert len(job.workers) == 12


def test_the_indexes_do_not_keep_a_cluster_in_memory(world):
    world.add_node()
    world.run(tasks=10)
    cluster = world.replay().cluster
    assert node_index(cluster).count() == 1 and steady_share(cluster, cluster.queues["root.default"])
    reference = weakref.ref(cluster)

    del cluster
    gc.collect()

    assert reference() is None
