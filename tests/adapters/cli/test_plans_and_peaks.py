"""`clew reservation plan`, `clew reservation list` and `clew queue peak`, on the log of a made-up cluster."""

import re
from contextlib import closing

import pytest

from clew.core.nodes.commands import DrainNode
from clew.core.queues.config import PlanSettings
from clew.core.values.units import DAY
from tests.adapters.history.logs import Recording
from tests.core.world import World
from tests.processes import clean_env, run_clew


@pytest.fixture(scope="module")
def clew(tmp_path_factory):
    """Runs a command as of 2024-10-05 12:00 UTC, the log's second day."""
    folder, world = tmp_path_factory.mktemp("plans"), World()
    world.configure({"default": {}, "prod": {"plan": PlanSettings()}})
    world.add_node("4G", 4)
    world.add_node("4G", 4)
    world.reserve(2, "2h", "15m", name="nightly", period_ms=DAY)
    world.reserve(4, "1d11h", "1h", name="demo")
    world.do(DrainNode("node2"))
    world.run(tasks=7)
    world.wait("2d")
    with closing(Recording(world, folder)) as recording:
        recording.write()
    env = clean_env(CLEW_HOME=str(folder / "home"), TZ="UTC")
    return lambda line: run_clew(*line.split(), "--log", recording.url, "--at", "2024-10-05T12:00", env=env)


def rows(done):
    return [re.split(r"  +", line) for line in done.stdout.splitlines()]


def test_the_plan_lists_each_interval_with_what_is_free(clew):
    assert rows(clew("reservation plan --until 2024-10-06T03:00")) == [
        ["root.prod can reserve 2 GiB, 2 vcores."],
        ["FROM", "TO", "RESERVED", "FREE", "BY"],
        ["2024-10-05 12:00:00", "2024-10-06 02:00:00", "-", "2 GiB, 2 vcores", "-"],
        ["2024-10-06 02:00:00", "2024-10-06 02:15:00", "2 GiB, 2 vcores", "0 MiB, 0 vcores", "nightly"],
        ["2024-10-06 02:15:00", "2024-10-06 03:00:00", "-", "2 GiB, 2 vcores", "-"],
    ]


def test_the_list_gives_the_next_occurrence_and_why_a_reservation_was_dropped(clew):
    done = clew("reservation list --dropped")

    assert [(row[1], row[4], row[5]) for row in rows(done)[1:]] == [
        ("demo", "DROPPED", "2024-10-05 11:00:00"),
        ("nightly", "ACCEPTED", "2024-10-06 02:00:00"),
    ]
    assert "was dropped: The plan of root.prod shrank to 2 GiB, 2 vcores" in done.stderr


def test_the_peak_of_waiting_work_is_given_for_vcores_and_memory(clew):
    assert rows(clew("queue peak"))[1:] == [["3 vcores", "2024-10-04 00:00:00"], ["3 GiB", "2024-10-04 00:00:00"]]
