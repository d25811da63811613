"""The leader decides what producers write to the topic of requests: each record once, and in order.

The offset to go on from is part of the logged state, so a new leader needs nothing else, and Kafka's consumer groups
are not used. No record, whatever it holds, may keep the next one waiting.
"""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import json, structs

from clew.adapters.api_contract.errors import Refusal
from clew.adapters.api_contract.requests import Submit
from clew.adapters.format_levels import compatible_plain
from clew.adapters.log.interface import RequestReader, RequestRecord, TopicRange
from clew.adapters.producer import requests
from clew.adapters.producer.requests import PlainRequest, SubmitRequest, UnreadableError
from clew.adapters.server.handlers.files import FileStore
from clew.adapters.server.handlers.submissions import SubmissionHandlers
from clew.adapters.server.leader import MAX_UNCOMMITTED, Leader
from clew.adapters.server.request_auth import Sent, identify
from clew.adapters.server.server import Server
from clew.adapters.server.watchers import EVERYTHING
from clew.core.applications.commands import KillApplication, MoveApplication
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
from clew.core.state.cluster import Cluster

log = logging.getLogger(__name__)

_READ_WAIT = 0.25
_RETRY_BACKOFF = 0.5
_TURN = 0.005
"""Seconds for which requests are decided before anything else is served."""
_BETWEEN_RUNS = 5.0
_LONGEST_RUN = 60.0
_LONGEST_MESSAGE = 1_000
_OWN_FAULT = "The server met a fault of its own with this request. Its log has the details."


class _Run:
    """Refused records, held so that a flood or a trickle of them makes few events. A new leader reads them again."""

    def __init__(self, offset: int, began: float) -> None:
        self.first = self.last = offset
        self.began = began
        self.reasons: Counter[str] = Counter()


