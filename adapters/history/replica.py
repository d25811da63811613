"""A state that follows a log, one whole decision at a time."""

from collections.abc import Iterable

from clew.adapters.avro.events import CHAIN_START, decode, extend_chain
from clew.core.cluster import Cluster
from clew.core.errors import DamagedLogError
from clew.core.event import Entry
from clew.core.leadership import FORMAT_LEVEL, ChainMarked, ClusterCreated
from clew.core.lifecycle import IllegalTransitionError
from clew.core.units import FOREVER


class Replica:
    def __init__(self, cluster: Cluster | None = None, chain: bytes = CHAIN_START, last: bytes = b"") -> None:
        self.cluster = cluster or Cluster()
        self.chain = chain
        self.last = last
        """The stored bytes of the event at the state's position."""
        self._undecided: list[tuple[Entry, bytes]] = []

    def feed(self, values: Iterable[bytes], *, position: int = FOREVER, time: int = FOREVER) -> bool:
        """Apply the next stored events. False on meeting one past the position or the time: feed it no more."""
        cluster, undecided = self.cluster, self._undecided
        try:
            for value in values:
                entry = decode(value, cluster.position + len(undecided) + 1)
                if entry.position > position or entry.time > time:
                    return False
                undecided.append((entry, value))
                if entry.ends_decision:
                    for each in undecided:
                        self._apply(*each)
                    undecided.clear()
            return True
        finally:
            cluster.changes.clear()

    def _apply(self, entry: Entry, value: bytes) -> None:
        event = entry.event
        if type(event) is ChainMarked and event.chain != self.chain.hex():
            raise DamagedLogError(
                f"The checksum at position {entry.position:,} does not match the events before it, so one of them "
                "has changed. `clew verify` finds the stretch."
            )
        if type(event) is ClusterCreated and event.format_level > FORMAT_LEVEL:
            raise DamagedLogError(f"This log has format level {event.format_level}, which needs a newer Clew.")
        try:
            self.cluster.apply(event, entry.time)
        except (IllegalTransitionError, LookupError, ValueError) as error:
            raise DamagedLogError(
                f"{entry.type} at position {entry.position:,} cannot follow the events before it: {error}."
            ) from error
        self.chain, self.last = extend_chain(self.chain, value), value
