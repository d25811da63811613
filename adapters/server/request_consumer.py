"""Consumes the Kafka requests topic: the leader decides each record that producers write there once, and in order.

The next offset to read is part of the logged state, so a new leader resumes from it and no consumer group is needed. A
bad record, whatever it holds, must never block the records behind it. A record whose schema the registry cannot
yet supply does block them, since it may be a good request and they must not overtake it.
"""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import json, structs

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.api_contract.requests import Rerun, Submit
from clew.adapters.api_contract.schedules import AddSchedule, ResumeSchedule, RunSchedule
from clew.adapters.format_levels import compatible_plain
from clew.adapters.log.interface import RequestReader, RequestRecord, TopicRange
from clew.adapters.producer import requests
from clew.adapters.producer.requests import PlainRequest, SubmitRequest, UnreadableError
from clew.adapters.schema_registry.client import SchemaRegistry
from clew.adapters.server.handlers.files import FileStore
from clew.adapters.server.handlers.reruns import RerunHandler
from clew.adapters.server.handlers.schedules import ScheduleHandlers
from clew.adapters.server.handlers.submissions import SubmissionHandlers
from clew.adapters.server.leader import MAX_UNCOMMITTED, Leader
from clew.adapters.server.long_polls import EVERYTHING
from clew.adapters.server.registry_cache import RegistryCache, SchemaPendingError
from clew.adapters.server.request_auth import AuthenticatedRequest, authenticate_record
from clew.adapters.server.server import Server
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.applications.task_commands import KillTask
from clew.core.commands.base import Command
from clew.core.containers.commands import ResizeContainer
from clew.core.errors import ClewError, ConflictError, LogError
from clew.core.ids import ApplicationId, ContainerId, ReservationId
from clew.core.request_topic.commands import AcceptRequest
from clew.core.request_topic.events import (
    RecordsRefused,
    RequestAccepted,
    RequestRefused,
    RequestTopicOpened,
)
from clew.core.request_topic.state import Seal
from clew.core.reservations.commands import DeleteReservation, SubmitReservation, UpdateReservation
from clew.core.schedules.commands import PauseSchedule, RemoveSchedule
from clew.core.state.cluster import Cluster

log = logging.getLogger(__name__)

_READ_WAIT = 0.25
_RETRY_BACKOFF = 0.5
_TIME_SLICE = 0.005
"""Seconds for which records are decided before other requests get a turn."""
_MIN_REJECTION_INTERVAL = 5.0
"""Seconds between events for unreadable records, when the topic is otherwise idle."""
_MAX_REJECTION_DELAY = 60.0
"""Seconds after which unreadable records are logged even though more keep arriving."""
_MAX_MESSAGE_LENGTH = 1_000
_MAY_NEED_FILES = (
    requests.RerunRequest,
    requests.AddScheduleRequest,
    requests.ResumeScheduleRequest,
    requests.RunScheduleRequest,
)
_INTERNAL_ERROR = "Internal server error. The server's log has the details."


class _RejectedRange:
    """Consecutive unreadable records, batched so that a flood or a trickle of them logs few events.

    If the leader fails before it logs them, the next leader reads them again.
    """

    def __init__(self, offset: int, opened_at: float) -> None:
        self.first = self.last = offset
        self.opened_at = opened_at
        self.reasons: Counter[str] = Counter()


