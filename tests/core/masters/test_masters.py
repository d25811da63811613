import pytest

from clew.core.applications.asks import Demand
from clew.core.applications.events import ProgressReported
from clew.core.applications.lifecycle import FinalStatus
from clew.core.applications.reports import ListAttempts
from clew.core.applications.spec import Kind, Launch
from clew.core.containers.exits import ExitStatus
from clew.core.containers.reports import ListContainers
from clew.core.errors import AccessDeniedError, AttemptNotFoundError, ConflictError
from clew.core.masters.commands import (
    AskUpdate,
    FinishApplication,
    LaunchContainer,
    PlaceAsks,
    ReleaseContainer,
    ReportProgress,
    SaveCheckpoint,
)
from clew.core.masters.reports import GetChanges
from clew.core.values.units import MINUTE
from tests.core.world import WORK, bound, size


def attempts(job):
    return [attempt.state for attempt in job.world.query(ListAttempts(job.id))]


def test_a_master_registers_runs_workers_and_gives_its_own_verdict(world):
    world.add_node()
    job = world.run(kind=Kind.MASTER)
    assert (job.state, job.why) == ("ACCEPTED", ["master_not_registered"])
    with pytest.raises(ConflictError, match="Call register first"):
        job.want(1)

    job.register()
    job.want(2)
    assert (job.state, job.host, job.rpc_port, len(job.workers)) == ("RUNNING", "master.test", 4000, 2)

    for _ in range(2):
        job.do(FinishApplication(FinalStatus.FAILED, "The model diverged."))
    assert (job.state, job.final_status, job.workers, attempts(job)) == ("FINISHED", "FAILED", [], ["FINISHING"])
    world.exit(job.container)
    assert attempts(job) == ["FINISHED"]


def test_a_master_that_exits_with_0_has_succeeded_only_if_it_never_registered(world):
    world.add_node()
    plain, registered = world.run(kind=Kind.MASTER), world.run_master(attempts=1)

    plain.finish()
    registered.finish()

    assert (plain.final_status, registered.final_status) == ("SUCCEEDED", "FAILED")
    assert "should have called finish" in registered.diagnostics


def test_a_master_is_tried_twice_and_the_old_one_is_told_to_exit(world):
    world.add_node()
    job = world.run_master()
    job.want(1)
    old_master = job.master

    world.exit(job.container, 1)
    assert (job.state, job.workers) == ("ACCEPTED", [])
    with pytest.raises(AttemptNotFoundError, match="should exit"):
        world.do(PlaceAsks(), old_master)

    world.exit(job.container, 1)
    assert (job.state, attempts(job)) == ("FAILED", ["FAILED", "FAILED"])


def test_failures_outside_the_window_no_longer_count(world):
    world.add_node()
    job = world.run_master(failure_window_ms=MINUTE)
    for _ in range(3):
        world.wait("61s")
        world.exit(job.container, 1)
    assert job.state == "ACCEPTED"

    world.exit(job.container, 1)
    assert job.state == "FAILED"


def test_the_next_master_is_given_the_running_workers_and_the_checkpoint(world):
    world.add_node()
    job = world.run_master(keep_containers=True)
    job.want(2)
    kept = [each.container_id for each in job.workers]
    job.want(3, launch=False)
    job.do(SaveCheckpoint("abc"))

    world.exit(job.container, 1)
    registration = job.register()

    assert [each.container_id for each in registration.containers] == kept
    assert (registration.checkpoint, registration.asks) == ("abc", {})


def test_one_request_gives_back_a_batch_and_asks_for_the_next_however_often_it_comes(world):
    world.add_node("4G")
    job = world.run_master()
    job.want(2)
    job.want(3, launch=False)
    batch = tuple(each.container_id for each in job.workers)
    swap = PlaceAsks((AskUpdate("workers", Demand(), 6),), release=batch + batch)

    for _ in range(2):
        job.do(swap)

    assert [each.exit_status for each in job.all_containers if each.container_id in batch] == [ExitStatus.ABORTED] * 3
    assert (len(job.workers), len(job.all_containers)) == (3, 7)


def test_a_batch_that_holds_a_container_of_another_releases_none(world):
    world.add_node()
    job, other = world.run_master(), world.run()
    job.want(1)

    with pytest.raises(AccessDeniedError, match=other.container.container_id):
        job.do(PlaceAsks(release=(job.workers[0].container_id, other.container.container_id)))

    assert len(job.workers) == 1


def test_no_grant_is_lost_or_doubled_by_a_repeated_ask_or_a_restart(world):
    world.add_node("3G")
    job = world.run_master()
    start = world.cluster.position
    job.want(3)

    world.restart()
    job.want(3)
    told = world.query(GetChanges(start), job.master)
    assert (len(told.containers), told.asks["workers"].granted) == (2, 2)
    assert GetChanges(told.position).awaits(world.view(job.master)) == job.id

    world.add_node()
    assert len(world.query(GetChanges(told.position), job.master).containers) == 1


