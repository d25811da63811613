"""Faults that people have met with batch schedulers, as far as the core alone decides them."""

import pytest
from msgspec.structs import replace

from clew.adapters.log.interface import MAX_RECORD_BYTES
from clew.core.applications.commands import MoveApplication
from clew.core.applications.events import ApplicationMoved
from clew.core.applications.reports import ListApplications
from clew.core.containers.events import ContainerFinished, ContainerStartIgnored, PreemptionWarned
from clew.core.errors import ConflictError, PlanningError
from clew.core.ids import ApplicationId
from clew.core.nodes.protocol import ContainerStatus
from clew.core.queues.config import PlanSettings
from clew.core.reservations.commands import UpdateReservation
from clew.core.resources import ZERO
from clew.core.scheduling.why import Explain
from clew.core.values.limits import MAX_DIAGNOSTICS_BYTES
from tests.core.world import ALICE, Job, bound, size


def test_1_stuck_in_accepted(world):
    world.configure({"default": {"max_master_share": 0.1}})
    first, without_nodes = world.run_master("2G"), world.now
    world.wait("1s")
    world.add_node("20G", 20)
    second, behind_first = world.run_master("2G"), world.now
    (reason,) = second.reasons
    assert [amount["memory_mb"] for amount in (reason.limit, reason.used, reason.asked)] == [2048] * 3
    assert reason.holders == (first.id,)

    world.wait("1s")
    first.finish()

    assert len(second.containers) == 1
    assert [reason.code for reason in world.query(Explain(first.id), at=without_nodes).reasons] == ["no_nodes"]
    assert world.query(Explain(second.id), at=behind_first).reasons == [reason]
    assert reason.code == "master_share"


def test_3_a_move_undone_by_a_restart(world):
    def books():
        return [(world.queue(name).used.vcores, world.queue(name).pending.vcores) for name in ("adhoc", "prod")]

    world.configure({"adhoc": {}, "prod": {}})
    world.add_node("4G")
    job = world.run(queue="adhoc", tasks=6)
    world.wait("10s")
    running = job.containers

    world.do(MoveApplication(job.id, "prod"), ALICE)
    assert books() == [(0, 0), (4, 2)]
    world.restart()
    assert (job.queue, books(), job.containers) == ("root.prod", [(0, 0), (4, 2)], running)

    job.finish()
    job.finish()
    (moved,) = world.events(ApplicationMoved)
    charges = world.cluster.container(running[0].container_id).charges
    assert (books(), moved.actor) == ([(0, 0), (0, 0)], "alice")
    assert [(each.since, each.queue) for each in charges] == [(job.start_time, "root.adhoc"), (moved.time, "root.prod")]


def test_4_shrinking_leaks_capacity(world):
    world.add_node("8G")
    big, waiting = world.run("6G"), world.run("4G")
    container = big.container
    world.wait("100s")

    for _ in range(2):
        world.resize(container, "2G", version=0)
    assert (waiting.state, world.queue().used) == ("RUNNING", size("6G", 2))

    world.wait("100s")
    big.finish()
    waiting.finish()
    assert (big.usage.memory_mb_seconds, world.queue().used) == (800 * 1024, ZERO)
    with pytest.raises(ConflictError, match="is COMPLETE"):
        world.resize(container, "1G")


def test_5_diagnostics_too_big_to_store(world):
    world.add_node()
    job = world.run()

    world.exit(job.container, 1, "Traceback " + "é日本🙂x" * 1_600_000 + " the cause")
    other = world.run()
    world.restart()

    assert (job.state, other.state) == ("FAILED", "RUNNING")
    assert len(job.diagnostics.encode()) <= MAX_DIAGNOSTICS_BYTES
    assert "Traceback" in job.diagnostics and "bytes cut" in job.diagnostics and job.diagnostics.endswith("the cause")
    assert max(map(len, world.log)) < MAX_RECORD_BYTES


def test_6_preemption_that_never_settles(world):
    eager = {"preempt_for_min_after_ms": 0, "preempt_for_share_after_ms": 0}
    world.configure({"root": eager, "a": {"min": bound(vcores=15)}, "b": {"min": bound(vcores=15)}, "spare": {}})
    world.add_node("30G", 30)
    world.run(queue="a", tasks=25)
    world.run(queue="spare", tasks=5)

    world.run(queue="a", tasks=5)
    for _ in range(100):
        world.wait("20s")
        world.run(queue="a").kill()

    assert world.events(PreemptionWarned) == []
    assert (world.queue("a").used.vcores, world.queue("spare").used.vcores) == (25, 5)


def test_8_kill_races_with_start(world):
    node = world.add_node()
    node.responsive = False
    job = world.run()
    container_id = job.container.container_id

    job.kill()
    for _ in range(2):
        node.report(ContainerStatus(container_id=container_id, started=True))
    assert (job.state, len(world.events(ContainerStartIgnored))) == ("KILLED", 1)
    assert [order.stop_grace_ms for order in node.orders()] == [5000]

    job.kill()
    for _ in range(2):
        node.end(container_id, 0)
    assert (job.state, world.queue().used, len(world.events(ContainerFinished))) == ("KILLED", ZERO, 1)


def test_9_the_retry_that_ran_twice(world):
    def retry():
        return world.do(replace(submission, application_id=world.ids.issue(ApplicationId)), ALICE)

    world.add_node()
    submission = world.submission(request_key="nightly")
    job = Job(world, world.do(submission, ALICE))

    answers = [retry()]
    job.finish()
    answers.append(retry())
    world.restart()
    answers.append(retry())

    assert answers == [job.id] * 3
    with pytest.raises(ConflictError, match="already used for a different submission"):
        world.run("2G", request_key="nightly")
    assert (len(world.query(ListApplications())), len(job.all_containers)) == (1, 1)


def test_10_a_refused_reservation_change_loses_the_booking(world):
    world.configure({"prod": {"plan": PlanSettings()}})
    world.add_node("100G", 10)
    first = world.reserve(6, "10h", "1h")
    world.reserve(8, "11h", "1h")
    job = world.run(tasks=6, reservation_id=first)
    world.wait("10h30m")
    booked, running = world.reservation(first), job.containers

    with pytest.raises(PlanningError, match=r"4 vcores") as refusal:
        world.do(UpdateReservation(first, world.booking(6, "10h", "1h30m")), ALICE)
    assert "11:00" in str(refusal.value) and "11:30" in str(refusal.value)

    for _ in "before a restart", "after it":
        with pytest.raises(PlanningError):
            world.reserve(6, "10h40m", "10m")
        assert (world.reservation(first), job.containers, len(running)) == (booked, running, 6)
        world.restart()
