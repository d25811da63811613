"""What has been taken from the topic of requests, and what came of it.

Each outcome names its record's offset, so one commit holds a request's effects and the fact that it was read.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from clew.core.commands.base import Command, Instruction
from clew.core.events.base import Event
from clew.core.values.units import DAY

if TYPE_CHECKING:
    from clew.core.access.caller import Caller
    from clew.core.state.cluster import Cluster

REMEMBERED = 10_000
"""At least so many of the latest outcomes are remembered, and at most twice as many."""
LONGEST_LIFE = DAY
"""Of a sealed request."""


class Seal(Struct, frozen=True):
    """What tells one sealed record from every other."""

    token_id: str
    nonce: str
    """In hexadecimal."""
    sent_time: int

    @property
    def name(self) -> str:
        return f"{self.token_id} {self.nonce}"


class Obeyed(Struct, frozen=True, array_like=True):
    digest: str
    application_id: str | None
    reservation_id: str | None


class Memory(Struct):
    count: int = 0
    obeyed: dict[str, Obeyed] = {}
    """By user and request id."""
    seals: dict[str, None] = {}
    """Not a set, whose order would make snapshots of one state differ."""
    latest: dict[str, int] = {}
    """By token, the latest `sent_time` among the seals."""


class Intake(Struct):
    """How far the leader has read, and enough of what it read that nothing is obeyed twice."""

    cluster_id: str = ""
    topic_id: str = ""
    offset: int = 0
    """Of the next record."""
    newer: Memory | None = None
    older: Memory | None = None
    forgotten: dict[str, int] = {}
    """By token, the latest `sent_time` among the seals that have left memory."""

    def obeyed(self, user: str, request_id: str) -> Obeyed | None:
        key = _key(user, request_id)
        return next((each.obeyed[key] for each in (self.newer, self.older) if each and key in each.obeyed), None)

    def has_taken(self, seal: Seal) -> bool:
        return any(each and seal.name in each.seals for each in (self.newer, self.older))

    def may_have_forgotten(self, seal: Seal, now: int) -> bool:
        return seal.sent_time <= max(self.forgotten.get(seal.token_id, 0), now - LONGEST_LIFE)

    def make_room(self, now: int) -> Memory:
        """The memory that takes one more outcome."""
        if self.newer is None or self.newer.count >= REMEMBERED:
            for token_id, sent_time in self.older.latest.items() if self.older else ():
                self.forgotten[token_id] = max(self.forgotten.get(token_id, 0), sent_time)
            # The log's time may be far ahead of the senders' clocks, by which their seals are still valid.
            oldest = min(now, max(self.forgotten.values(), default=0)) - LONGEST_LIFE
            self.forgotten = {token: time for token, time in self.forgotten.items() if time > oldest}
            self.older, self.newer = self.newer, Memory()
        self.newer.count += 1
        return self.newer


def _key(user: str, request_id: str) -> str:
    return f"{user} {request_id}"


class RequestTopicOpened(Event, frozen=True):
    """A leader began to read the topic of requests, or found that it could not go on where the last had stopped."""

    topic: str
    topic_id: str
    """Kafka's id for the topic, which changes if it is made again."""
    offset: int
    """Of the first record that will be read."""
    problem: str | None
    """Why requests may have been lost. Null the first time."""

    def apply(self, cluster: Cluster) -> None:
        intake = cluster.intake
        intake.cluster_id, intake.topic_id, intake.offset = cluster.id, self.topic_id, self.offset


class _RequestDecided(Event, frozen=True):
    request_key: str
    """The request's id."""
    offset: int
    """Of its record on the topic of requests."""
    request: str
    """The name of its schema."""
    user: str
    seal: Seal | None
    """Null for a plain request."""

    def remember(self, cluster: Cluster) -> Memory:
        cluster.intake.offset = self.offset + 1
        memory = cluster.intake.make_room(cluster.time)
        if seal := self.seal:
            memory.seals[seal.name] = None
            memory.latest[seal.token_id] = max(memory.latest.get(seal.token_id, 0), seal.sent_time)
        return memory


class RequestAccepted(_RequestDecided, frozen=True):
    """A producer's request was obeyed. Its effects, if it had any, are the events before this in its decision."""

    digest: str
    """A keyed hash of its content, which tells a retry from another request under the same id."""
    application_id: str | None
    """The application that it made or concerned."""
    reservation_id: str | None
    """The reservation that it made or concerned."""

    def apply(self, cluster: Cluster) -> None:
        obeyed = Obeyed(self.digest, self.application_id, self.reservation_id)
        self.remember(cluster).obeyed[_key(self.user, self.request_key)] = obeyed


class RequestRefused(_RequestDecided, frozen=True):
    """A producer's request was not obeyed. Nothing changed, and its id may be used again."""

    error: str
    """The name of the error's class."""
    message: str

    def apply(self, cluster: Cluster) -> None:
        self.remember(cluster)


class RecordsRefused(Event, frozen=True):
    """A run of records on the topic of requests could not be read as anyone's requests. Nothing changed."""

    topic: str
    first_offset: int
    last_offset: int
    reasons: dict[str, int]
    """How many of the records were refused for each reason."""

    def apply(self, cluster: Cluster) -> None:
        cluster.intake.offset = self.last_offset + 1


class AcceptRequest(Instruction, frozen=True):
    """A command and the word that it was obeyed, as one decision."""

    command: Command[Any]
    outcome: RequestAccepted

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        yield from self.command.decide(cluster, caller, now)
        yield self.outcome