def test_an_ask_can_be_taken_back(world):
    world.add_node("2G")
    job = world.run_master()
    job.want(5)

    job.want(1)
    world.add_node()

    assert len(job.workers) == 1


def test_the_lower_priority_number_goes_first_within_an_application(world):
    job = world.run_master(kind=Kind.UNMANAGED)
    job.want(1, key="reduce", priority=10)
    job.want(1, key="map", priority=5)

    world.add_node("1G")

    assert [each.key for each in job.workers] == ["map"]


def test_hosts_then_racks_then_any_node_unless_the_ask_is_confined(world):
    for memory, rack in ("8G", "/a"), ("1G", "/b"), ("1G", "/b"):
        world.add_node(memory, rack=rack)
    job = world.run_master(kind=Kind.UNMANAGED)

    job.want(3, hosts=("node3.test",), racks=("/b",))
    job.want(1, key="confined", racks=("/b",), relax_locality=False)

    assert [each.assigned_node for each in job.workers] == ["node3", "node2", "node1"]
    assert job.why == ["no_room"]


def test_a_blacklisted_node_is_used_once_it_is_off_the_list(world):
    world.add_node()
    job = world.run_master()
    job.do(PlaceAsks(blacklist=("node1",)))
    job.want(1)
    assert job.why == ["no_matching_node"]

    job.do(PlaceAsks(blacklist=()))

    assert len(job.workers) == 1


def test_a_grant_that_is_not_launched_expires(world):
    world.add_node()
    job = world.run_master()
    job.want(1, launch=False)
    (worker,) = job.workers

    world.wait("10m")

    assert world.container(worker).exit_status == ExitStatus.ABORTED
    with pytest.raises(ConflictError, match="ended before it was launched"):
        job.do(LaunchContainer(worker.container_id, WORK))


def test_a_worker_is_launched_once_and_released_by_its_own_master_alone(world):
    world.add_node()
    job, other = world.run_master(), world.run_master()
    job.want(1)
    (worker,) = job.workers

    with pytest.raises(ConflictError, match="another command"):
        job.do(LaunchContainer(worker.container_id, Launch(("other",))))
    with pytest.raises(AccessDeniedError):
        other.do(ReleaseContainer(worker.container_id))
    job.do(ReleaseContainer(worker.container_id, kill=True))

    assert world.container(worker).exit_status == ExitStatus.KILLED_BY_APPMASTER


def test_a_silent_master_is_replaced_unless_it_is_unmanaged(world):
    world.add_node()
    managed, unmanaged = world.run_master(), world.run_master(kind=Kind.UNMANAGED)

    world.wait_in_silence("10m2s", managed.current_attempt_id, unmanaged.current_attempt_id)

    assert (attempts(managed), attempts(unmanaged)) == (["FAILED", "LAUNCHED"], ["FAILED"])
    assert "silent for 10m" in unmanaged.diagnostics


def test_a_master_that_finishes_and_does_not_exit_is_stopped(world):
    world.add_node()
    job = world.run_master()
    job.do(FinishApplication())

    world.wait_in_silence("10m2s", job.current_attempt_id)

    assert (job.final_status, job.containers, attempts(job)) == ("SUCCEEDED", [], ["FINISHED"])


def test_the_log_holds_only_steps_of_progress(world):
    job = world.run_master(kind=Kind.UNMANAGED)
    for part in range(1, 201):
        job.do(ReportProgress(part / 200))

    assert job.progress == 1
    assert len(world.events(ProgressReported)) <= 21


def test_headroom_is_what_the_tightest_limit_leaves(world):
    world.configure({"default": {"max": bound("6G"), "user_max": bound(vcores=3)}})
    world.add_node()
    job = world.run_master()

    assert world.query(GetChanges(0), job.master).headroom == size("5G", 2)


def test_a_node_is_not_woken_for_a_container_that_was_never_launched(world):
    world.add_node()
    job = world.run_master()
    job.want(2, launch=False)
    unused, used = job.workers
    node = world.cluster.nodes[used.assigned_node]
    before = node.changed

    job.do(ReleaseContainer(unused.container_id))
    assert node.changed == before

    job.do(LaunchContainer(used.container_id, WORK))
    assert node.changed > before


def test_each_attempt_lists_its_own_containers_in_pages(world):
    world.add_node()
    job = world.run_master()
    job.want(2)
    world.exit(job.container, 1)
    job.register()
    job.want(3)
    every = world.query(ListContainers(job.id))
    first, second = (attempt.attempt_id for attempt in world.query(ListAttempts(job.id)))

    assert [each.attempt_id for each in every] == [first] * 3 + [second] * 4
    assert world.query(ListContainers(first, skip=1)) == every[1:3]
    assert world.query(ListContainers(first, skip=5)) == []
    assert world.query(ListContainers(second, skip=1, limit=2)) == every[4:6]
