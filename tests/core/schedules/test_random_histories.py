"""The check of random histories can fail: it catches an occurrence that runs twice."""

import random
from itertools import count

import pytest

from clew.core.schedules import events, occurrence_commands
from tests.core.moves import Moves
from tests.core.schedule_checks import check_occurrences, is_multiple_of_its_minutes
from tests.core.world import World

MOVES = {"add_schedule": 2, "change_schedule": 2, "decide_occurrences": 4, "wait": 4}


def check_history(seed):
    chance = random.Random(seed)
    moves = Moves(World(), chance)
    for name in ["add_node", *chance.choices(list(MOVES), list(MOVES.values()), k=40)]:
        moves.make(name)
    check_occurrences(moves.world.events(), is_multiple_of_its_minutes)


def test_the_check_catches_an_occurrence_that_runs_twice(monkeypatch):
    record, numbers = events._record, count()

    def stay_due_after_the_first_run(cluster, schedule, occurrence, next_time):
        is_repeat = any(each.scheduled_time == occurrence.scheduled_time for each in schedule.recent)
        may_overlap = schedule.timetable.overlap != "SKIP"
        stays = occurrence.application_id and may_overlap and not is_repeat
        record(cluster, schedule, occurrence, None if stays else next_time)

    monkeypatch.setattr(events, "_record", stay_due_after_the_first_run)
    monkeypatch.setattr(occurrence_commands, "request_id_of", lambda name, time: f"run {next(numbers)}")

    with pytest.raises(AssertionError, match="ran twice"):
        for seed in range(20):
            check_history(seed)
