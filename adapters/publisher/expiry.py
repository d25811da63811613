"""`--keep-finished`: finds the work whose reports are due to be deleted.

A second reader trails the publisher through the log, and stops at the first end that is too recent. So memory does not
grow with the amount of finished work, and one position is all that a checkpoint needs.
"""

from collections import deque

from clew.adapters.avro.event_codec import decode, formats
from clew.adapters.avro.registry import PREFIX_BYTES
from clew.adapters.log.interface import Log
from clew.adapters.publisher.projection import Update
from clew.adapters.publisher.topics import REPORT_TOPICS
from clew.core.applications.events import ApplicationFinished
from clew.core.containers.events import ContainerFinished
from clew.core.events.base import Event
from clew.core.reservations.events import ReservationDeleted, ReservationDropped, ReservationExpired

_KIND_ENDED_BY: dict[type[Event], str] = {
    ApplicationFinished: "application",
    ContainerFinished: "container",
    ReservationDeleted: "reservation",
    ReservationDropped: "reservation",
    ReservationExpired: "reservation",
}
_MAX_EVENTS_PER_CALL = 10_000


class Expiry:
    def __init__(self, log: Log, position: int) -> None:
        self.position = position
        """Everything that had finished by this position has been deleted."""
        self.is_behind = False
        """Whether the last call of `take` left work that is already due."""
        self._reader = log.reader(after=position)
        self._unread: deque[bytes] = deque()

    def take(self, expired_until: int, published: int) -> list[Update]:
        """Tombstones for the work that had finished by the time `expired_until`, and by the position `published`."""
        tombstones, last = [], min(published, self.position + _MAX_EVENTS_PER_CALL)
        while self.position < last:
            if not self._unread:
                self._unread.extend(self._reader.read())
            if not self._unread:
                break
            value = self._unread[0]
            if kind := _KIND_ENDED_BY.get(formats()[value[:PREFIX_BYTES]].event):
                entry = decode(value, self.position + 1)
                if entry.time > expired_until:
                    break
                tombstones.append(Update(REPORT_TOPICS[kind], entry.event.subject, None))
            self._unread.popleft()
            self.position += 1
        self.is_behind = self.position == last < published
        return tombstones

    def close(self) -> None:
        self._reader.close()
