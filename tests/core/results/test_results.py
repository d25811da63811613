import pytest

from clew.core.applications.output_paths import output_path
from clew.core.applications.reports import GetApplication
from clew.core.applications.spec import Launch
from clew.core.errors import AccessDeniedError, InvalidRequestError
from clew.core.nodes.commands import LeaveCluster
from clew.core.results.commands import ReportResults
from clew.core.results.decisions import remove_results
from clew.core.results.outcomes import Results, ResultsState
from tests.core.world import ALICE, BOB, World

SAVED = Results(ResultsState.SAVED, key="a.tar", size_bytes=4096, files=2, manifest_offset=2048)
SAVING = Results(ResultsState.SAVING, "Still writing.")
DELAYED = Results(ResultsState.DELAYED, "The store does not answer.")


@pytest.fixture
def node(world):
    return world.add_node(features=("store",))


def report_late(node, container, results):
    node.world.do(ReportResults(node.name, node.offer.instance, {container.container_id: results}), node.caller)


def exit_while_saving(node, container):
    node.responsive = False
    node.world.exit(container, results=SAVING, wait_for_results=True)


def test_a_job_finishes_only_once_its_results_are_saved(world, node):
    job = world.run()
    container = job.container

    exit_while_saving(node, container)
    assert (job.state, job.results) == ("RUNNING", None)

    world.exit(container, results=SAVED)
    assert (job.state, job.results.state, job.results.size_bytes) == ("FINISHED", "SAVED", 4096)
    assert world.container(container).results == SAVED


@pytest.mark.parametrize("limit", [{"time_limit": "10s"}, {"lifetime_ms": 10_000}])
def test_a_job_that_exits_just_before_a_deadline_is_not_killed_while_it_is_saved(world, node, limit):
    job = world.run(**limit)

    exit_while_saving(node, job.container)

    assert (job.state, job.results.state, job.results.note) == ("FINISHED", "SAVING", "Still writing.")


def test_a_killed_job_says_that_its_results_are_yet_to_come(world, node):
    job = world.run(tasks=2)
    first, second = job.containers
    node.responsive = False

    job.kill()
    assert (job.results.state, job.results.containers) == ("SAVING", {"SAVING": 2})

    world.exit(first, 143, results=SAVED)
    exit_while_saving(node, second)
    assert (job.containers, job.results.containers) == ([], {"SAVED": 1, "SAVING": 1})


def test_a_late_save_reaches_the_reports_and_leaves_the_past_as_it_was(world, node):
    job = world.run(tasks=2)
    first, second = job.containers
    world.exit(first, results=SAVED)
    world.exit(second, results=DELAYED)
    assert (job.state, job.results.state, job.results.note) == ("FINISHED", "DELAYED", DELAYED.note)
    world.wait("1h")
    world.restart()

    report_late(node, second, SAVED)

    assert (job.results.state, job.results.note, job.results.size_bytes) == ("SAVED", "", 8192)
    assert world.container(second).results == SAVED
    assert world.query(GetApplication(job.id), at=world.now - 1).results.containers == {"SAVED": 1, "DELAYED": 1}


def test_a_repeated_or_outdated_report_logs_nothing(world, node):
    container = world.run().container
    world.exit(container, results=DELAYED)
    for results, events in [(DELAYED, 0), (SAVING, 0), (SAVED, 1), (SAVED, 0), (DELAYED, 0)]:
        before = world.cluster.position
        report_late(node, container, results)
        assert world.cluster.position - before == events


def test_a_lost_nodes_unsaved_results_are_lost_until_it_returns(world, node):
    saved, delayed, running = jobs = [world.run() for _ in range(3)]
    containers = [job.container for job in jobs]
    world.exit(containers[0], results=SAVED)
    world.exit(containers[1], results=DELAYED)
    world.do(LeaveCluster(node.name, node.offer.instance), node.caller)

    world.wait_in_silence("2m", node.node.timer)
    assert [job.results.state for job in jobs] == ["SAVED", "LOST", "LOST"]
    assert "node1 was lost before it saved them" in delayed.results.note

    returned = world.add_node(name=node.name, features=("store",))
    for container in containers[1:]:
        report_late(returned, container, SAVED)
    assert [job.results.state for job in (saved, delayed, running)] == ["SAVED"] * 3


def test_an_agent_that_restarts_with_no_store_leaves_no_results_pending(world, node):
    job = world.run()
    world.exit(job.container, results=DELAYED)

    world.add_node(name=node.name)

    assert job.results.state == "LOST"
    assert "no --store" in job.results.note


def test_removal_covers_every_container_and_is_final(world, node):
    job = world.run(tasks=2)
    first, second = job.containers
    world.exit(first, results=SAVED)
    world.exit(second, results=DELAYED)

    world.engine.record(remove_results(world.cluster, world.cluster.application(job.id), "Expired."), world.now)
    report_late(node, second, SAVED)

    assert (job.results.state, job.results.note, job.results.size_bytes) == ("REMOVED", "Expired.", 0)
    assert [each.results for each in job.all_containers] == [Results(ResultsState.REMOVED, "Expired.")] * 2
    assert not node.node.unsaved


def test_only_a_containers_own_agent_reports_its_results_and_only_viewers_see_them(world, node):
    job = world.run()
    container = job.container
    world.exit(container, results=DELAYED)

    report_late(world.add_node(), container, SAVED)
    with pytest.raises(AccessDeniedError):
        world.do(ReportResults(node.name, node.offer.instance, {container.container_id: SAVED}), ALICE)

    assert job.results.state == "DELAYED"
    assert world.query(GetApplication(job.id), BOB).results is None


def test_format_level_1_logs_no_results_and_does_not_wait_for_them():
    world = World(format_level=1)
    node, job = world.add_node(), world.run()

    exit_while_saving(node, job.container)

    assert (job.state, job.results) == ("FINISHED", None)


def test_a_job_with_files_to_keep_waits_for_a_node_that_has_the_store(world):
    world.add_node()
    job = world.run(launch=Launch(("work",), keep=("out",)))
    assert "use the store" in " ".join(reason.message for reason in job.reasons)

    node = world.add_node(features=("store",))

    assert node.launches[job.container.container_id].keep == ("out",)


@pytest.mark.parametrize(
    "fields",
    [{"keep": (each,)} for each in ("", "/etc", "../up", "a\0")]
    + [{"keep": ("a",) * 33}]
    + [{"output": each} for each in ("", "logs/", "%q.log", "100%", "a\0")],
)
def test_a_bad_pattern_or_output_path_is_refused(world, fields):
    with pytest.raises(InvalidRequestError):
        world.run(launch=Launch(("work",), **fields))


def test_each_task_has_an_output_path_of_its_own(world, node):
    job = world.run(array="7,12", launch=Launch(("work",), output="logs/%A_%a.log"))

    assert [each.output for each in node.launches.values()] == [f"logs/{job.id}_7.log", f"logs/{job.id}_12.log"]


def test_placeholders_are_filled_once_and_add_no_folder():
    values = {"application_id": "app", "container_id": "box", "task": 7, "name": "a/%u", "user": "ann", "node": "n1"}

    assert output_path("%x.%u.%N.%J.%j.%3a.%%a", many=True, **values) == "a_%u.ann.n1.box.app_7.007.%a"
    assert output_path("%j", many=False, **values) == "app"
