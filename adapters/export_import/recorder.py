"""An engine with no server around it, whose decisions go to a new log, or nowhere."""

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
    """It is its engine's journal. With no writer nothing is encoded, for runs of which only the outcome is wanted."""

    def __init__(self, writer: Writer | None, cluster: Cluster | None = None, chain: bytes = CHAIN_START) -> None:
        """`cluster` and `chain` are those of the events that the writer already has."""
        self.cluster = cluster or Cluster()
        self.engine = Engine(self.cluster, self)
        self.news: list[Event] = []
        """The events since `take_finished` was last called."""
        self._writer = writer
        self._journal = AvroJournal(self.cluster, chain)

    def stage(self, event: Event) -> Event:
        if self._writer:
            event = self._journal.stage(event)
        self.news.append(event)
        return event

    def close_decision(self, time: int, actor: str, request_id: str | None) -> None:
        if self._writer:
            self._journal.close_decision(time, actor, request_id)

    @property
    def head(self) -> str:
        return self._journal.chain.hex()

    def begin(self, origin: Origin, seed: str, time: int) -> None:
        """The cluster's id follows from the seed, so that the same input gives the same log."""
        self.engine.record([ClusterCreated(str(uuid.uuid5(uuid.NAMESPACE_OID, seed)), FORMAT_LEVEL, origin)], time)

    def take_finished(self) -> list[FinishedRecord]:
        """Call it between decisions. Writes what is due, and gives what has ended since the last call."""
        if len(self._journal.records) >= EVENTS_PER_GROUP:
            self.finish()
        self.news.clear()
        return take_finished(self.cluster)

    def finish(self) -> None:
        if self._writer:
            self.engine.record([ChainMarked(self.cluster.id, self.head)], self.cluster.time)
            self._writer.append(self._journal.take())


def take_finished(cluster: Cluster) -> list[FinishedRecord]:
    """Remove finished work from a state that has no archive, so that memory does not grow with the log."""
    ended, cluster.finished_store.unarchived = cluster.finished_store.unarchived, []
    cluster.finished_store.forget(ended)
    cluster.changed_subjects.clear()
    return ended
