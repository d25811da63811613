"""A queue's limits on each application: its time limit, its priority and its kill grace."""

import pytest

from clew.core.applications.commands import MoveApplication, SetDeadline, SetPriority
from clew.core.applications.spec import Kind
from clew.core.errors import ConflictError, InvalidRequestError, QueueFileError, UpgradeRequiredError
from clew.core.formats.compatibility import require_level
from clew.core.queues.commands import ConfigureQueues
from clew.core.queues.config_diff import describe_changes
from clew.core.values.units import DAY, HOUR, MINUTE, SECOND
from tests.core.world import queues

SHORT = {
    "default_time_limit_ms": 10 * MINUTE,
    "max_time_limit_ms": HOUR,
    "max_priority": 5,
    "max_kill_grace_ms": MINUTE,
}


@pytest.fixture(autouse=True)
def _queues(world):
    inherits, overrides = {}, {"max_time_limit_ms": 5 * MINUTE}
    world.configure({"default": {}, "lab": SHORT, "lab.short": inherits, "lab.debug": overrides})


@pytest.mark.parametrize(
    ("queue", "asked", "given"),
    [("default", None, None), ("short", None, 10 * MINUTE), ("short", "1h", HOUR), ("debug", None, 5 * MINUTE)],
)
def test_a_job_that_gives_no_time_limit_gets_the_queues(world, queue, asked, given):
    assert world.run(queue=queue, time_limit=asked).time_limit_ms == given


@pytest.mark.parametrize("kind", [Kind.TASKS, Kind.MASTER])
def test_the_queues_time_limit_counts_no_waiting_and_outlives_a_change_of_the_queue(world, kind):
    job = world.run(queue="short", kind=kind)
    world.configure({"lab": {}, "lab.short": {}})
    world.do(SetDeadline(job.id, world.now + DAY))
    world.restart()
    world.wait("2h")
    world.add_node()

    world.wait(10 * MINUTE - 1)
    assert job.containers
    world.wait(1)

    assert job.state == "KILLED"
    assert "reached its time limit of 10m" in job.diagnostics


@pytest.mark.parametrize(
    ("asked", "refusal"),
    [
        ({"queue": "short", "time_limit": "61m"}, "root.lab.short allows a time limit of 1h at most, .* asks for 1h1m"),
        ({"queue": "short", "kill_grace_ms": 61 * SECOND}, "allows a kill grace of 1m at most"),
        ({"kill_grace_ms": HOUR}, "root.default allows a kill grace of 5m at most"),
    ],
)
def test_more_time_than_the_queue_allows_is_refused(world, asked, refusal):
    with pytest.raises(InvalidRequestError, match=refusal):
        world.run(**asked)


def test_a_priority_is_lowered_on_submission_on_a_change_and_on_a_move(world):
    submitted, changed = world.run(queue="short", priority=2_000_000_000), world.run(queue="short", priority=-3)
    moved = world.run(priority=9)
    assert (changed.priority, moved.priority) == (-3, 9)

    world.do(SetPriority(changed.id, 6))
    world.do(MoveApplication(moved.id, "short"))

    assert [job.priority for job in (submitted, changed, moved)] == [5, 5, 5]


def test_a_job_that_has_not_started_gets_the_time_limit_of_the_queue_that_it_moves_to(world):
    job = world.run()
    limits = []
    for queue in ("short", "debug", "default"):
        world.do(MoveApplication(job.id, queue))
        limits.append(job.time_limit_ms)
    world.add_node()

    assert limits == [10 * MINUTE, 5 * MINUTE, 5 * MINUTE]
    assert job.container.time_limit_at == world.now + 5 * MINUTE


@pytest.mark.parametrize("asked", [{}, {"time_limit": "2h"}, {"time_limit": "1m", "kill_grace_ms": 2 * MINUTE}])
def test_a_move_is_no_way_round_the_limits(world, asked):
    world.add_node()
    job = world.run(**asked)
    with pytest.raises(ConflictError, match=r"root\.lab\.short allows a .* at most"):
        world.do(MoveApplication(job.id, "short"))


def test_a_report_gives_the_limits_in_force(world):
    debug = world.queue("debug")
    assert (debug.default_time_limit_ms, debug.max_time_limit_ms) == (5 * MINUTE, 5 * MINUTE)
    assert (debug.max_priority, debug.max_kill_grace_ms) == (5, MINUTE)


def test_a_change_is_described_by_its_keys():
    assert describe_changes(queues({"a": {}}), queues({"a": SHORT})) == [
        "Change root.a: max_priority from unset to 5",
        "Change root.a: default_time_limit from unset to 10m",
        "Change root.a: max_time_limit from unset to 1h",
        "Change root.a: max_kill_grace from unset to 1m",
    ]


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"default_time_limit_ms": 2, "max_time_limit_ms": 1}, "longer than max_time_limit"),
        ({"max_time_limit_ms": 0}, "max_time_limit is 0ms"),
        ({"default_priority": 1, "max_priority": 0}, "above max_priority"),
        ({"max_kill_grace_ms": SECOND}, "max_kill_grace is 1000ms"),
    ],
)
def test_limits_that_make_no_sense_are_refused(world, settings, refusal):
    with pytest.raises(QueueFileError, match=refusal):
        world.configure({"default": settings})


@pytest.mark.parametrize("key", SHORT)
def test_each_key_needs_format_level_2(key):
    with pytest.raises(UpgradeRequiredError, match=key):
        require_level(ConfigureQueues(queues({"default": {key: SHORT[key]}})), 1)
