"""Runs the engine without a server, and appends its decisions to a new log."""

import uuid

from clew.adapters.avro.event_codec import CHAIN_START
from clew.adapters.avro.journal import AvroJournal
from clew.adapters.log.interface import Writer
from clew.core.commands.engine import Engine
from clew.core.events.base import Event
from clew.core.events.leadership import ChainMarked, ClusterCreated
from clew.core.formats.versions import FORMAT_LEVEL
from clew.core.state.cluster import Cluster
from clew.core.state.finished import FinishedRecord
from clew.core.state.leadership import Origin

EVENTS_PER_GROUP = 10_000


class Recorder:
    """Owns a cluster and its engine, and acts as the engine's journal.

    With no writer, events are neither encoded nor stored. That suits runs of which only the result is needed.
    """

    def __init__(self, writer: Writer | None, cluster: Cluster | None = None, chain: bytes = CHAIN_START) -> None:
        """To continue an existing log, pass its state as `cluster` and its checksum as `chain`."""
        self.cluster = cluster or Cluster()
        self.engine = Engine(self.cluster, self)
        self.recent_events: list[Event] = []
        """The events since `take_finished` was last called."""
        self._writer = writer
        self._journal = AvroJournal(self.cluster, chain)

    def stage(self, event: Event) -> Event:
        if self._writer:
            event = self._journal.stage(event)
        self.recent_events.append(event)
        return event

    def close_decision(self, time: int, actor: str, request_id: str | None) -> None:
        if self._writer:
            self._journal.close_decision(time, actor, request_id)

    @property
    def head(self) -> str:
        return self._journal.chain.hex()

    def begin(self, origin: Origin, seed: str, time: int) -> None:
        """Record the first event. The cluster's id is derived from `seed`, so the same input gives the same log."""
        self.engine.record([ClusterCreated(str(uuid.uuid5(uuid.NAMESPACE_OID, seed)), FORMAT_LEVEL, origin)], time)

    def take_finished(self) -> list[FinishedRecord]:
        """Return the work that has finished since the last call, and drop it from the state, which has no archive.

        Call this regularly, between decisions. It also appends the buffered events, once there are enough for a group.
        """
        if len(self._journal.records) >= EVENTS_PER_GROUP:
            self.finish()
        self.recent_events.clear()
        store = self.cluster.finished_store
        finished, store.unarchived = store.unarchived, []
        store.forget(finished)
        self.cluster.changed_subjects.clear()
        return finished

    def finish(self) -> None:
        """Append the buffered events to the log, followed by a checksum."""
        if self._writer:
            self.engine.record([ChainMarked(self.cluster.id, self.head)], self.cluster.time)
            self._writer.append(self._journal.take())
