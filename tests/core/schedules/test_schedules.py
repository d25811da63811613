import pytest
from msgspec.structs import replace

from clew.core.access.acl import Acl
from clew.core.access.caller import CLEW, Caller
from clew.core.access.commands import CancelToken, IssueDelegationToken, IssueToken
from clew.core.access.tokens import Grant
from clew.core.applications.spec import Kind
from clew.core.audit.visibility import Audience
from clew.core.commands.restores import restore
from clew.core.errors import (
    AccessDeniedError,
    ConflictError,
    InvalidRequestError,
    QueueNotFoundError,
    ScheduleNotFoundError,
    UpgradeRequiredError,
)
from clew.core.events.clock_steps import ClockStepped
from clew.core.queues.config import IfMissing, PlacementRule
from clew.core.schedules import decisions
from clew.core.schedules.commands import PauseSchedule, RemoveSchedule
from clew.core.schedules.definition import Overlap, request_id_of
from clew.core.schedules.reports import GetSchedule, ListOccurrences, ListSchedules
from clew.core.values.units import DAY, HOUR, MINUTE
from tests.core.schedules.leader import Schedules
from tests.core.world import ADMIN, ALICE, BOB, MIDNIGHT, WORK, World

HOURLY = "0 * * * *"


@pytest.fixture
def schedules(world):
    world.add_node()
    return Schedules(world)


def with_token(world, token_id, **claims):
    world.do(IssueToken(token_id, Grant(name="alice", **claims)))
    return world.cluster.tokens[token_id].caller()


def last_skip(schedules, name="etl"):
    return schedules.why(name).skips[-1].message


def test_each_occurrence_is_an_application_of_the_owner_that_names_its_schedule(world, schedules):
    assert schedules.add("etl", "0 2 * * *").next_time == MIDNIGHT + 2 * HOUR

    for _ in range(2):
        schedules.wait("1d")
        schedules.jobs("etl")[-1].finish()

    assert [(job.user, job.schedule_id, job.scheduled_time, job.start_time) for job in schedules.jobs("etl")] == [
        ("alice", "alice:etl", time, time) for time in (MIDNIGHT + 2 * HOUR, MIDNIGHT + DAY + 2 * HOUR)
    ]
    assert schedules.outcomes("etl") == ["SUCCEEDED", "SUCCEEDED"]


def test_an_occurrence_is_skipped_while_the_last_still_runs(world, schedules):
    schedules.add("etl", HOURLY)

    schedules.wait("2h")

    (first,) = schedules.jobs("etl")
    assert schedules.outcomes("etl") == ["RUNNING", "OVERLAP"]
    assert f"The last run, {first.id}, has not ended." in last_skip(schedules)
    assert [reason.code for reason in schedules.why("etl").reasons] == ["overlap"]
    first.finish()
    schedules.wait("1h")
    assert schedules.outcomes("etl") == ["SUCCEEDED", "OVERLAP", "RUNNING"]


