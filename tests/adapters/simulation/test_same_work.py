"""Under the rules that a history was recorded with, its simulation does the same work."""

import random
from contextlib import closing

import pytest

import clew
from clew.adapters.log.urls import open_log
from clew.adapters.simulation.node_specs import parse_nodes
from clew.adapters.simulation.what_if import what_if
from clew.adapters.simulation.workload import RecordedWorkload
from clew.core.containers.exits import ExitStatus
from clew.core.masters.commands import FinishApplication
from tests.adapters.export_import.logs import save
from tests.core.moves import WEIGHTS, Moves
from tests.core.test_any_history import check_empties
from tests.core.world import World

NOT_SIMULATED = {"resize"}


def simulate(world, folder, nodes=None):
    """The result, and the recorded and the simulated cluster."""
    recorded, simulated = save(world, folder / "recorded.db"), f"sqlite:///{folder}/simulated.db"
    with closing(open_log(recorded)) as log:
        result = what_if(RecordedWorkload(log), nodes=nodes and parse_nodes([nodes]), url=simulated)
    return result, clew.replay(recorded), clew.replay(simulated)


def work(containers):
    """The vcore-milliseconds of tasks and workers. A master's own depend on how long its workers wait.

    A container with no vcore counts as one, which it gets once its queue limits vcores.
    """
    return sum(
        max(each.allocated_resource.vcores, 1) * (each.finish_time - each.start_time)
        for each in containers
        if each.purpose != "MASTER"
    )


@pytest.mark.parametrize("keep_containers", [False, True])
def test_the_workers_of_a_master_that_restarted_are_simulated(keep_containers, tmp_path):
    world = World()
    world.add_node()
    job = world.run_master(keep_containers=keep_containers)
    job.want(2)
    world.wait("60s")
    world.exit(job.containers[0], 1)
    job.register()
    world.wait("10s")
    job.do(FinishApplication())
    world.exit(next(each for each in job.containers if each.purpose == "MASTER"))

    result, _, _ = simulate(world, tmp_path)

    assert result.vcore_seconds == result.recorded.vcore_seconds == 70 + 2 * (70 if keep_containers else 60)


def test_a_pipeline_keeps_its_order_and_a_sweep_its_cap(tmp_path):
    world = World()
    world.add_node()
    sweep = world.run(array="10-40:10", max_parallel=2)
    report = world.run(after_failure=(sweep.id,))
    for status in 0, 3:
        world.wait("10s")
        for task in sweep.containers:
            world.exit(task, status)
    world.wait("5s")
    world.exit(report.containers[0], 0)

    for nodes, start in ("1x16cores", 20), ("1x1core", 40):
        (folder := tmp_path / nodes).mkdir()
        result, _, simulated = simulate(world, folder, nodes)

        last = simulated.get_application_report(report.id)
        assert (result.vcore_seconds, result.unfinished, result.wait_seconds.max) == (45, [], 0)
        assert last.launch_time - last.start_time == start * 1000


@pytest.mark.parametrize("time_limit", [None, "1m"])
def test_a_job_that_used_all_the_time_that_its_queue_allows_and_its_grace_is_simulated(time_limit, tmp_path):
    world = World()
    world.configure({"default": {"max_time_limit_ms": 60_000}})
    world.add_node().ignores_term = True
    world.run(time_limit=time_limit, kill_grace_ms=20_000, signal=clew.WarningSignal("USR1"))
    world.wait("2m")

    result, _, _ = simulate(world, tmp_path)

    assert (result.skipped, result.unfinished, result.vcore_seconds) == (0, [], 80)


def test_a_notification_waits_for_the_failure_that_killed_the_steps_before_it(tmp_path):
    world = World()
    world.add_node()
    first = last = world.run()
    for _ in range(2):
        last = world.run(after=(last.id,))
    notice = world.run(after_any=(last.id,))
    world.wait("10s")
    world.exit(first.containers[0], 3)
    world.wait("5s")
    world.exit(notice.containers[0], 0)

    report = simulate(world, tmp_path, "1x16cores")[2].get_application_report(notice.id)

    assert report.launch_time - report.start_time == 10_000


def check_random_history(seed, folder):
    """Returns how many jobs were compared."""
    chance = random.Random(seed)
    moves = Moves(world := World(), chance)
    names = [name for name in WEIGHTS if name not in NOT_SIMULATED]
    for name in ["add_node"] * 4 + chance.choices(names, [WEIGHTS[name] for name in names], k=150):
        moves.make(name)
    check_empties(world)

    result, recorded, simulated = simulate(world, folder, "20x32cores,128G,8gpus")

    ran = {app.application_id: app for app in simulated.get_applications()}
    assert len(ran) + result.skipped == len(recorded.get_applications())
    finished = [each for each, app in ran.items() if app.state == "FINISHED"]
    assert len(finished) + sum(each.count for each in result.unfinished) == len(ran)
    compared = 0
    for each in finished:
        before, after = recorded.get_containers(each), simulated.get_containers(each)
        if all(container.exit_status != ExitStatus.PREEMPTED for container in before + after):
            assert work(after) == work(before), each
            compared += 1
    return compared


def test_random_histories(tmp_path_factory):
    assert sum(check_random_history(seed, tmp_path_factory.mktemp("history")) for seed in range(6)) > 20


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_many_more_random_histories(tmp_path_factory):
    assert sum(check_random_history(seed, tmp_path_factory.mktemp("history")) for seed in range(6, 200)) > 600
