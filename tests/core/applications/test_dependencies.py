import pytest

from clew.core.applications.commands import KillApplication, MoveApplication, SetDeadline
from clew.core.applications.dependencies import MAX_DEPENDENCIES, outcome_variables
from clew.core.applications.dependency_events import DependenciesEnded
from clew.core.applications.dependency_reports import GetDependencies
from clew.core.applications.events import ApplicationFinished
from clew.core.applications.lifecycle import LIVE_STATES, ApplicationState, FinalStatus
from clew.core.applications.spec import Kind, require_env
from clew.core.applications.task_commands import KillTask
from clew.core.errors import AccessDeniedError, ApplicationNotFoundError, InvalidRequestError, UpgradeRequiredError
from clew.core.events.clock_steps import ClockStepped
from clew.core.ids import ApplicationId
from clew.core.masters.commands import FinishApplication
from clew.core.resources import ZERO
from clew.core.scheduling.why import Explain
from clew.core.values.units import HOUR, MINUTE
from tests.core.world import ALICE, BOB, World, bound

ACCEPTED, RUNNING, KILLED = ApplicationState.ACCEPTED, ApplicationState.RUNNING, ApplicationState.KILLED
ENDINGS = {
    "succeeds": lambda job: job.finish(),
    "fails": lambda job: job.world.exit(job.container, 1),
    "is killed": lambda job: job.kill(),
}


@pytest.fixture(autouse=True)
def node(world):
    return world.add_node()


@pytest.mark.parametrize("already", [False, True], ids=["later", "before the submission"])
@pytest.mark.parametrize(
    ("ending", "runs"),
    [("succeeds", {"after", "after_any"}), *((each, {"after_failure", "after_any"}) for each in list(ENDINGS)[1:])],
)
def test_each_kind_of_dependency_runs_or_is_killed(world, ending, runs, already):
    first = world.run()
    if already:
        ENDINGS[ending](first)
    jobs = {kind: world.run(**{kind: (first.id,)}) for kind in ("after", "after_failure", "after_any")}
    if not already:
        assert [job.why for job in jobs.values()] == [["dependency"]] * 3
        ENDINGS[ending](first)

    assert {kind: job.state for kind, job in jobs.items()} == {k: RUNNING if k in runs else KILLED for k in jobs}


def test_every_dependency_must_be_met(world):
    first, second, third = world.run(), world.run(), world.run()
    job = world.run(after=(first.id, second.id, first.id), after_any=(third.id,))
    assert job.reasons[0].message == f"It waits for {first.id} and {second.id} to succeed, and for {third.id} to end."

    first.finish()
    third.kill()
    assert (job.reasons[0].message, job.reasons[0].holders) == (f"It waits for {second.id} to succeed.", (second.id,))
    second.finish()
    assert job.state is RUNNING


def test_a_failure_kills_the_chain_and_each_says_why(world):
    first, slow = world.run(), world.run()
    second = world.run(after=(first.id, slow.id))
    third = world.run(after=(second.id,))
    notice = world.run(after_failure=(third.id,))

    world.exit(first.container, 1)

    assert second.diagnostics == f"It needed {first.id} to succeed, and that ended as FAILED."
    assert third.diagnostics == f"It needed {second.id} to succeed, and that ended as KILLED."
    assert "Its dependencies were never met." in world.query(Explain(third.id)).summary
    assert (third.state, third.wait_ms, notice.state) == (KILLED, 0, RUNNING)
    slow.finish()


def test_a_retry_is_not_an_end(world):
    first = world.run(attempts=2)
    job = world.run(after=(first.id,))
    world.exit(first.container, 1)
    assert job.why == ["dependency"]
    first.finish()
    assert job.state is RUNNING


def test_a_master_that_reports_failure_has_not_succeeded(world):
    first = world.run_master()
    job = world.run(kind=Kind.MASTER, after_failure=(first.id,))
    first.do(FinishApplication(FinalStatus.FAILED))
    first.finish()
    job.register()
    assert (first.state, job.state) == (ApplicationState.FINISHED, RUNNING)


