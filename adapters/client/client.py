"""`Client`: submits and manages applications, and administers the cluster. Its methods follow YARN's `YarnClient`."""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self, TypeVar

from clew.adapters.api_contract import requests
from clew.adapters.api_contract.cleaning import CleanApplication, CleanReport
from clew.adapters.api_contract.requests import IssuedToken, UpgradePlan
from clew.adapters.api_contract.results import ListFiles
from clew.adapters.api_contract.schedules import AddSchedule, ResumeSchedule, RunSchedule
from clew.adapters.api_contract.timestamps import AsOf, When, parse_time
from clew.adapters.client import batches, results
from clew.adapters.client.container_changes import all_changes
from clew.adapters.client.queries import Queries, names
from clew.adapters.client.results import FileListing
from clew.adapters.client.schedules import checked_timetable
from clew.adapters.client.submission import Submission, local_files, spec_before_shipping
from clew.adapters.client.transport import Transport
from clew.adapters.progress import ProgressCallback
from clew.core.access.commands import CancelToken, RenewToken
from clew.core.access.reports import ListTokens, TokenReport
from clew.core.access.tokens import TOKEN_INVALID_MESSAGE
from clew.core.applications.commands import KillApplication, MoveApplication, SetDeadline, SetPriority
from clew.core.applications.lifecycle import LIVE_STATES
from clew.core.applications.reports import ApplicationReport, WaitForApplication
from clew.core.applications.spec import ApplicationSpec
from clew.core.applications.task_commands import KillTask
from clew.core.commands.upgrades import RaiseFormatLevel
from clew.core.containers.commands import ContainerResourceDecrease, ContainerResourceIncrease, ResizeContainer
from clew.core.containers.reports import ApplicationChanges, ContainerReport, GetContainer, WatchApplication
from clew.core.errors import AuthenticationError, ClewError, InvalidRequestError, UnavailableError, WaitTimeoutError
from clew.core.ids import ApplicationId, ReservationId
from clew.core.nodes.commands import DrainNode, RemoveNode, ResumeNode
from clew.core.nodes.protocol import Stream
from clew.core.queues.commands import ConfigureQueues
from clew.core.queues.config import SharingConfig
from clew.core.queues.reports import GetQueueConfig
from clew.core.reservations.commands import DeleteReservation, SubmitReservation, UpdateReservation
from clew.core.reservations.definition import ReservationDefinition
from clew.core.resources import Resource
from clew.core.schedules.commands import PauseSchedule, RemoveSchedule
from clew.core.schedules.definition import Timetable
from clew.core.schedules.reports import ScheduleReport
from clew.core.values.request import Request

R = TypeVar("R")
Resize = ContainerResourceDecrease | ContainerResourceIncrease

POLL_MS = 5_000


