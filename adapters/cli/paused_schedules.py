"""What `clew import` and `clew restore` say about the schedules that they have paused."""

import shlex

from clew.core.values.units import plural


def show_paused(schedule_ids: list[str]) -> None:
    if schedule_ids:
        print(f"\nThis paused {plural(len(schedule_ids), 'schedule')}. Once a server runs, resume those that should:")
        print(shlex.join(["clew", "schedule", "resume", *schedule_ids]))
