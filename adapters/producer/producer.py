"""`Producer`: controls a cluster through Kafka, with no connection to its servers."""

import os
import secrets
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from getpass import getuser
from typing import Any, NamedTuple, Self

from clew.adapters.api_contract import timestamps
from clew.adapters.api_contract.requests import MAX_REQUEST_BYTES
from clew.adapters.client.schedules import checked_timetable
from clew.adapters.client.submission import Submission, local_files
from clew.adapters.home import Home
from clew.adapters.log.kafka import topics
from clew.adapters.log.kafka.client_factory import (
    REQUEST_TIMEOUT_SECONDS,
    BoundedProducer,
    Deadline,
    KafkaClientFactory,
)
from clew.adapters.log.urls import parse_kafka_url
from clew.adapters.producer import requests, sealing
from clew.adapters.producer.outcome_reader import Outcome, OutcomeReader, TrackedRequest, with_state
from clew.core.applications.spec import require_env
from clew.core.containers.commands import ContainerResourceDecrease, ContainerResourceIncrease
from clew.core.errors import AuthenticationError, InvalidRequestError, LogError, LogUnavailableError, WaitTimeoutError
from clew.core.events.base import Entry
from clew.core.request_topic.state import MAX_REQUEST_AGE
from clew.core.reservations.definition import ReservationDefinition
from clew.core.resources import Resource
from clew.core.schedules.definition import Timetable
from clew.core.values import limits
from clew.core.values.units import HOUR

_UNACKNOWLEDGED = 1_000
"""The most requests that are sent before Kafka has acknowledged them."""


class _Encoded(NamedTuple):
    request_id: str
    level: int
    value: bytes


