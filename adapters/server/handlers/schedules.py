"""Turns requests about schedules into the core's commands, with what those need of a server: keys, times and ids."""

from functools import partial

from msgspec import json
from msgspec.structs import replace

from clew.adapters.api_contract.history import ListEvents
from clew.adapters.api_contract.requests import Submit
from clew.adapters.api_contract.schedules import AddSchedule, ResumeSchedule, RunSchedule
from clew.adapters.server import credentials, cron
from clew.adapters.server.handlers.files import FileStore
from clew.adapters.server.handlers.submissions import SubmissionHandlers
from clew.adapters.server.keys import KeyFileError
from clew.adapters.server.service import Service
from clew.adapters.server.settings import Auth
from clew.core.access.caller import Caller
from clew.core.applications.commands import SubmitApplication
from clew.core.applications.spec import require_env
from clew.core.errors import ConflictError
from clew.core.ids import ApplicationId
from clew.core.schedules.commands import ActivateSchedule, DefineSchedule, RemoveSchedule
from clew.core.schedules.decisions import modifiable, owner_by_token
from clew.core.schedules.definition import Credential, Timetable, new_schedule_id, schedule_id
from clew.core.schedules.events import ScheduleRemoved
from clew.core.schedules.occurrence_commands import SubmitExtraOccurrence
from clew.core.schedules.reports import ScheduleReport
from clew.core.schedules.state import Schedule
from clew.core.values import limits

_ADD_AGAIN = "Its owner must add it again, with --replace."


class ScheduleHandlers:
    """Call `FileStore.load` in this term before any method that makes a command."""

    def __init__(self, service: Service, submissions: SubmissionHandlers, files: FileStore) -> None:
        self._service, self._server, self._submissions, self._files = service, service.server, submissions, files
        service.handle(AddSchedule, self._add)
        service.handle(ResumeSchedule, self._resume)
        service.handle(RunSchedule, self._run)
        service.handle(RemoveSchedule, self._remove)

    def command_to_add(self, request: AddSchedule, caller: Caller) -> DefineSchedule:
        cluster, keys, timetable = self._server.require_leader().cluster, self._server.keys, request.timetable
        cluster.require_level(2, "A schedule")
        timetable.require_valid()
        new_id, next_time = new_schedule_id(request.schedule, caller.user), cron.next_time(timetable, self._now())
        require_env(request.env | _variables(new_id, timetable, next_time))
        self._submissions.require_supported(request.spec)
        self._files.require((file.digest for file in request.spec.launch.files), caller)
        env = json.encode(request.env, order="sorted") if request.env else b""
        return DefineSchedule(
            schedule=request.schedule,
            timetable=timetable,
            spec=request.spec,
            next_time=next_time,
            sealed_env=keys.seal(env, new_id) if env else b"",
            digest=keys.digest(f"env of {caller.user}", env) if env else "",
            replace=request.replace,
            mends=new_id in cluster.schedules and self._environment(cluster.schedules[new_id]) is None,
        )

    def command_to_resume(self, request: ResumeSchedule, caller: Caller) -> ActivateSchedule:
        schedule = modifiable(self._server.require_leader().cluster, caller, request.schedule)
        self._job_of(schedule)
        return ActivateSchedule(schedule.id, cron.next_time(schedule.timetable, self._now()))

    def command_to_run(self, request: RunSchedule, caller: Caller) -> tuple[SubmitExtraOccurrence, str]:
        """The command, and the id of the application that it submits, or that an earlier try submitted."""
        leader = self._server.require_leader()
        limits.require_length(request.request_id or "", "The request id")
        request_id, new_id = (
            request.request_id or self._server.runtime.random(12).hex(),
            leader.ids.issue(ApplicationId),
        )
        command = SubmitExtraOccurrence(request.schedule, request_id, partial(self.submission_of, new_id=new_id))
        earlier = command.earlier(leader.cluster, caller)
        return command, earlier.id if earlier else new_id

    def submission_of(
        self, schedule: Schedule, time: int, request_id: str, new_id: str | None = None
    ) -> tuple[SubmitApplication, Caller]:
        """An occurrence's submission, and the owner who makes it. It passes the checks that any submission does."""
        owner, job = self._owner_of(schedule), self._job_of(schedule)
        env = job.env | _variables(schedule.id, schedule.timetable, time)
        return self._submissions.command_for(Submit(job.spec, env, new_id, request_id), owner, holds_files=True), owner

    def _owner_of(self, schedule: Schedule) -> Caller:
        cluster, credential = self._server.cluster, schedule.login.credential
        if credential is Credential.KEY_FILE:
            return credentials.caller_for(cluster, credentials.OWNER + schedule.user, self._now())
        if credential is Credential.NAME and self._server.settings.auth is Auth.SIMPLE:
            return credentials.claimed(schedule.user)
        return owner_by_token(cluster, schedule, self._now())

    def _job_of(self, schedule: Schedule) -> Submit:
        """Raises if the environment or a file has been lost, as it may be in a restore."""
        spec = schedule.spec
        for file in spec.launch.files:
            if self._files.is_lost(file.digest):
                raise ConflictError(f"The file {file.name!r} of {schedule.id} is no longer stored. {_ADD_AGAIN}")
        if (env := self._environment(schedule)) is None:
            raise ConflictError(
                f"The key file lacks the key that encrypted the environment of {schedule.id}. {_ADD_AGAIN}"
            )
        return Submit(replace(spec, name=spec.name or schedule.name), env)

    def _environment(self, schedule: Schedule) -> dict[str, str] | None:
        """None if the key file lacks its key."""
        try:
            return self._server.keys.unseal_env(schedule.sealed_env, schedule.id)
        except KeyFileError:
            return None

    def _now(self) -> int:
        return max(self._server.runtime.now(), self._server.cluster.time)

    async def _add(self, request: AddSchedule, caller: Caller) -> ScheduleReport:
        await self._files.load()
        return self._service.execute(self.command_to_add(request, caller), caller)

    async def _resume(self, request: ResumeSchedule, caller: Caller) -> None:
        await self._files.load()
        self._service.execute(self.command_to_resume(request, caller), caller)

    async def _run(self, request: RunSchedule, caller: Caller) -> str:
        await self._files.load()
        command, _ = self.command_to_run(request, caller)
        return self._service.execute(command, caller, request.request_id)

    async def _remove(self, request: RemoveSchedule, caller: Caller) -> None:
        """A retry succeeds. A name that never existed fails, or a typo would leave the intended schedule running."""
        leader, wanted = self._server.require_leader(), schedule_id(request.schedule, caller.user)
        if wanted not in leader.cluster.schedules:
            await leader.wait_until_durable()
            search = ListEvents(types=(ScheduleRemoved.__name__,), subject=wanted, limit=1)
            if (await self._service.call(search, caller)).events:
                return
        self._service.execute(request, caller)


def _variables(schedule_id: str, timetable: Timetable, time: int) -> dict[str, str]:
    """They are part of the application's own environment, so that running it again keeps them."""
    return {"CLEW_SCHEDULE": schedule_id, "CLEW_SCHEDULED_TIME": cron.local_time(timetable, time).isoformat()}