def test_a_dependent_does_not_overlap_containers_that_are_still_stopping(world, node):
    first = world.run()
    job = world.run(after_any=(first.id,))
    node.responsive = False
    first.kill()
    assert job.reasons[0].message.endswith(f"{first.id} is KILLED, and its containers have not all ended yet.")

    node.responsive = True
    world.settle()
    assert job.state is RUNNING


def test_a_dependent_counts_in_no_share_total_or_hold(world):
    world.configure({"default": {}, "prod": {"min": bound("8G"), "preempt_for_min_after_ms": 1}})
    first = world.run("4G")
    job = world.run("8G", queue="prod", after=(first.id,))
    small = world.run("4G")
    world.wait("10m")

    prod = world.queue("prod")
    assert (prod.fair_share, prod.pending, prod.waiting_applications) == (ZERO, ZERO, 0)
    assert world.queue().fair_share == world.cluster.capacity
    assert (small.state, small.preempted_containers, world.cluster.holds) == (RUNNING, 0, {})

    first.finish()
    assert world.queue("prod").fair_share.memory_mb == job.pending.memory_mb == 8192


def test_the_wait_and_the_lifetime_begin_when_the_dependencies_are_met(world):
    world.configure({"default": {"max_lifetime_ms": HOUR}})
    first = world.run()
    notice = world.run("8G", after_any=(first.id,))
    world.wait("30m")
    other = world.run()
    assert (notice.deadline, notice.waiting_since, notice.wait_ms) == (None, None, 0)

    world.now += HOUR
    world.engine.record([ClockStepped(world.cluster.id, HOUR)], world.now)
    world.wait("40m")
    assert (first.state, notice.wait_ms, notice.deadline) == (KILLED, 10 * MINUTE, world.now + 50 * MINUTE)
    other.finish()
    world.wait("50m")
    assert (notice.wait_ms, notice.diagnostics) == (10 * MINUTE, "Its lifetime of 1h ran out.")


def test_a_deadline_that_is_set_meanwhile_is_kept(world):
    first = world.run()
    early, late = world.run(after=(first.id,)), world.run(after=(first.id,))
    world.do(SetDeadline(early.id, world.now + MINUTE))
    world.do(SetDeadline(late.id, deadline := world.now + HOUR))
    world.wait("2m")
    first.finish()
    assert (early.state, early.diagnostics) == (KILLED, "Its deadline came before its dependencies were met.")
    assert (late.state, late.deadline) == (RUNNING, deadline)


def test_a_dependent_can_be_moved_to_a_queue_that_could_run_it(world):
    world.configure({"default": {}, "small": {"max_container": bound("1G")}, "prod": {}})
    first = world.run()
    job = world.run("2G", after=(first.id,))
    with pytest.raises(InvalidRequestError):
        world.do(MoveApplication(job.id, "small"))
    world.do(MoveApplication(job.id, "prod"))
    world.configure({"default": {}, "prod": {}})
    assert world.queue("prod").fair_share == ZERO

    first.finish()
    assert world.queue("prod").used.memory_mb == 2048


def test_the_job_is_told_how_its_dependencies_ended(world, node):
    good, bad = world.run(), world.run(caller=BOB)
    job = world.run(after_any=(good.id, bad.id))
    good.finish()
    world.exit(bad.container, 3)

    env = node.launches[job.container.container_id].env
    assert env["CLEW_DEPENDENCIES"] == f"{bad.id}=FAILED {good.id}=SUCCEEDED"
    assert (env["CLEW_DEPENDENCY_COUNT"], env["CLEW_DEPENDENCY_FAILURES"]) == ("2", "1")


def test_an_earlier_outcome_is_logged_with_the_submission(world):
    first = world.run()
    first.finish()
    job = world.run(after=(first.id,))
    assert [each.event for each in world.events(DependenciesEnded)] == [
        DependenciesEnded(job.id, {first.id: FinalStatus.SUCCEEDED})
    ]


