"""Replays a log once from its start, with the checks that a server makes, and keeps only live work in memory."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import filterfalse

from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.history.replica import Replica, StoredDecision
from clew.adapters.log.interface import Log
from clew.adapters.progress import ProgressCallback
from clew.core.errors import InvalidRequestError
from clew.core.events.base import Entry
from clew.core.ids import application_of
from clew.core.state.finished import FinishedRecord
from clew.core.values.units import FOREVER


class LogScanner(Replica):
    def __init__(self, observe: Callable[[Entry, bytes], None]) -> None:
        """`observe` is called with each event and its stored bytes, just before the event's decision is applied."""
        super().__init__()
        self.observer, self._observe = self, observe
        self._unsaved: list[FinishedRecord] = []

    def before(self, decision: StoredDecision) -> None:
        for entry, value in decision:
            self._observe(entry, value)

    def after(self, decision: StoredDecision) -> None:
        pass

    def take_finished(self) -> list[FinishedRecord]:
        """Return the work that has finished since the last call, and drop it from the state.

        An application stays while a node has yet to save some of its results, because a restore marks those as lost.
        """
        cluster, store = self.cluster, self.cluster.finished_store
        finished, store.unarchived = store.unarchived, []
        unsaved = {application_of(each) for node in cluster.nodes.values() for each in node.unsaved}
        records = self._unsaved + finished
        self._unsaved = [each for each in records if application_of(each.id) in unsaved] if unsaved else []
        store.forget(filterfalse(set(self._unsaved).__contains__, records))
        return finished

    def scan(self, log: Log, until: AsOf | None, progress: ProgressCallback) -> Iterator[FinishedRecord]:
        """Replay the log up to `until`, and yield each application, container or reservation as it finishes."""
        position, time = (until or AsOf()).bounds
        with closing(log.reader()) as reader:
            # Stop at the requested position, so that the part of a damaged log before the damage can still be exported.
            more = True
            while more and self.received < position and (values := reader.read()):
                more = self.feed(values[: position - self.received], time=time)
                yield from self.take_finished()
                progress("Reading events", self.cluster.position, position if position < FOREVER else None)
        if more and self.received < position < FOREVER:
            raise InvalidRequestError(f"The log ends at position {self.cluster.position:,}, so it has no {position:,}.")
        if not self.cluster.position:
            raise InvalidRequestError(f"{log.url} holds no events" + (f" up to {until}." if until else "."))
