"""What must be true of an application's tasks after every decision."""

from collections.abc import Iterator

from msgspec.structs import astuple

from clew.core.applications.asks import TASKS_KEY
from clew.core.applications.state import Application


def task_violations(app: Application) -> Iterator[str]:
    """For a sweep, the counts of its tasks must agree with each task's state, and with what it asks for."""
    counts, masks = app.task_counts(), app.task_masks()
    if astuple(counts) != (by_task := tuple(mask.bit_count() for mask in masks.values())):
        yield f"The counts of {app.id}'s tasks are {astuple(counts)}, and should be {by_task}"
    room = (app.spec.max_parallel or app.task_count) - len(app.containers)
    if room < 0:
        yield f"{app.id} runs {len(app.containers)} tasks, which is more than it may"
    if (ask := app.asks.get(TASKS_KEY)) and ask.pending != min(counts.waiting, room):
        yield f"{app.id} asks for {ask.pending} tasks, and {min(counts.waiting, room)} may start"
    if app.live and not (counts.waiting or counts.running):
        yield f"{app.id} is live, and all its tasks have ended"
