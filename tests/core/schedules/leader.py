"""Does for a `World` what a server does for schedules: it works out their times, and decides those that are due."""

from clew.adapters.server import cron
from clew.core.access.caller import CLEW, Caller
from clew.core.applications.commands import SubmitApplication
from clew.core.ids import ApplicationId
from clew.core.schedules.commands import ActivateSchedule, DefineSchedule
from clew.core.schedules.decisions import modifiable, owner_by_token
from clew.core.schedules.definition import Credential, Overlap, Timetable, schedule_id
from clew.core.schedules.events import OccurrenceSubmitted
from clew.core.schedules.occurrence_commands import DecideOccurrence, SubmitExtraOccurrence
from clew.core.schedules.reports import ExplainSchedule, ListOccurrences
from clew.core.values.units import FOREVER, parse_duration
from tests.core.world import ALICE, Job


class Schedules:
    def __init__(self, world):
        self.world = world

    def add(
        self, name, times, *, timezone="UTC", overlap=Overlap.SKIP, within=None, replace=False, caller=ALICE, **job
    ):
        timetable = Timetable(times, timezone, overlap, within and parse_duration(within))
        spec, first = self.world.submission(**job).spec, cron.next_time(timetable, self.world.now)
        command = DefineSchedule(schedule=name, timetable=timetable, spec=spec, next_time=first, replace=replace)
        return self.world.do(command, caller)

    def resume(self, name, caller=ALICE):
        timetable = modifiable(self.world.cluster, caller, name).timetable
        self.world.do(ActivateSchedule(name, cron.next_time(timetable, self.world.now)), caller)

    def run(self, name, request_id="by hand", caller=ALICE):
        return Job(self.world, self.world.do(SubmitExtraOccurrence(name, request_id, self._submission), caller))

    def wait(self, duration):
        world = self.world
        end = world.now + parse_duration(duration)
        self.decide_due()
        while world.now < end:
            world.wait(min(end, self._due) - world.now)
            self.decide_due()

    def decide_due(self):
        world = self.world
        while self._due <= world.now:
            world.do(self.next_decision(), CLEW)

    def next_decision(self):
        cluster, now = self.world.cluster, self.world.now
        schedule = cluster.schedules[cluster.next_occurrences.order[0][1]]
        latest = cron.latest_time(schedule.timetable, schedule.next_time, now)
        return DecideOccurrence(schedule.id, latest, cron.next_time(schedule.timetable, now), self._submission)

    def jobs(self, name):
        submitted = self.world.events(OccurrenceSubmitted)
        return [Job(self.world, each.application_id) for each in submitted if each.schedule_id == _id(name)]

    def outcomes(self, name):
        """Oldest first."""
        return [each.skip_cause or each.outcome for each in self.world.query(ListOccurrences(_id(name)))][::-1]

    def why(self, name):
        return self.world.query(ExplainSchedule(_id(name)))

    @property
    def _due(self):
        order = self.world.cluster.next_occurrences.order
        return order[0][0][0] if order else FOREVER

    def _submission(self, schedule, time, request_id):
        world = self.world
        by_token = schedule.login.credential is Credential.TOKEN
        owner = owner_by_token(world.cluster, schedule, world.now) if by_token else Caller(schedule.user)
        return SubmitApplication(world.ids.issue(ApplicationId), schedule.spec, request_key=request_id), owner


def _id(name):
    return schedule_id(name, ALICE.user)
