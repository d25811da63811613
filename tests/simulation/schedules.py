"""Schedules in the fault simulation: one runs every minute, and its leader meets a fault around each occurrence."""

from contextlib import suppress

from clew import ConflictError, Submission
from clew.adapters.api_contract.schedules import AddSchedule, ResumeSchedule, RunSchedule
from clew.adapters.avro.event_codec import decode
from clew.core.schedules.commands import PauseSchedule
from clew.core.schedules.definition import Overlap, Timetable
from tests.core.schedule_checks import check_occurrences, is_multiple_of_its_minutes

SHARE_OF_RUNS = 0.1
_ID = "admin:minutely"


async def run_schedule(world, client, prefix, limits):
    """After a restore, this replaces and resumes the schedule that the backup holds."""
    random = world.random
    spec = Submission(queue="a", command=["task", random.choice([1, 1, 70]), 0], attempts=2, **limits).spec()
    timetable = Timetable("*/1 * * * *", overlap=random.choice(list(Overlap)))
    await client.send(AddSchedule(_ID, timetable, spec, {"SECRET": prefix}, replace=True))
    await client.send(ResumeSchedule(_ID))
    with suppress(ConflictError):
        await client.send(RunSchedule(_ID, prefix))

    for _ in range(2):
        due = world.log.truth.cluster.schedules[_ID].next_time
        now = max(host.now() for host in world.servers.values() if host.server.leader or not _has_leader(world))
        # Some faults fall between the decision and its commit.
        offset = random.choice([random.uniform(-3, 0), random.uniform(0, 0.03)])
        await world.inject_fault(after=min(max((due - now) / 1000 + offset, 0), 60))
        # Without a lasting step back of the clock, which slows the cluster's time, this takes seconds.
        await world.until(lambda due=due: world.log.truth.cluster.schedules[_ID].next_time > due)
    await client.send(PauseSchedule(_ID))


def check_outcomes(world, apps):
    """No occurrence ran twice, even if its first run is missing from a restored log."""
    entries = [decode(value, at) for at, value in enumerate(world.log.values, 1)]
    for occurrence, app in check_occurrences(entries, is_multiple_of_its_minutes).items():
        assert world.occurrences.setdefault(occurrence, app) == app, f"{occurrence} ran twice."
    for app in apps:
        if app.schedule_id:
            world.acknowledged[app.request_id] = app.id
            if "replaced it with" in app.diagnostics:
                world.killed.add(app.id)


def _has_leader(world):
    return any(host.server.leader for host in world.servers.values())