def test_overlap_may_be_allowed_up_to_a_limit(world, schedules, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_OVERLAPPING", 2)
    schedules.add("etl", HOURLY, overlap=Overlap.ALLOW)

    schedules.wait("3h")

    assert schedules.outcomes("etl") == ["RUNNING", "RUNNING", "OVERLAP"]
    assert len(world.query(GetSchedule("etl"), ALICE).live_applications) == 2


def test_an_occurrence_may_replace_the_last_but_not_if_it_is_refused(world, schedules):
    schedules.add("etl", HOURLY, overlap=Overlap.REPLACE)
    schedules.wait("2h")
    world.configure({"default": {"stopped": True}})
    schedules.wait("1h")

    first, second = schedules.jobs("etl")
    assert schedules.outcomes("etl") == ["KILLED", "RUNNING", "REFUSED"]
    assert first.diagnostics == f"The schedule alice:etl replaced it with {second.id}."


def test_after_an_outage_only_the_latest_occurrence_runs(world, schedules):
    schedules.add("etl", HOURLY)

    world.now += 5 * HOUR + 20 * MINUTE
    world.restart()
    schedules.decide_due()

    assert schedules.outcomes("etl") == ["MISSED", "RUNNING"]
    assert schedules.jobs("etl")[0].scheduled_time == MIDNIGHT + 5 * HOUR
    assert world.query(GetSchedule("etl"), ALICE).next_time == MIDNIGHT + 6 * HOUR


@pytest.mark.parametrize("late, outcome", [(10 * MINUTE, "RUNNING"), (10 * MINUTE + 1, "LATE")])
def test_an_occurrence_that_is_too_late_is_skipped(world, schedules, late, outcome):
    schedules.add("etl", HOURLY, within="10m")

    world.now += HOUR + late
    schedules.decide_due()

    assert schedules.outcomes("etl") == [outcome]


def test_a_step_of_the_clock_does_not_move_the_times(world, schedules):
    schedules.add("etl", "0 2 * * *")

    world.now += 90 * MINUTE
    world.engine.record([ClockStepped(world.cluster.id, 90 * MINUTE)], world.now)
    schedules.wait("30m")

    assert [job.start_time for job in schedules.jobs("etl")] == [MIDNIGHT + 2 * HOUR]


def test_deciding_an_occurrence_again_does_nothing(world, schedules):
    schedules.add("etl", HOURLY, overlap=Overlap.ALLOW)
    world.now += HOUR
    decision = schedules.next_decision()

    world.do(decision, CLEW)
    world.restart()
    world.do(decision, CLEW)

    assert schedules.outcomes("etl") == ["RUNNING"]


def test_an_occurrence_whose_request_id_is_taken_does_not_run(world, schedules):
    schedules.add("etl", HOURLY)
    job = world.run(request_key=request_id_of("alice:etl", MIDNIGHT + HOUR))

    schedules.wait("1h")

    assert schedules.outcomes("etl") == ["REFUSED"] and job.id in last_skip(schedules)


def test_a_paused_schedule_runs_nothing_and_says_so_afterwards(world, schedules):
    schedules.add("etl", HOURLY)
    world.do(PauseSchedule("alice:etl", "The database is down."))
    schedules.wait("150m")
    assert [reason.code for reason in schedules.why("etl").reasons] == ["paused"]

    schedules.resume("etl")
    schedules.wait("30m")

    assert schedules.outcomes("etl") == ["PAUSED", "RUNNING"]
    assert "Paused by admin: The database is down." in last_skip(schedules)
    assert schedules.jobs("etl")[0].scheduled_time == MIDNIGHT + 3 * HOUR


def test_a_restore_pauses_every_schedule_so_that_none_repeats_what_the_backup_lacks(world, schedules):
    schedules.add("etl", HOURLY)

    world.now += 90 * MINUTE
    restore(world.engine, "the-restored-cluster", world.now, "admin")
    schedules.decide_due()

    assert "restored" in world.query(GetSchedule("alice:etl")).diagnostics
    schedules.resume("etl")
    schedules.decide_due()
    assert schedules.outcomes("etl") == ["PAUSED"]


def test_a_run_by_hand_leaves_the_times_alone_and_obeys_the_overlap_rule(world, schedules):
    schedules.add("etl", HOURLY, modify_acl=Acl(users=("bob",)))

    job = schedules.run("alice:etl", caller=BOB)

    assert (job.user, job.scheduled_time) == ("alice", MIDNIGHT)
    assert schedules.run("alice:etl", caller=BOB).id == job.id
    with pytest.raises(ConflictError, match="Wait for it, or kill it"):
        schedules.run("etl")
    assert world.query(GetSchedule("etl"), ALICE).next_time == MIDNIGHT + HOUR
    assert [each.manual for each in world.query(ListOccurrences("etl"), ALICE)] == [True]


def test_adding_again_is_a_retry_or_else_needs_replace(world, schedules):
    schedules.add("etl", HOURLY)
    position = world.cluster.position
    schedules.add("etl", HOURLY)
    schedules.add("etl", HOURLY, replace=True)
    assert world.cluster.position == position

    with pytest.raises(ConflictError, match="--replace"):
        schedules.add("etl", HOURLY, memory="2G")
    world.now += HOUR
    schedules.add("etl", HOURLY, memory="2G", replace=True)
    schedules.decide_due()

    assert schedules.jobs("etl")[0].used.memory_mb == 2048


def test_replacing_a_paused_schedule_leaves_it_paused(world, schedules):
    schedules.add("etl", HOURLY)
    world.do(PauseSchedule("alice:etl"))

    assert schedules.add("etl", "@daily", replace=True).state == "PAUSED"


def test_names_are_each_users_own(world, schedules):
    schedules.add("etl", HOURLY)
    schedules.add("etl", "@daily", caller=BOB)

    assert [each.schedule_id for each in world.query(ListSchedules())] == ["alice:etl", "bob:etl"]
    assert [each.cron for each in world.query(ListSchedules(), BOB)] == ["@daily"]
    with pytest.raises(ScheduleNotFoundError, match='Did you mean "alice:etl"'):
        world.do(RemoveSchedule("etl"), ADMIN)
    with pytest.raises(AccessDeniedError):
        schedules.add("alice:etl", "@daily", caller=ADMIN, replace=True)
    for request in RemoveSchedule("alice:etl"), PauseSchedule("alice:etl"):
        with pytest.raises(AccessDeniedError):
            world.do(request, BOB)


def test_removing_a_schedule_leaves_its_application_running(world, schedules):
    schedules.add("etl", HOURLY)
    schedules.wait("1h")

    world.do(RemoveSchedule("etl"), ALICE)
    schedules.wait("2h")

    assert [job.state for job in schedules.jobs("etl")] == ["RUNNING"]


def test_a_view_acl_does_not_show_earlier_definitions(world, schedules):
    def seen_by(caller):
        audience = Audience(world.view(caller))
        return [each.type for each in world.events() if each.type.startswith("Schedule") and audience.may_see(each)]

    schedules.add("etl", HOURLY)
    assert seen_by(BOB) == []
    schedules.add("etl", HOURLY, view_acl=Acl(groups=("vision",)), replace=True)
    assert seen_by(BOB) == ["ScheduleReplaced"]
    world.do(RemoveSchedule("alice:etl"))
    assert (seen_by(BOB), seen_by(ALICE)) == ([], ["ScheduleAdded", "ScheduleReplaced", "ScheduleRemoved"])


def test_a_schedule_outlives_a_token_but_not_the_last_of_its_owners_tokens(world, schedules):
    schedules.add("etl", HOURLY, overlap=Overlap.ALLOW, caller=with_token(world, "first", life_ms=30 * MINUTE))
    assert [reason.code for reason in schedules.why("etl").reasons] == ["no_token"]
    world.do(IssueDelegationToken("delegated", "bob"), with_token(world, "second"))
    schedules.wait("1h")

    world.do(CancelToken("second"))
    schedules.wait("1h")

    assert "alice has no valid token" in last_skip(schedules)
    with_token(world, "third")
    schedules.wait("1h")
    assert schedules.outcomes("etl") == ["RUNNING", "REFUSED", "RUNNING"]


@pytest.mark.parametrize("claims", [{}, {"admin": True}])
def test_an_occurrence_has_its_owners_present_groups_and_gains_no_administrators_rights(world, schedules, claims):
    world.configure({"lab": {"submit": Acl(groups=("vision",))}, "default": {}})
    schedules.add("etl", HOURLY, queue="lab", caller=with_token(world, "first", groups=("vision",)))
    with_token(world, "second", **claims)
    schedules.wait("1h")
    schedules.jobs("etl")[0].finish()

    world.do(CancelToken("first"))
    schedules.wait("1h")

    assert schedules.outcomes("etl") == ["SUCCEEDED", "REFUSED"]
    assert "alice may not submit to root.lab" in last_skip(schedules)


def test_a_delegation_token_cannot_add_a_schedule(world, schedules):
    world.do(IssueDelegationToken("delegated", "bob"), ALICE)

    with pytest.raises(AccessDeniedError, match="delegation token"):
        schedules.add("etl", HOURLY, caller=replace(ALICE, token_id="delegated"))


def test_a_placement_rule_creates_its_queue_at_the_first_occurrence(world, schedules):
    world.configure({"default": {}}, placement=(PlacementRule("{user}", IfMissing.CREATE),))
    assert schedules.add("etl", HOURLY).queue == "root.alice" and "root.alice" not in world.cluster.queues

    schedules.wait("1h")

    assert schedules.jobs("etl")[0].queue == "root.alice"


def test_what_could_never_run_is_refused_when_it_is_added(world, schedules):
    for error, name, options in [
        (QueueNotFoundError, "etl", {"queue": "nowhere"}),
        (InvalidRequestError, "etl", {"kind": Kind.UNMANAGED}),
        (InvalidRequestError, "etl", {"after": ("application_1_0001",)}),
        (InvalidRequestError, "etl", {"within": "1s"}),
        (InvalidRequestError, "two words", {}),
        (InvalidRequestError, "x" * 65, {}),
    ]:
        with pytest.raises(error):
            schedules.add(name, HOURLY, **{"queue": "default"} | options)


def test_the_number_and_the_size_of_schedules_are_limited(world, schedules, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_SCHEDULES_PER_USER", 2)
    monkeypatch.setattr(decisions, "MAX_SCHEDULES", 3)
    for name, caller in ("a", ALICE), ("b", ALICE), ("a", BOB):
        schedules.add(name, HOURLY, caller=caller)

    with pytest.raises(ConflictError, match="alice has 2 schedules"):
        schedules.add("c", HOURLY)
    with pytest.raises(ConflictError, match="The cluster has 3 schedules"):
        schedules.add("c", HOURLY, caller=Caller("carol"))
    assert schedules.add("b", "@daily", replace=True).cron == "@daily"
    with pytest.raises(ConflictError, match="alice may have 2 MiB"):
        schedules.add("b", HOURLY, replace=True, launch=replace(WORK, command=("x",) * 60_000))


def test_schedules_need_format_level_2():
    with pytest.raises(UpgradeRequiredError, match="A schedule needs format level 2"):
        Schedules(World(format_level=1)).add("etl", HOURLY)
