"""Queries about the log itself, and about long periods of it. Times are epoch milliseconds."""

from enum import StrEnum
from typing import Any, TypeVar

from msgspec import Struct

from clew.core.containers.reports import ContainerReport
from clew.core.errors import InvalidRequestError
from clew.core.scheduling.reasons import Reason
from clew.core.values.request import Request

R = TypeVar("R")

EVENTS_PAGE = 1_000
MAX_EVENTS_PAGE = 10_000
MAX_BUCKETS = 2_000
SEALED = "sealed"
SEALED_FIELD = "sealed_env"
"""The one encrypted field that events have. Readers get the word `SEALED` in place of its value."""
WAITED = "Waited"


class HistoryQuery(Request[R], frozen=True):
    """A query that is answered from the log, not from one state. Like any query, it can be as of a past time."""

    may_be_slow = True


class EventReport(Struct, frozen=True, kw_only=True):
    """An event. Its own fields can be read from the report too, as in `event.application_id`."""

    position: int
    time: int
    type: str
    actor: str
    epoch: int
    request_id: str | None
    subject: str
    sentence: str
    """What happened, in words."""
    fields: dict[str, Any]
    """The event's own fields. An encrypted value that is not empty is replaced by the word `sealed`."""

    def __getattr__(self, name: str) -> Any:
        if name != "fields" and name in self.fields:
            return self.fields[name]
        raise AttributeError(f"{self.type} has no field {name}.")

    def as_dict(self) -> dict[str, Any]:
        """The header and the event's own fields, side by side."""
        header = {name: getattr(self, name) for name in ("position", "time", "type", "actor", "epoch", "request_id")}
        return header | {name: value for name, value in self.fields.items() if name not in header}


class EventPage(Struct, frozen=True):
    events: list[EventReport]
    """Oldest first."""
    position: int
    """How far the log has been searched. For the next page, send it as `after`, or with `newest` as `before`."""
    more: bool
    """Whether some of the log has yet to be searched. If so, even an empty page is not the last."""


class EventSearch(HistoryQuery[R], frozen=True, kw_only=True):
    """The filters that listing and counting share. Only events that the caller may see can match."""

    after: int = 0
    before: int | None = None
    """Positions in the log. Both bounds are exclusive."""
    types: tuple[str, ...] = ()
    subject: str | None = None
    """An id, a node or a queue.

    An application's events include those of its containers. A node's include the grant and the end of each container.
    """
    search: str | None = None
    """Like `subject`, but also matches part of the name or the id of an application or a reservation."""
    actor: str | None = None
    since: int | None = None
    until: int | None = None


class ListEvents(EventSearch[EventPage], frozen=True, kw_only=True):
    """One page of the events that pass every filter given."""

    limit: int = EVENTS_PAGE
    newest: bool = False
    """Return the last events that match, instead of the first."""
    wait_ms: int = 0
    """How long to wait for an event if none matches yet. A server waits 30 seconds at most."""


class EventCount(Struct, frozen=True):
    count: int
    exact: bool
    """False if the count stopped early to bound its cost. At least this many events then match."""


class CountEvents(EventSearch[EventCount], frozen=True, kw_only=True):
    """How many events pass every filter given."""


class ListLostContainers(HistoryQuery[list[ContainerReport]], frozen=True):
    """The containers that ended because their node was lost, rebooted, drained or faulty, newest first.

    Those of applications that the caller may not view are left out.
    """

    node: str
    limit: int = EVENTS_PAGE


class AuditLine(Struct, frozen=True):
    position: int
    time: int
    actor: str
    type: str
    """The event's type, or `Waited` for a line that says what an application was waiting for."""
    sentence: str


class Audit(Struct, frozen=True):
    subject: str
    """The full id, node name or queue path."""
    kind: str
    """application, container, node, queue, reservation, schedule, or other."""
    lines: list[AuditLine]
    """Oldest first."""
    omitted: int = 0
    """How many events were left out because the audit trail is longer than the limit."""


class GetAudit(HistoryQuery[Audit], frozen=True):
    """The audit trail of an application, a container, a node, a queue, a reservation, a schedule or a token."""

    subject: str
    limit: int = EVENTS_PAGE
    """The maximum number of the subject's own events: half from the start of the trail, and half from its end."""


class UsageKey(StrEnum):
    USER = "user"
    QUEUE = "queue"
    APP = "app"
    TAG = "tag"


