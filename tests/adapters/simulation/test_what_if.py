"""Recorded work on other nodes and in other queues."""

import json
from contextlib import closing

import pytest

import clew
from clew import ClewError, Resource
from clew.adapters.log.urls import open_log
from clew.adapters.simulation.node_specs import parse_nodes
from clew.adapters.simulation.what_if import what_if
from clew.adapters.simulation.workload import RecordedWorkload
from clew.core.applications.spec import Kind
from clew.core.masters.commands import FinishApplication
from clew.core.queues.config import Bound, IfMissing, PlacementRule
from tests.adapters.export_import.logs import busy_world, save, stored, verified_state
from tests.adapters.traces.samples import HEADER, START, job, reasons, trace_of
from tests.core.world import World, bound, queues
from tests.processes import clean_env, run_clew


@pytest.fixture
def simulate(tmp_path):
    def run(history, nodes=None, config=None, **period):
        if isinstance(history, World):
            with closing(open_log(save(history, tmp_path / "recorded.db"))) as log:
                recorded = RecordedWorkload(log, **period)
        else:
            recorded = RecordedWorkload(trace_of(tmp_path / "trace.swf", HEADER + "".join(history)), **period)
        url = f"sqlite:///{tmp_path}/simulated.db"
        result = what_if(recorded, nodes=nodes and parse_nodes([nodes]), config=config, url=url)
        cluster = verified_state(url)
        assert (cluster.identity.origin, cluster.applications) == ("SIMULATED", {})
        return result, clew.replay(url)

    return run


def waits(past):
    return [(app.launch_time - app.start_time) / 1000 for app in reversed(past.get_applications())]


def test_half_the_cores_make_jobs_take_turns(simulate):
    result, past = simulate([job(1, 0, 100, 4), job(2, 0, 100, 4, wait=6), job(3, 50, 0, 1)], nodes="4x1core")

    assert waits(past)[:2] == [0, 100]
    assert (result.jobs, result.vcore_seconds, result.utilisation, result.wait_seconds.max) == (3, 800, 1, 150)
    assert (result.recorded.vcore_seconds, result.recorded.utilisation) == (800, 800 / (8 * 106))
    assert (result.recorded.wait_seconds.mean, result.recorded.wait_seconds.median) == (2, 0)


def test_a_short_job_with_a_time_limit_fills_the_gap_before_a_wide_one(simulate):
    jobs = job(1, 0, 100, 6, limit=100), job(2, 1, 100, 8, limit=100), job(3, 2, 500, 2), job(4, 3, 50, 2, limit=60)

    _, past = simulate(jobs)

    assert waits(past) == [0, 99, 198, 0]


def test_a_job_that_outran_its_limit_keeps_all_its_work(simulate):
    result, _ = simulate([job(1, 0, 100, 2, limit=60)])

    assert (result.vcore_seconds, result.unfinished) == (200, [])


def test_a_wide_job_is_cut_into_the_largest_equal_tasks_that_fit(simulate):
    result, past = simulate([job(1, 0, 10, 16), job(2, 20, 10, 20), job(3, 40, 10, 25)], nodes="3x8cores")

    assert [app.tasks for app in reversed(past.get_applications())] == [2, 5]
    assert reasons(result.skipped_records) == {"it needs more than these nodes have": 1}


@pytest.mark.parametrize(("nodes", "wait"), [("1x8cores", 0), ("1x8cores,4G", 100)])
def test_memory_counts_only_if_the_nodes_have_some(nodes, wait, simulate):
    _, past = simulate([job(1, 0, 100, 1, kb=3 * 2**20), job(2, 0, 100, 1, kb=3 * 2**20)], nodes=nodes)

    assert waits(past) == [0, wait]


def test_preemption_gives_a_queue_its_minimum_and_costs_the_work_that_is_lost(simulate):
    config = queues({"1": {}, "2": {"min": bound(vcores=4, memory="4G"), "preempt_for_min_after_ms": 5000}})
    jobs = job(1, 0, 1000, 4, queue=1), job(2, 0, 1000, 4, queue=1), job(3, 100, 400, 4, queue=2, wait=900)

    result, _ = simulate(jobs, config=config)

    short, recorded = result.queues["root.2"], result.recorded.queues["root.2"]
    assert (short.wait_seconds.max, recorded.wait_seconds.max) == (5 + 15, 900)
    assert (result.queues["root.1"].preemptions, short.preemptions, result.recorded.preemptions) == (1, 0, 0)
    assert result.vcore_seconds == result.recorded.vcore_seconds + 4 * 120
    assert short.fairness == pytest.approx(400 / 420, abs=0.01)
    assert recorded.fairness == pytest.approx(400 / 1300, abs=0.01)


def test_jobs_whose_queue_is_gone_go_where_the_new_rules_put_them(simulate):
    rules = PlacementRule("{requested}", IfMissing.REFUSE), PlacementRule("root.{user}", IfMissing.CREATE)
    config = queues({"1": {"max": bound(vcores=2)}}, placement=rules)
    jobs = job(1, 0, 9, 1, queue=1), job(2, 0, 9, 1, queue=2, user=7), job(3, 0, 9, 1, user=8), job(4, 0, 9, 4, queue=1)

    result, _ = simulate(jobs, config=config)

    assert list(result.queues) == ["root.1", "root.7", "root.8"]
    assert "the maximum for all of root.1 is 2 vcores" in result.skipped_records[0].reason