class Producer:
    """Writes requests to a cluster's requests topic, where they wait for its leader. Thread-safe.

    Each method returns the request's id once Kafka holds it, and `wait` returns the outcome. `log` is a `kafka://` URL;
    the default is `CLEW_LOG`, or the log of this machine's server. With a token (by default `CLEW_TOKEN`), requests are
    encrypted and expire after `life_ms`. Without one they name `user`, which only `--auth simple` accepts. A producer
    that is given `cluster_id` needs no permission to read the events until it calls `wait`.
    """

    def __init__(
        self,
        log: str | None = None,
        *,
        token: str | None = None,
        user: str | None = None,
        cluster_id: str | None = None,
        life_ms: int = HOUR,
    ) -> None:
        home = Home()
        log = log or os.environ.get("CLEW_LOG") or home.read("log") or ""
        if not log.startswith("kafka://"):
            raise InvalidRequestError("A producer needs a log on Kafka: give kafka://HOST:PORT/CLUSTER, or use Client.")
        limits.require_range(life_ms, "A request's life in milliseconds", 1, MAX_REQUEST_AGE)
        user = user or os.environ.get("CLEW_USER")
        at_home = log == home.read("log") and not user
        token = (token or os.environ.get("CLEW_TOKEN") or (at_home and home.read("token")) or "").strip()
        self._token_id, self._life_ms = sealing.token_id_of(token), life_ms
        self._user = "" if token else user or getuser()
        if not token:
            limits.require_word(self._user, "The user's name")
        elif not self._token_id or not token.isascii():
            raise AuthenticationError("That is not a Clew token. Get one with `clew token create`.")
        brokers, self._cluster = parse_kafka_url(log)
        self._clients, self._topic = KafkaClientFactory(brokers), f"{self._cluster}.requests"
        self._kafka: BoundedProducer | None = None
        self._connecting = threading.Lock()
        with self._clients.translate_errors(), self._clients.admin() as admin:
            if not topics.exists(admin, self._topic):
                raise LogError(
                    f"Topic {self._topic} does not exist. Check the cluster's name, or start a server on it."
                )
        with ExitStack() as stack:
            self._outcomes = None if cluster_id else stack.enter_context(closing(self._follow(at_end=True)))
            if token and self._outcomes:
                cluster_id = self._outcomes.cluster_id()
            self._key = sealing.sealing_key(token, cluster_id or "") if token else None
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._disconnect(self._kafka)
        self._resources.close()

    def submit(self, submission: Submission, *, request_id: str | None = None) -> str:
        """Submit an application. The outcome has its id."""
        return self._send_all([self._submission(submission, request_id)])[0]

    def submit_many(self, submissions: Iterable[Submission]) -> list[str]:
        """Submit applications without waiting for Kafka after each, and return their requests' ids in order.

        If one is invalid, none is sent. Give each a `request_id` if you might send them again.
        """
        return self._send_all([self._submission(each, None) for each in submissions])

    def _submission(self, submission: Submission, request_id: str | None) -> _Encoded:
        if local_files(submission) or submission.archives or submission.application_id:
            raise InvalidRequestError("A producer can neither ship files nor name an application's id. Use Client.")
        spec, env = submission.spec(), dict(submission.env)
        spec.require_valid()
        require_env(env)
        return self._encode(requests.SubmitRequest, request_id or submission.request_id, spec=spec, env=env)

    def kill(self, application_id: str, reason: str = "", *, request_id: str | None = None) -> str:
        return self._send(requests.KillRequest, request_id, application_id=application_id, reason=reason)

    def kill_task(self, application_id: str, task: int, reason: str = "", *, request_id: str | None = None) -> str:
        return self._send(requests.KillTaskRequest, request_id, application_id=application_id, task=task, reason=reason)

    def rerun(self, application_id: str, *, failed: bool = False, request_id: str | None = None) -> str:
        """Submit one of your applications again, or its tasks that did not succeed. The outcome has the new id."""
        return self._send(requests.RerunRequest, request_id, application_id=application_id, failed=failed)

    def move(self, application_id: str, queue: str, *, request_id: str | None = None) -> str:
        return self._send(requests.MoveRequest, request_id, application_id=application_id, queue=queue)

    def resize(
        self,
        container: str | ContainerResourceDecrease | ContainerResourceIncrease,
        capability: Resource | None = None,
        *,
        version: int | None = None,
        force: bool = False,
        request_id: str | None = None,
    ) -> str:
        """Resize a container, given its id and a size, or a decrease or increase. The node acts after the outcome."""
        if not isinstance(container, str):
            capability, container = container.capability, container.container_id
        if capability is None:
            raise InvalidRequestError("Say what size the container should have.")
        fields = {"container_id": container, "resource": capability, "version": version, "force": force}
        return self._send(requests.ResizeRequest, request_id, **fields)

    def submit_reservation(
        self, queue: str, definition: ReservationDefinition, *, request_id: str | None = None
    ) -> str:
        """Submit a reservation. The outcome has its id."""
        return self._send(requests.SubmitReservationRequest, request_id, queue=queue, definition=definition)

    def update_reservation(
        self, reservation_id: str, definition: ReservationDefinition, *, request_id: str | None = None
    ) -> str:
        kind = requests.UpdateReservationRequest
        return self._send(kind, request_id, reservation_id=reservation_id, definition=definition)

    def delete_reservation(self, reservation_id: str, *, request_id: str | None = None) -> str:
        return self._send(requests.DeleteReservationRequest, request_id, reservation_id=reservation_id)

    def add_schedule(
        self,
        name: str,
        timetable: Timetable | str,
        submission: Submission,
        *,
        replace: bool = False,
        request_id: str | None = None,
    ) -> str:
        """Add a schedule, as `Client.add_schedule` does."""
        if local_files(submission) or submission.archives:
            raise InvalidRequestError("A producer cannot ship files. Use Client.")
        timetable = checked_timetable(timetable, submission)
        fields = {"timetable": timetable, "spec": submission.spec(), "env": dict(submission.env), "replace": replace}
        return self._send(requests.AddScheduleRequest, request_id, schedule=name, **fields)

    def pause_schedule(self, schedule: str, reason: str = "", *, request_id: str | None = None) -> str:
        return self._send(requests.PauseScheduleRequest, request_id, schedule=schedule, reason=reason)

    def resume_schedule(self, schedule: str, *, request_id: str | None = None) -> str:
        return self._send(requests.ResumeScheduleRequest, request_id, schedule=schedule)

    def run_schedule(self, schedule: str, *, request_id: str | None = None) -> str:
        """Submit a schedule's job now. The outcome has the application's id."""
        return self._send(requests.RunScheduleRequest, request_id, schedule=schedule)

    def remove_schedule(self, schedule: str, *, request_id: str | None = None) -> str:
        return self._send(requests.RemoveScheduleRequest, request_id, schedule=schedule)

    def wait(self, request_id: str, timeout: float | None = 60) -> Outcome:
        """Wait for a request's outcome. If it was refused, raise the error that `Client` would raise.

        For a request that an earlier producer sent with the same token or user, this searches the whole log.
        """
        with self._reader_of(request_id) as (reader, tracked):
            return reader.wait(request_id, tracked, timeout)

    def wait_for_end(self, request_id: str, timeout: float | None = None) -> Outcome:
        """Like `wait`, but also wait until the request's application has ended. The outcome says how it ended.

        After `timeout` seconds, raise `WaitTimeoutError` and leave the application running.
        """
        deadline = Deadline(float("inf") if timeout is None else timeout)
        with ExitStack() as stack:
            reader, tracked = stack.enter_context(self._reader_of(request_id))
            outcome = reader.wait(request_id, tracked, timeout)
            if outcome.application_id is None:
                raise InvalidRequestError(f'Request "{request_id}" concerns no application. Use `wait`.')
            application = tracked.applications[outcome.application_id]
            if application.may_have_ended and application.end is None:
                reader = stack.enter_context(closing(self._follow(at_end=False)))
                application = reader.watch(outcome.application_id)
            if end := reader.wait_for_end(application, deadline.seconds):
                return with_state(outcome, end)
        raise WaitTimeoutError(f"{outcome.application_id} has not ended after {timeout:g} seconds.")

    @contextmanager
    def _reader_of(self, request_id: str) -> Iterator[tuple[OutcomeReader, TrackedRequest]]:
        """This producer's reader if it sent the request, and otherwise one that searches the whole log."""
        if self._outcomes and (tracked := self._outcomes.tracked(request_id)):
            yield self._outcomes, tracked
        else:
            with closing(self._follow(at_end=False)) as search:
                yield search, search.track(request_id)

    def _follow(self, *, at_end: bool) -> OutcomeReader:
        return OutcomeReader(self._clients, self._cluster, self._is_own, at_end=at_end)

    def _is_own(self, outcome: Entry) -> bool:
        """Whether an outcome is for this sender. Different users may use the same request id."""
        return bool(outcome.seal.token_id == self._token_id if outcome.seal else outcome.user == self._user)

    def _send(self, kind: type[requests.PlainRequest], request_id: str | None, **fields: Any) -> str:
        return self._send_all([self._encode(kind, request_id, **fields)])[0]

    def _encode(self, kind: type[requests.PlainRequest], request_id: str | None, **fields: Any) -> _Encoded:
        request_id = request_id or secrets.token_hex(12)
        limits.require_length(request_id, "The request id")
        request = kind(request_id=request_id, user=self._user, **fields)
        value = requests.encode(request)
        if self._key:
            now, nonce = timestamps.now(), secrets.token_bytes(sealing.NONCE_BYTES)
            value = requests.encode(sealing.seal(value, self._key, self._token_id, now, now + self._life_ms, nonce))
        if len(value) > MAX_REQUEST_BYTES:
            raise InvalidRequestError(
                f"The request is larger than the limit of {MAX_REQUEST_BYTES:,} bytes. Send less."
            )
        return _Encoded(request_id, requests.version_for(request).level, value)

    def _send_all(self, encoded: list[_Encoded]) -> list[str]:
        for start in range(0, len(encoded), _UNACKNOWLEDGED):
            some = encoded[start : start + _UNACKNOWLEDGED]
            tracked = [self._track(each) for each in some]
            try:
                for each, offset in zip(tracked, self._write([each.value for each in some]), strict=True):
                    each.offset = offset
            except LogUnavailableError as error:
                advice = (
                    f'The request may have been written, so send it again only with request_id="{some[0].request_id}".'
                    if len(encoded) == 1
                    else "Some requests may have been written, so send them again only if each has its own request_id."
                )
                raise LogUnavailableError(f"{error} {advice}") from error
        return [each.request_id for each in encoded]

    def _track(self, request: _Encoded) -> TrackedRequest:
        tracked = self._outcomes.track(request.request_id) if self._outcomes else TrackedRequest()
        tracked.level = request.level
        return tracked

    def _write(self, values: list[bytes]) -> list[int]:
        """Returns their offsets."""
        with self._clients.translate_errors():
            with self._connecting:
                kafka = self._kafka = self._kafka or self._clients.producer()
            try:
                sent = [kafka.send(self._topic, value, partition=0) for value in values]
                return [int(each.get(REQUEST_TIMEOUT_SECONDS).offset) for each in sent]
            except Exception:
                # Left alone, the library would go on sending it for minutes after the caller was told of a failure.
                self._disconnect(kafka)
                raise

    def _disconnect(self, kafka: BoundedProducer | None) -> None:
        with self._connecting:
            if kafka and kafka is self._kafka:
                self._kafka = None
                kafka.close()