class Client(Queries):
    """A connection to a cluster. It finds the leader, and retries through a restart or a failover.

    With no arguments it uses `CLEW_SERVER` and `CLEW_TOKEN`, or else the server in this machine's `CLEW_HOME`. `server`
    may list several URLs, separated by commas. `user` is the name to claim under `--auth simple`. `patience` is how
    many seconds a call keeps retrying while the cluster cannot answer. A client may be shared between threads.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        token: str | None = None,
        user: str | None = None,
        ca_file: str | None = None,
        patience: float | None = None,
    ) -> None:
        self._transport = Transport(server, token=token, user=user, ca_file=ca_file, patience=patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    @property
    def server(self) -> str:
        """The URL of the server in use."""
        return self._transport.server

    @property
    def token(self) -> str | None:
        return self._transport.token

    def _ask(self, request: Request[R]) -> R:
        return self._transport.send(request)

    def _ship(
        self, submission: Submission, progress: ProgressCallback | None
    ) -> tuple[ApplicationSpec, dict[str, str]]:
        from clew.adapters.client.shipping import ship_and_hash  # Its libraries would slow every command.

        files, folder_hashes = ship_and_hash(
            self._transport, local_files(submission), submission.archives, submission.exclude, progress
        )
        return submission.spec(files), folder_hashes

    def at(self, when: When) -> Queries:
        """The same queries, answered as of a position in the log, a datetime, an ISO time, or `10m ago`."""
        return AsOfClient(self._transport, AsOf.parse(when))

    def create_application(self) -> ApplicationId:
        """Get an id for `Submission.application_id`. This is optional: a submission without one is given one."""
        return ApplicationId(self._ask(requests.NewApplicationId()))

    def submit_application(self, submission: Submission, progress: ProgressCallback | None = None) -> ApplicationId:
        """Ship the files and submit. Returns once the application is durably accepted. Retries never duplicate it.

        While a large file is shipped, `progress` is called with the stage, the bytes done and the total.
        """
        return ApplicationId(self._ask(self._request_for(submission, progress)))

    def submit_applications(
        self, submissions: Iterable[Submission], progress: ProgressCallback | None = None
    ) -> list[ApplicationId | ClewError]:
        """Submit many applications in a few requests. Returns each one's id, or else its error, in order.

        Each is accepted or refused on its own. One whose error is an `UnavailableError` may have been accepted, so
        give each a `request_id` if you might submit it again.
        """
        outcomes: batches.Outcomes = {}
        prepared = {}
        for number, submission in enumerate(submissions):
            try:
                prepared[number] = self._request_for(submission, progress)
            except UnavailableError:
                raise
            except ClewError as error:
                outcomes[number] = error
        outcomes |= batches.submit_all(self._transport, prepared)
        return [outcomes[number] for number in range(len(outcomes))]

    def _request_for(self, submission: Submission, progress: ProgressCallback | None) -> requests.Submit:
        spec, folder_hashes = spec_before_shipping(submission), dict[str, str]()
        spec.require_valid()
        if submission.files or submission.archives or submission.image is not None:
            spec, folder_hashes = self._ship(submission, progress)
        request_id = submission.request_id or (None if submission.application_id else _new_request_id())
        return requests.Submit(spec, dict(submission.env), submission.application_id, request_id, folder_hashes)

    def rerun_application(
        self, application_id: str, *, failed: bool = False, new_id: str | None = None, request_id: str | None = None
    ) -> ApplicationId:
        """Submit one of your applications again, with its environment and files, and return the new one's id.

        With `failed`, only the tasks that did not succeed are run. `new_id` is an id from `create_application`.
        """
        request_id = request_id or (None if new_id else _new_request_id())
        return ApplicationId(self._ask(requests.Rerun(application_id, failed, new_id, request_id)))

    def wait_for_application(self, application_id: str, timeout: float | None = None) -> ApplicationReport:
        """Return its report once it ends. After `timeout` seconds, raise `WaitTimeoutError` and leave it running."""
        started = time.monotonic()
        while True:
            left_ms = POLL_MS if timeout is None else (started + timeout - time.monotonic()) * 1000
            report = self._ask(WaitForApplication(application_id, wait_ms=int(min(max(left_ms, 0), POLL_MS))))
            if report.state not in LIVE_STATES:
                return report
            if left_ms < 1:
                raise WaitTimeoutError(f"{report.application_id} is still {report.state} after {timeout:g}s.")

    def watch_application(self, application_id: str, after: int = 0, timeout: float = 5) -> ApplicationChanges:
        """Its report, and the containers that changed after a position. Waits up to `timeout` seconds for one."""
        wait_ms = int(timeout * 1000)
        return all_changes(lambda start: self._ask(WatchApplication(application_id, start, wait_ms=wait_ms)), after)

    def kill_application(self, application_id: str, reason: str = "") -> None:
        self._ask(KillApplication(application_id, reason))

    def kill_task(self, application_id: str, task: int, reason: str = "") -> None:
        """Kill one task of an array, or of an application with `keep_going`. The others go on."""
        self._ask(KillTask(application_id, task, reason))

    def clean_application(self, application_id: str) -> CleanReport:
        """Delete a finished application's output and files from its nodes. The report names nodes that failed to."""
        return self._ask(CleanApplication(application_id))

    def move_application_across_queues(self, application_id: str, queue: str) -> None:
        self._ask(MoveApplication(application_id, queue))

    def update_application_priority(self, application_id: str, priority: int) -> None:
        self._ask(SetPriority(application_id, priority))

    def update_application_deadline(self, application_id: str, deadline: When) -> None:
        deadline_ms = deadline if isinstance(deadline, int) else parse_time(deadline, scheduling=True)
        self._ask(SetDeadline(application_id, deadline_ms))

    def resize_container(
        self, container: str | Resize, capability: Resource | None = None, *, force: bool = False
    ) -> ContainerReport:
        """Resize a container, given its id and the new size, or a `ContainerResourceDecrease` or `...Increase`.

        While an increase waits for capacity, the report has it in `resizing_to`.
        """
        return resize(self._transport, container, capability, force)

    def read_output(self, container_id: str, stream: str = "stdout", *, follow: bool = False) -> Iterator[bytes]:
        """A container's `stdout` or `stderr` so far, in chunks. With `follow`, read until the container ends."""
        if stream not in (Stream.STDOUT, Stream.STDERR):
            raise InvalidRequestError(f'The stream is "stdout" or "stderr", and not {stream!r}.')
        request = requests.ReadOutput(
            container_id=container_id, stream=Stream(stream), wait_ms=POLL_MS if follow else 0
        )
        return (results.read_in_chunks if follow else results.read_all)(self._transport, request)

    def read_file(self, container_id: str, path: str) -> Iterator[bytes]:
        """A file in a container's working directory, in chunks. It comes from the store or from the node."""
        request = requests.ReadOutput(container_id=container_id, stream=Stream.FILE, path=path)
        return results.read_all(self._transport, request)

    def list_files(self, container_id: str, path: str = "", *, recursive: bool = False) -> FileListing:
        """The entries of a folder in a container's working directory, or a file, or the matches of a pattern."""
        return results.list_files(self._transport, ListFiles(container_id=container_id, path=path, recursive=recursive))

    def fetch_files(self, container_id: str, path: str, folder: str | os.PathLike[str] = ".") -> list[Path]:
        """Copy a file, a folder or a pattern's matches into a folder, as `clew app fetch` does. Returns the files."""
        from clew.adapters.client.fetching import Fetch

        job = Fetch(self)
        job.save(job.select({container_id: ()}, path), Path(folder))
        if job.failures:
            raise job.failures[0]
        return sorted(job.written)

    def get_queue_config(self) -> SharingConfig:
        return self._ask(GetQueueConfig())

    def configure_queues(self, config: SharingConfig | str | os.PathLike[str]) -> None:
        """Replace the whole queue configuration, given a queue file's path or a result of `get_queue_config`."""
        from clew.adapters.queue_files.load import load_queue_file

        self._ask(
            ConfigureQueues(config if isinstance(config, SharingConfig) else load_queue_file(Path(config)).config)
        )

    def drain_node(self, node: str, timeout_ms: int | None = None, reason: str = "") -> None:
        self._ask(DrainNode(node, timeout_ms, reason))

    def resume_node(self, node: str) -> None:
        self._ask(ResumeNode(node))

    def remove_node(self, node: str) -> None:
        """Remove a node whose agent is gone from the cluster's list."""
        self._ask(RemoveNode(node))

    def get_upgrade_plan(self) -> UpgradePlan:
        """The cluster's format level, the newest one, and the servers and agents that are too old for that."""
        return self._ask(requests.GetUpgradePlan())

    def upgrade(self, format_level: int | None = None) -> int:
        """Raise the log's format level, by default to the leader's newest, and return it. This cannot be undone."""
        return self._ask(RaiseFormatLevel(format_level))

    def submit_reservation(
        self, queue: str, definition: ReservationDefinition, reservation_id: str | None = None
    ) -> ReservationId:
        reservation_id = reservation_id or self._ask(requests.NewReservationId())
        return ReservationId(self._ask(SubmitReservation(reservation_id, queue, definition)))

    def update_reservation(self, reservation_id: str, definition: ReservationDefinition) -> None:
        """Replace a reservation's definition. If the new one is refused, the old one is kept."""
        self._ask(UpdateReservation(reservation_id, definition))

    def delete_reservation(self, reservation_id: str) -> None:
        self._ask(DeleteReservation(reservation_id))

    def add_schedule(
        self,
        name: str,
        timetable: Timetable | str,
        submission: Submission,
        *,
        replace: bool = False,
        progress: ProgressCallback | None = None,
    ) -> ScheduleReport:
        """Ship the files now, and have the cluster submit at a timetable's times, or a cron expression's in UTC.

        Adding the same schedule again does nothing. A different one with this name is refused, unless `replace` is set.
        """
        timetable = checked_timetable(timetable, submission)
        spec, _ = self._ship(submission, progress)
        return self._ask(AddSchedule(name, timetable, spec, dict(submission.env), replace))

    def pause_schedule(self, schedule: str, reason: str = "") -> None:
        self._ask(PauseSchedule(schedule, reason))

    def resume_schedule(self, schedule: str) -> None:
        """The occurrences that it missed do not run."""
        self._ask(ResumeSchedule(schedule))

    def run_schedule(self, schedule: str, request_id: str | None = None) -> ApplicationId:
        """Submit a schedule's job now, as its owner, even if it is paused. Its times do not change."""
        return ApplicationId(self._ask(RunSchedule(schedule, request_id or _new_request_id())))

    def remove_schedule(self, schedule: str) -> None:
        """Its applications keep running."""
        self._ask(RemoveSchedule(schedule))

    def get_amrm_token(self, application_id: str) -> str | None:
        """The token for `Master(token=...)`. None unless the caller owns the application, unmanaged and ACCEPTED."""
        return self._ask(requests.GetMasterToken(application_id))

    def get_delegation_token(self, renewer: str) -> str:
        """A token with the caller's rights. It lasts a day, and `renewer` can extend it for up to a week."""
        return self._ask(requests.CreateDelegationToken(renewer, _new_request_id())).token

    def create_token(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        groups: Iterable[str] = (),
        admin: bool = False,
        life_ms: int | None = None,
    ) -> IssuedToken:
        return self._ask(
            requests.CreateToken(
                user=user,
                agent=agent,
                groups=names(groups),
                admin=admin,
                life_ms=life_ms,
                request_id=_new_request_id(),
            )
        )

    def renew_token(self, token: str) -> int | None:
        """Renew a token, given it or its id. Returns the new expiry time."""
        return self._ask(RenewToken(_token_id(token)))

    def cancel_token(self, token: str) -> None:
        """Cancel a token, given it or its id. Cancelling it again does nothing, even if it is this client's own."""
        try:
            self._ask(CancelToken(_token_id(token)))
        except AuthenticationError as error:
            if str(error) != TOKEN_INVALID_MESSAGE or _token_id(token) != _token_id(self.token or ""):
                raise

    def list_tokens(self) -> list[TokenReport]:
        return self._ask(ListTokens())