@pytest.mark.parametrize("shape", ["chain", "fan-out"])
def test_a_cascade_is_made_of_small_decisions_and_survives_a_failover(world, shape, monkeypatch):
    monkeypatch.setattr("clew.core.applications.dependency_decisions.MAX_DEPENDENTS_PER_DECISION", 4)
    jobs = [world.run()]
    for _ in range(20):
        jobs.append(world.run(after=(jobs[-1 if shape == "chain" else 0].id,)))
    world.send(KillApplication(jobs[0].id), ALICE)
    world.agents["node1"].call()

    world.engine.advance(world.now, max_events=1)
    assert [job.state for job in jobs[1:]].count(KILLED) == (1 if shape == "chain" else 4)
    world.restart()

    assert [each.application_id for each in world.events(ApplicationFinished)] == [job.id for job in jobs]


def test_submissions_that_are_refused(world):
    first = world.run()
    itself = world.submission().application_id[:-1] + "3"
    with pytest.raises(ApplicationNotFoundError, match=f"There is no {itself} to depend on"):
        world.run(after=(itself,))
    for message, options in {
        "is not an id like": {"after": ("train",)},
        f"in full: {first.id}": {"after": (first.id.replace("_000", "_"),)},
        "two kinds of dependency": {"after": (first.id,), "after_failure": (first.id,)},
        "Choose one": {"after_any": (first.id,), "after_failure": (first.id,)},
        "the limit is 10,000": {"after": (first.id,) * (MAX_DEPENDENCIES + 1)},
        "unmanaged": {"after": (first.id,), "kind": Kind.UNMANAGED},
    }.items():
        with pytest.raises(InvalidRequestError, match=message):
            world.run(**options)


def test_format_level_1_refuses_a_dependency():
    world = World(format_level=1)
    with pytest.raises(UpgradeRequiredError, match="The field after needs format level 2"):
        world.run(after=(world.run().id,))


def test_a_large_fan_in_fits_in_one_variable():
    outcomes = {ApplicationId.text(2**62, 2**30 + number): FinalStatus.SUCCEEDED for number in range(MAX_DEPENDENCIES)}
    outcomes[last := next(reversed(outcomes))] = FinalStatus.KILLED
    env = outcome_variables(outcomes)
    require_env(env)
    assert env["CLEW_DEPENDENCIES"].startswith(f"{last}=KILLED ")
    assert (env["CLEW_DEPENDENCY_COUNT"], env["CLEW_DEPENDENCY_FAILURES"]) == ("10000", "1")


def test_the_report_puts_unmet_dependencies_first_and_hides_private_dependents(world):
    good, bad, live = world.run(), world.run(), world.run(caller=BOB)
    job = world.run(after_any=(good.id, bad.id, live.id))
    good.finish()
    bad.kill()

    report = world.query(GetDependencies(job.id, limit=2), ALICE)
    assert [(each.application_id, each.met) for each in report.dependencies] == [(live.id, False), (bad.id, True)]
    assert (report.dependency_count, job.unmet_dependencies) == (3, 1)
    assert [each.application_id for each in world.query(GetDependencies(live.id)).dependents] == [job.id]
    assert world.query(GetDependencies(live.id), BOB).dependent_count == 0
    with pytest.raises(AccessDeniedError):
        world.query(GetDependencies(job.id), BOB)


def test_a_sweep_that_waits_can_lose_tasks_or_end(world):
    first = world.run()
    some, every = world.run(array="1-3", after=(first.id,)), world.run(array="7", after=(first.id,))
    world.do(KillTask(some.id, 2))
    world.do(KillTask(every.id, 7))
    assert (some.why, every.state in LIVE_STATES) == (["dependency"], False)

    first.finish()
    assert [each.task for each in some.containers] == [1, 3]