def test_a_job_that_could_never_start_is_reported_and_does_not_hang_the_run(simulate):
    config = queues({"default": {"max": Bound(percents={"*": 50})}})

    result, _ = simulate([job(1, 0, 9, 8), job(2, 1, 9, 1)], config=config)

    assert (result.vcore_seconds, reasons(result.unfinished)) == (9, {"it could never have been scheduled": 1})


def test_a_job_above_its_queues_maximum_is_no_unfairness(simulate):
    config = queues({"default": {"user_max": Bound(percents={"*": 50})}, "other": {}})

    result, past = simulate([job(1, 0, 10, 8), job(2, 20, 1000, 4)], config=config)

    first = past.get_applications()[-1]
    assert (first.state, first.finish_time, result.fairness) == ("KILLED", first.start_time, 1)


def test_a_period_is_the_jobs_that_were_submitted_in_it(simulate):
    jobs = [job(number, number * 100, 150, 1) for number in range(5)]

    result, _ = simulate(jobs, since=(START + 100) * 1000, until=(START + 300) * 1000)

    assert (result.jobs, result.vcore_seconds, result.recorded.vcore_seconds) == (2, 300, 300)
    with pytest.raises(ClewError, match="Choose another period"):
        simulate(jobs, until=1000)


def test_a_clusters_own_tasks_keep_their_lengths(simulate):
    world = World()
    world.add_node(vcores=2)
    app, too_large = world.run(tasks=3), world.run("64G")
    for seconds in "10s", "20s", "40s":
        world.wait(seconds)
        world.exit(app.container)

    result, past = simulate(world, nodes="1x1core")

    containers = past.get_containers(past.get_application_report(app.id).current_attempt_id)
    assert [(each.finish_time - each.start_time) / 1000 for each in containers] == [10, 30, 60]
    assert result.skipped_records[0].examples == [too_large.id]


@pytest.mark.parametrize(("kind", "cores"), [(Kind.MASTER, 2), (Kind.UNMANAGED, 1)])
def test_a_master_lasts_longer_when_its_workers_must_wait(kind, cores, simulate):
    world = World()
    world.add_node()
    app = world.run_master(kind=kind)
    world.wait("5s")
    app.want(3)
    world.wait("60s")
    for worker in app.workers:
        world.exit(worker)
    world.wait("7s")
    app.do(FinishApplication())
    app.finish()

    _, past = simulate(world, nodes=f"1x{cores}cores")

    report = past.get_application_report(app.id)
    assert (report.state, report.finish_time - report.start_time) == ("FINISHED", (5 + 3 * 60 + 7) * 1000)


@pytest.mark.parametrize("seed", range(4))
def test_any_history_can_be_simulated_and_every_job_is_accounted_for(seed, simulate):
    world = busy_world(seed)

    result, _ = simulate(world, nodes="2x8cores,16G,4gpus" if seed % 2 else None)

    assert result.jobs + result.skipped == result.recorded.jobs > 0


def test_the_same_input_gives_the_same_log_in_any_process(tmp_path):
    lines = (
        job(n, n * 7 // 3, 20 + n * 37 % 90, 1 + n * 5 % 8, limit=120, user=n % 5, queue=n % 3) for n in range(150)
    )
    (tmp_path / "trace.swf").write_text(HEADER + "".join(lines))
    (tmp_path / "queues.toml").write_text(
        '[queues.0]\nmin = "50%"\npreempt_for_min_after = "5s"\n[queues.1]\nweight = 3\n[queues.2]\nmax = "70%"\n'
    )

    def run(seed):
        options = "--nodes", "3x4cores", "--queues", tmp_path / "queues.toml", "--json"
        env, url = clean_env(PYTHONHASHSEED=seed, CLEW_HOME=str(tmp_path)), f"sqlite:///{tmp_path}/{seed}.db"
        return run_clew("simulate", tmp_path / "trace.swf", *options, "--output", url, env=env).stdout, stored(url)

    first = run("1")

    assert run("2") == first
    assert json.loads(first[0])["preemptions"] > 0


def test_nodes_are_described_as_people_would():
    def sizes(*texts):
        return [(node.capacity, node.labels) for node in parse_nodes(texts)]

    assert sizes("2x1core") == sizes("2 x 1 vcore") == sizes("1x1", "1X1cpu") == [(Resource(0, 1), ())] * 2
    assert sizes("1x80cores,1x12cores") == [(Resource(0, 80), ()), (Resource(0, 12), ())]
    assert sizes("1x16cores, 1.5GiB, 2gpus, label=fast") == [(Resource(1536, 16, gpus=2), ("fast",))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "does not describe nodes") for text in ("", "100", "2x", "2x8G", "2x1.5cores", "2x1core,2cores", "x")),
        ("2x8cores,3bananas", "not a size"),
        ("0x1core", "from 1 to 100,000"),
        ("999999999x1core", "from 1 to 100,000"),
        ("1x1core,1G,1x1core", "all the nodes, or of none"),
    ],
)
def test_nodes_that_cannot_be_understood_are_refused(text, message):
    with pytest.raises(ClewError, match=message):
        parse_nodes([text])