class AsOfClient(Queries):
    """The queries of `Client.at`."""

    def __init__(self, transport: Transport, at: AsOf) -> None:
        self._transport, self._at = transport, at

    def _ask(self, request: Request[R]) -> R:
        return self._transport.send(request, self._at)


def resize(transport: Transport, change: str | Resize, capability: Resource | None, force: bool) -> ContainerReport:
    container_id, target = (change, capability) if isinstance(change, str) else (change.container_id, change.capability)
    if target is None:
        raise InvalidRequestError("Give the size that the container should have.")
    current = transport.send(GetContainer(container_id))
    # GPUs and the like cannot change, so they need not be repeated.
    target = Resource.of(current.allocated_resource.as_dict() | target.as_dict())
    if isinstance(change, ContainerResourceDecrease) and not target.fits_in(current.allocated_resource):
        raise InvalidRequestError(f"{container_id} has {current.allocated_resource}, so {target} is not a decrease.")
    if isinstance(change, ContainerResourceIncrease) and not current.allocated_resource.fits_in(target):
        raise InvalidRequestError(f"{container_id} has {current.allocated_resource}, so {target} is not an increase.")
    return transport.send(ResizeContainer(container_id, target, current.version, force))


def _token_id(token: str) -> str:
    parts = token.strip().split(".")
    return ".".join(parts[1:-1]) if len(parts) > 2 else parts[0]


def _new_request_id() -> str:
    return os.urandom(12).hex()