class RequestConsumer:
    def __init__(self, server: Server, submissions: SubmissionHandlers, files: FileStore) -> None:
        self._server, self._submissions, self._files, self._runtime = server, submissions, files, server.runtime
        self._run: _Run | None = None
        self._next_run_at = 0.0
        self._trouble = ""
        # A request that trips a bug would end every term in turn. So after such an end, the offsets that had been
        # taken are suspects, and each is committed alone. One that then ends a term is the culprit, and is refused.
        self._taken = self._suspect_to = -1
        self._culprit: int | None = None

    async def run(self) -> None:
        """Until the server is stopped."""
        server = self._server
        while not server.stopping:
            if (leader := server.leader) is None:
                await server.watchers.wait(EVERYTHING, _READ_WAIT)
                continue
            try:
                if not await self._serve(leader):
                    return
            except Exception as error:
                bug = not isinstance(error, ClewError)
                # The leader speaks of its own troubles.
                if (bug or isinstance(error, LogError)) and str(error) != self._trouble:
                    log.warning("Requests from producers must wait. %s", error, exc_info=bug)
                self._trouble = str(error)
                await leader.ends_within(_RETRY_BACKOFF)
            if leader.broke and self._taken >= 0:
                self._culprit = self._taken if self._taken <= self._suspect_to else None
                self._suspect_to = max(self._suspect_to, self._taken)

    async def _serve(self, leader: Leader) -> bool:
        """Until the term ends. False if this kind of log has no topic of requests."""
        blocking, self._run, self._taken = self._runtime.run_blocking, None, -1
        inbox = await blocking(self._server.log.request_reader)
        if inbox is None:
            return False
        try:
            if opened := opening(leader.cluster, inbox.topic_range):
                if opened.problem:
                    log.warning("%s", opened.problem)
                    self._suspect_to, self._culprit = -1, None
                leader.record([opened])
            await blocking(partial(inbox.seek, leader.cluster.request_topic.offset))
            while self._server.leader is leader and not self._server.stopping:
                await self._take_batch(leader, inbox)
        finally:
            await blocking(inbox.close)
        return True

    async def _take_batch(self, leader: Leader, inbox: RequestReader) -> None:
        clock, topic = self._runtime.elapsed, inbox.topic_range.topic
        arrivals = await self._runtime.run_blocking(partial(inbox.read, _READ_WAIT))
        self._trouble, turn_ends = "", clock() + _TURN
        for arrival in arrivals:
            if leader.uncommitted > MAX_UNCOMMITTED // 4:
                await leader.wait_until_durable()
            await self._take(leader, arrival, topic)
            if arrival.offset <= self._suspect_to:
                await leader.wait_until_durable()
                self._taken = -1
            if clock() >= turn_ends:
                await asyncio.sleep(0)
                turn_ends = clock() + _TURN
        if self._run and clock() >= (self._run.began + _LONGEST_RUN if arrivals else self._next_run_at):
            self._close_run(leader, topic)

    async def _take(self, leader: Leader, arrival: RequestRecord, topic: str) -> None:
        server, offset = self._server, arrival.offset
        try:
            now, clock = max(self._runtime.now(), leader.cluster.time), self._runtime.clock
            sent = identify(arrival.value, leader.cluster, server.keys, server.settings.auth, now, clock)
        except UnreadableError as error:
            self._extend_run(offset, str(error))
            return
        except Exception:
            log.exception("The record at offset %d of %s could not be read.", offset, topic)
            self._extend_run(offset, _OWN_FAULT)
            return
        request = sent.request
        if isinstance(request, SubmitRequest) and request.spec.launch.files:
            # If the files cannot be listed, the submission is refused for want of them.
            with suppress(LogError):
                await self._files.load()
        leader.require_writable()
        self._close_run(leader, topic)
        self._taken = offset
        try:
            if offset == self._culprit:
                raise ClewError(_OWN_FAULT)
            self._obey(leader, sent, offset)
        except ClewError as error:
            self._refuse(leader, sent, offset, error)
        except Exception:
            log.exception("The request at offset %d of %s could not be decided.", offset, topic)
            self._refuse(leader, sent, offset, ClewError(_OWN_FAULT))

    def _obey(self, leader: Leader, sent: Sent, offset: int) -> None:
        request, caller, cluster = sent.request, sent.caller, leader.cluster
        sent.require_valid()
        # The digest of a request must not change when its record gains a field, or a retry would be a conflict.
        fields = compatible_plain(structs.replace(request, user=""))
        content = json.encode([type(request).__name__, fields], order="sorted")
        digest = self._server.keys.digest(f"request of {caller.user}", content)
        accepted = partial(RequestAccepted, *_heading(sent, offset), digest)
        if earlier := cluster.request_topic.accepted(caller.user, request.request_id):
            if earlier.digest != digest:
                raise ConflictError(
                    f'The request id "{request.request_id}" was already used for a different request. Use a new one.'
                )
            leader.record([accepted(earlier.application_id, earlier.reservation_id)], caller.actor, request.request_id)
        else:
            command, application_id, reservation_id = self._command(leader, sent)
            leader.execute(AcceptRequest(command, accepted(application_id, reservation_id)), caller, request.request_id)

    def _command(self, leader: Leader, sent: Sent) -> tuple[Command[Any], str | None, str | None]:
        """With the application and the reservation that it concerns."""
        request: PlainRequest = sent.request
        match request:
            case requests.SubmitRequest(spec=spec, env=env):
                submit = self._submissions.command_for(Submit(spec, env, None, request.request_id), sent.caller)
                earlier = submit.earlier(leader.cluster, sent.caller)
                return submit, earlier.id if earlier else submit.application_id, None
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
        raise TypeError(f"Nothing handles {type(request).__name__}.")

    def _refuse(self, leader: Leader, sent: Sent, offset: int, error: ClewError) -> None:
        """If the error was that the term has ended, this raises it again, and the next leader takes the record."""
        refusal = Refusal.of(error)
        event = RequestRefused(*_heading(sent, offset), refusal.error, refusal.message[:_LONGEST_MESSAGE])
        leader.record([event], sent.caller.actor, sent.request.request_id)
        self._server.metrics.refusals.labels(refusal.error).inc()

    def _extend_run(self, offset: int, reason: str) -> None:
        self._run = self._run or _Run(offset, self._runtime.elapsed())
        self._run.last = offset
        self._run.reasons[reason] += 1
        self._server.metrics.refusals.labels(UnreadableError.__name__).inc()

    def _close_run(self, leader: Leader, topic: str) -> None:
        if run := self._run:
            leader.record([RecordsRefused(topic, run.first, run.last, dict(run.reasons))])
            self._run, self._next_run_at = None, self._runtime.elapsed() + _BETWEEN_RUNS


def _heading(sent: Sent, offset: int) -> tuple[str, int, str, str, Seal | None]:
    return sent.request.request_id, offset, type(sent.request).__name__, sent.caller.user, sent.seal


def opening(cluster: Cluster, extent: TopicRange) -> RequestTopicOpened | None:
    """None if the topic is as the last leader left it."""
    intake, (topic, topic_id, start, end) = cluster.request_topic, extent
    offset, lost = start, "Send again any request that has no outcome."
    if not intake.cluster_id:
        problem = f"Topic {topic} had lost its first {start:,} records before it was read. {lost}" if start else None
    elif cluster.id != intake.cluster_id:
        offset = end
        problem = f"The log was restored, so the records that {topic} held are not obeyed. {lost}" if end else None
    elif topic_id != intake.topic_id:
        problem = (
            f"Topic {topic} was deleted and made again, and the old one was read to offset {intake.offset}. {lost}"
        )
    elif intake.offset < start:
        problem = f"Topic {topic} was truncated: offsets {intake.offset} to {start - 1} went unread. {lost}"
    elif intake.offset > end:
        offset, problem = end, f"Topic {topic} was truncated: it was read to offset {intake.offset}, and ends at {end}."
    else:
        return None
    return RequestTopicOpened(topic, topic_id, offset, problem)
