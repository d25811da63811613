"""Turns replayed decisions into the records of the published topics. It does no I/O."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from clew.adapters.history.replica import Replica, StoredDecision
from clew.adapters.publisher.encoding import Value
from clew.adapters.publisher.topics import REPORT_TOPICS, TRANSITIONS, UNPUBLISHED_FIELDS, Topic
from clew.adapters.serialization import to_plain
from clew.core.queries.changed_reports import ChangedReport, ReportTracker
from clew.core.queries.transitions import Transition, TransitionRecorder


class Update(NamedTuple):
    topic: Topic
    key: str
    value: Value | None
    """None deletes the key: a tombstone."""


class Projection:
    """Observes a replica, from the position at which it is now."""

    def __init__(self, replica: Replica) -> None:
        self.oldest_time: int | None = None
        """The time of the oldest decision since the last `take`."""
        self._recorder, self._tracker = TransitionRecorder(replica.cluster), ReportTracker(replica.cluster)
        self._transitions: list[Transition] = []
        replica.observer = self

    def before(self, decision: StoredDecision) -> None:
        self.oldest_time = self.oldest_time or decision[0][0].time
        self._tracker.before([entry.event for entry, _ in decision])

    def after(self, decision: StoredDecision) -> None:
        transitions = self._recorder.take()
        self._tracker.after([entry.event for entry, _ in decision], transitions)
        self._transitions += transitions

    def take(self, expired_until: int = 0) -> Iterator[Update]:
        """The updates since the last call. Work that had finished by `expired_until` is deleted, and not reported.

        Each value is made when it is read, since one decision can change every report.
        """
        transitions, reports = self._transitions, self._tracker.take()
        self._transitions, self.oldest_time = [], None
        return chain(
            (Update(TRANSITIONS, each.id, to_plain(each)) for each in transitions),
            (Update(REPORT_TOPICS[each.kind], each.id, _value(each, expired_until)) for each in reports),
        )


def _value(changed: ChangedReport, expired_until: int) -> Value | None:
    if changed.report is None or 0 < getattr(changed.report, "finish_time", 0) <= expired_until:
        return None
    value = {"position": changed.position, "truncated": False, **to_plain(changed.report)}
    for name in UNPUBLISHED_FIELDS:
        value.pop(name, None)
    return value