class RequestConsumer:
    def __init__(
        self,
        server: Server,
        submissions: SubmissionHandlers,
        reruns: RerunHandler,
        schedules: ScheduleHandlers,
        files: FileStore,
    ) -> None:
        self._server, self._submissions, self._files, self._runtime = server, submissions, files, server.runtime
        self._reruns, self._schedules = reruns, schedules
        registry = server.settings.registry
        self._schemas = RegistryCache(SchemaRegistry(registry), self._runtime) if registry else None
        self._rejected: _RejectedRange | None = None
        self._next_rejection_event_at = 0.0
        self._last_error = ""
        # A poison record, one that triggers a bug, would end every leader's term in turn. So after a bug has ended a
        # term, each offset consumed up to then is a suspect, and is committed on its own. A suspect that ends a term
        # again is the poison record, and is refused.
        self._last_offset = self._suspect_until = -1
        self._poison_offset: int | None = None

    async def run(self) -> None:
        """Consume during each of this server's terms as leader, until the server stops."""
        server = self._server
        while not server.stopping:
            if (leader := server.leader) is None:
                await server.watchers.wait(EVERYTHING, _READ_WAIT)
                continue
            try:
                if not await self._consume_for_term(leader):
                    return
            except Exception as error:
                is_bug = not isinstance(error, ClewError)
                # The leader logs its own errors.
                if (is_bug or isinstance(error, LogError)) and str(error) != self._last_error:
                    log.warning("Requests from producers must wait. %s", error, exc_info=is_bug)
                self._last_error = str(error)
                await leader.ends_within(_RETRY_BACKOFF)
            if leader.ended_by_bug and self._last_offset >= 0:
                self._poison_offset = self._last_offset if self._last_offset <= self._suspect_until else None
                self._suspect_until = max(self._suspect_until, self._last_offset)

    async def _consume_for_term(self, leader: Leader) -> bool:
        """Consume until the term ends. Returns False if this kind of log has no requests topic."""
        blocking, self._rejected, self._last_offset = self._runtime.run_blocking, None, -1
        reader = await blocking(self._server.log.request_reader)
        if reader is None:
            return False
        try:
            if opened := topic_opened_event(leader.cluster, reader.topic_range):
                if opened.problem:
                    log.warning("%s", opened.problem)
                    self._suspect_until, self._poison_offset = -1, None
                leader.record([opened])
            await blocking(partial(reader.seek, leader.cluster.request_topic.offset))
            while self._server.leader is leader and not self._server.stopping:
                await self._consume_batch(leader, reader)
        finally:
            await blocking(reader.close)
        return True

    async def _consume_batch(self, leader: Leader, reader: RequestReader) -> None:
        clock, topic = self._runtime.elapsed, reader.topic_range.topic
        records = await self._runtime.run_blocking(partial(reader.read, _READ_WAIT))
        self._last_error, slice_ends = "", clock() + _TIME_SLICE
        if self._schemas:
            self._schemas.start_batch(record.value for record in records)
        for record in records:
            if leader.uncommitted > MAX_UNCOMMITTED // 4:
                await leader.wait_until_durable()
            while not await self._consume(leader, record, topic):
                leader.require_writable()
            if record.offset <= self._suspect_until:
                await leader.wait_until_durable()
                self._last_offset = -1
            if clock() >= slice_ends:
                await asyncio.sleep(0)
                slice_ends = clock() + _TIME_SLICE
        if self._rejected:
            due = self._rejected.opened_at + _MAX_REJECTION_DELAY if records else self._next_rejection_event_at
            if clock() >= due:
                self._log_rejected(leader, topic)

    async def _consume(self, leader: Leader, record: RequestRecord, topic: str) -> bool:
        """Decide or reject a record. Returns False, after a short wait, if its schema has yet to be fetched."""
        server, offset, schemas = self._server, record.offset, self._schemas
        try:
            now, clock = max(self._runtime.now(), leader.cluster.time), self._runtime.clock
            incoming = authenticate_record(
                record.value,
                leader.cluster,
                server.keys,
                server.settings.auth,
                now,
                clock,
                schemas.get if schemas else None,
            )
        except SchemaPendingError as pending:
            assert schemas
            await schemas.fetch(pending.schema_id, _READ_WAIT)
            return False
        except UnreadableError as error:
            self._reject(offset, str(error))
            return True
        except Exception:
            log.exception("The record at offset %d of %s could not be read.", offset, topic)
            self._reject(offset, _INTERNAL_ERROR)
            return True
        request = incoming.request
        if isinstance(request, _MAY_NEED_FILES) or (isinstance(request, SubmitRequest) and request.spec.launch.files):
            # If the stored files cannot be listed, the submission is refused below because they seem missing.
            with suppress(LogError):
                await self._files.load()
        leader.require_writable()
        self._log_rejected(leader, topic)
        self._last_offset = offset
        try:
            if offset == self._poison_offset:
                raise ClewError(_INTERNAL_ERROR)
            self._execute(leader, incoming, offset)
        except ClewError as error:
            self._refuse(leader, incoming, offset, error)
        except Exception:
            log.exception("The request at offset %d of %s could not be decided.", offset, topic)
            self._refuse(leader, incoming, offset, ClewError(_INTERNAL_ERROR))
        return True

    def _execute(self, leader: Leader, incoming: AuthenticatedRequest, offset: int) -> None:
        request, caller, cluster = incoming.request, incoming.caller, leader.cluster
        incoming.require_valid()
        # The digest of a request must not change when its record gains a field, or a retry would be a conflict.
        fields = compatible_plain(structs.replace(request, user=""))
        content = json.encode([type(request).__name__, fields], order="sorted")
        digest = self._server.keys.digest(f"request of {caller.user}", content)
        accepted = partial(RequestAccepted, *_outcome_fields(incoming, offset), digest)
        if earlier := cluster.request_topic.accepted(caller.user, request.request_id):
            if earlier.digest != digest:
                raise ConflictError(
                    f'The request id "{request.request_id}" was already used for a different request. Use a new one.'
                )
            command, application_id, reservation_id = None, earlier.application_id, earlier.reservation_id
        else:
            command, application_id, reservation_id = self._command(leader, incoming)
        leader.execute(AcceptRequest(command, accepted(application_id, reservation_id)), caller, request.request_id)

    def _command(self, leader: Leader, incoming: AuthenticatedRequest) -> tuple[Command[Any], str | None, str | None]:
        """The request's command, and the ids of the application and the reservation that it concerns."""
        request: PlainRequest = incoming.request
        match request:
            case requests.SubmitRequest(spec=spec, env=env):
                submit = self._submissions.command_for(Submit(spec, env, None, request.request_id), incoming.caller)
                return submit, submit.submitted_id(leader.cluster, incoming.caller), None
            case requests.RerunRequest(application_id=app, failed=failed):
                rerun = self._reruns.command_for(Rerun(app, failed, None, request.request_id), incoming.caller)
                return rerun, rerun.submitted_id(leader.cluster, incoming.caller), None
            case requests.KillTaskRequest(application_id=app, task=task, reason=reason):
                return KillTask(app, task, reason), str(ApplicationId(app)), None
            case requests.KillRequest(application_id=app, reason=reason):
                return KillApplication(app, reason), str(ApplicationId(app)), None
            case requests.MoveRequest(application_id=app, queue=queue):
                return MoveApplication(app, queue), str(ApplicationId(app)), None
            case requests.ResizeRequest(container_id=container):
                resize = ResizeContainer(container, request.resource, request.version, request.force)
                return resize, str(ContainerId(container).application_id), None
            case requests.SubmitReservationRequest(queue=queue, definition=definition):
                reservation = leader.ids.issue(ReservationId)
                return SubmitReservation(reservation, queue, definition), None, reservation
            case requests.UpdateReservationRequest(reservation_id=reservation, definition=definition):
                return UpdateReservation(reservation, definition), None, str(ReservationId(reservation))
            case requests.DeleteReservationRequest(reservation_id=reservation):
                return DeleteReservation(reservation), None, str(ReservationId(reservation))
            case requests.AddScheduleRequest():
                add = AddSchedule(request.schedule, request.timetable, request.spec, request.env, request.replace)
                return self._schedules.command_to_add(add, incoming.caller), None, None
            case requests.PauseScheduleRequest(schedule=schedule, reason=reason):
                return PauseSchedule(schedule, reason), None, None
            case requests.ResumeScheduleRequest(schedule=schedule):
                return self._schedules.command_to_resume(ResumeSchedule(schedule), incoming.caller), None, None
            case requests.RunScheduleRequest(schedule=schedule):
                return *self._schedules.command_to_run(RunSchedule(schedule, request.request_id), incoming.caller), None
            case requests.RemoveScheduleRequest(schedule=schedule):
                return RemoveSchedule(schedule), None, None
        raise TypeError(f"Nothing handles {type(request).__name__}.")

    def _refuse(self, leader: Leader, incoming: AuthenticatedRequest, offset: int, error: ClewError) -> None:
        """Log the refusal. If the term has ended, this raises instead, and the next leader retries the record."""
        refusal = Refusal.of(error)
        event = RequestRefused(*_outcome_fields(incoming, offset), refusal.error, refusal.message[:_MAX_MESSAGE_LENGTH])
        leader.record([event], incoming.caller.actor, incoming.request.request_id)
        self._server.metrics.refusals.labels(refusal.error).inc()

    def _reject(self, offset: int, reason: str) -> None:
        self._rejected = self._rejected or _RejectedRange(offset, self._runtime.elapsed())
        self._rejected.last = offset
        self._rejected.reasons[reason] += 1
        self._server.metrics.refusals.labels(UnreadableError.__name__).inc()

    def _log_rejected(self, leader: Leader, topic: str) -> None:
        if rejected := self._rejected:
            leader.record([RecordsRefused(topic, rejected.first, rejected.last, dict(rejected.reasons))])
            self._rejected, self._next_rejection_event_at = None, self._runtime.elapsed() + _MIN_REJECTION_INTERVAL