def usage_keys(by: str) -> tuple[UsageKey, ...]:
    """The keys in text such as `queue,user`."""
    try:
        return tuple(dict.fromkeys(UsageKey(word.strip().lower()) for word in by.split(",")))
    except ValueError:
        raise InvalidRequestError(
            f'Usage cannot be added up by "{by[:80]}". Give one or more of {", ".join(UsageKey)}, with commas.'
        ) from None


class UsageReport(Struct, frozen=True):
    key: str
    """A user, a leaf queue, an application, or a tag in lower case (empty for no tag). Several have commas between."""
    vcore_seconds: float
    memory_mb_seconds: float
    named_seconds: dict[str, float] = {}
    """For GPUs and other named resources."""
    cpu_seconds: float | None = None
    """The CPU time that its finished containers really used. Null if none of them was measured."""
    measured_vcore_seconds: float = 0.0
    """The part of `vcore_seconds` that was held by the containers in `cpu_seconds`."""
    peak_memory_mb_seconds: float | None = None
    """Each finished container's peak memory, times how long it was held. Null if none of them was measured."""
    measured_memory_mb_seconds: float = 0.0
    """The part of `memory_mb_seconds` that was held by the containers in `peak_memory_mb_seconds`."""
    keys: tuple[str, ...] = ()
    """The parts of `key`, if usage was added up by more than one."""


class GetUsage(HistoryQuery[list[UsageReport]], frozen=True):
    """Resource-seconds within a time window, sorted by vcore-seconds, largest first."""

    by: str = UsageKey.USER.value
    """One or more of `user`, `queue`, `tag` and `app`, with commas. An application counts in full under each tag."""
    since: int | None = None
    until: int | None = None


class MeanUse(Struct, frozen=True):
    vcores: float
    memory_mb: float


class UseOverTime(Struct, frozen=True):
    times: list[int]
    """Where the buckets begin, and then where the last one ends."""
    queues: dict[str, list[MeanUse]]
    """For each leaf queue that used anything in the window, its mean use in each bucket."""
    capacity: list[MeanUse] = []
    waiting: list[MeanUse] = []
    """What was asked for and not yet granted, in the whole cluster."""


class GetUseOverTime(HistoryQuery[UseOverTime], frozen=True):
    """Each leaf queue's use in equal buckets of a window. By default the window is from the first event until now."""

    since: int | None = None
    until: int | None = None
    buckets: int = 100


class WaitingPeak(Struct, frozen=True):
    """The most of one resource type that was asked for and not yet granted at one time, in the whole cluster."""

    resource: str
    amount: int
    """The peak of the whole window. It does not depend on the buckets."""
    time: int
    """When the peak was first reached within the window."""
    times: list[int]
    """Where the buckets begin, and then where the last one ends."""
    amounts: list[int]
    """The peak of each bucket."""


class GetWaitingPeak(HistoryQuery[WaitingPeak], frozen=True):
    """The peak of waiting work within a window. By default the window is from the first event until now."""

    resource: str = "vcores"
    """vcores or memory_mb."""
    since: int | None = None
    until: int | None = None
    buckets: int = 1


class LogSpan(Struct, frozen=True):
    first_time: int
    last_time: int
    """Both are 0 for an empty log."""
    position: int
    """The position of the last event."""


class GetLogSpan(HistoryQuery[LogSpan], frozen=True):
    """When the log's first and last events happened."""


class ListWaits(HistoryQuery[list[Reason]], frozen=True):
    """What an application has waited for, oldest first. It completes `Explain` for one that has ended."""

    application_id: str


class GetDecisionEnd(HistoryQuery[int], frozen=True):
    """The position of the last event of the decision that `position` is in: the first state that includes that event.

    A position past the end of the log is returned unchanged.
    """

    position: int


class Problem(Struct, frozen=True):
    first: int | None
    last: int | None
    """The range of positions that may be damaged. Both are null if only a cache is at fault."""
    message: str


class Verification(Struct, frozen=True, kw_only=True):
    ok: bool
    cluster_id: str
    position: int
    """How far the log could be replayed."""
    head: str
    """The hash of every event up to the position."""
    marked: int
    """The position of the log's last checksum that matched."""
    earlier_head_position: int | None
    """The position at which the log's hash was the `head` in the request."""
    caches: int
    """How many cache files were compared with the replay."""
    problems: list[Problem]


class VerifyLog(HistoryQuery[Verification], frozen=True, kw_only=True):
    """Replay the whole log, and check its transitions, invariants, checksums and caches. For administrators."""

    head: str | None = None
    """A hash from an earlier verification, to prove that nothing before it has changed."""
    every_decision: bool = False
    """Recompute every running total after each decision, however large the state is."""