def _outcome_fields(incoming: AuthenticatedRequest, offset: int) -> tuple[str, int, str, str, Seal | None]:
    request = incoming.request
    return request.request_id, offset, type(request).__name__, incoming.caller.user, incoming.seal


def topic_opened_event(cluster: Cluster, topic_range: TopicRange) -> RequestTopicOpened | None:
    """The event that says where to start reading, or None if the topic is as the last leader left it."""
    logged, (topic, topic_id, start, end) = cluster.request_topic, topic_range
    offset, lost = start, "Send again any request that has no outcome."
    if not logged.cluster_id:
        problem = f"Topic {topic} had lost its first {start:,} records before it was read. {lost}" if start else None
    elif cluster.id != logged.cluster_id:
        offset = end
        problem = f"The log was restored, so the records that {topic} held are ignored. {lost}" if end else None
    elif topic_id != logged.topic_id:
        problem = (
            f"Topic {topic} was deleted and made again, and the old one was read to offset {logged.offset}. {lost}"
        )
    elif logged.offset < start:
        problem = f"Topic {topic} was truncated: offsets {logged.offset} to {start - 1} went unread. {lost}"
    elif logged.offset > end:
        offset, problem = end, f"Topic {topic} was truncated: it was read to offset {logged.offset}, and ends at {end}."
    else:
        return None
    return RequestTopicOpened(topic, topic_id, offset, problem)
