"""A state that follows a log, one whole decision at a time."""

from collections.abc import Iterable
from typing import Protocol

from clew.adapters.avro.events import CHAIN_START, decode, extend_chain
from clew.core.cluster import Cluster
from clew.core.errors import DamagedLogError
from clew.core.event import Entry
from clew.core.leadership import FORMAT_LEVEL, ChainMarked, ClusterCreated
from clew.core.lifecycle import IllegalTransitionError
from clew.core.units import FOREVER

SEE_VERIFY = " `clew verify` finds the stretch."
Decision = list[tuple[Entry, bytes]]
"""Its events, each with its stored bytes."""


class Witness(Protocol):
    def before(self, decision: Decision) -> None: ...

    def after(self, decision: Decision) -> None: ...


class Replica:
    def __init__(self, cluster: Cluster | None = None, chain: bytes = CHAIN_START, last: bytes = b"") -> None:
        self.cluster = cluster or Cluster()
        self.chain = chain
        self.last = last
        """The stored bytes of the event at the state's position."""
        self.witness: Witness | None = None
        self._undecided: Decision = []

    @property
    def received(self) -> int:
        """The position of the last event that it took. That of the state is earlier while a decision is open."""
        return self.cluster.position + len(self._undecided)

    def feed(self, values: Iterable[bytes], *, position: int = FOREVER, time: int = FOREVER) -> bool:
        """Apply the next stored events. False on meeting one past the position or the time, which it does not take."""
        cluster, undecided, witness = self.cluster, self._undecided, self.witness
        try:
            for value in values:
                following = cluster.position + len(undecided) + 1
                if following > position or (entry := decode(value, following)).time > time:
                    return False
                undecided.append((entry, value))
                if entry.ends_decision:
                    if witness:
                        witness.before(undecided)
                    for each in undecided:
                        self._apply(*each)
                    if witness:
                        witness.after(undecided)
                    undecided.clear()
            return True
        finally:
            cluster.changes.clear()

    def _apply(self, entry: Entry, value: bytes) -> None:
        event = entry.event
        if type(event) is ChainMarked and event.chain != self.chain.hex():
            raise DamagedLogError(
                f"The checksum at position {entry.position:,} does not match the events before it, so one of them "
                f"has changed.{SEE_VERIFY}"
            )
        if type(event) is ClusterCreated and event.format_level > FORMAT_LEVEL:
            raise DamagedLogError(f"This log has format level {event.format_level}, which needs a newer Clew.")
        try:
            self.cluster.apply(event, entry.time)
        except (IllegalTransitionError, LookupError, ValueError, ArithmeticError, AttributeError) as error:
            raise DamagedLogError(
                f"{entry.type} at position {entry.position:,} cannot follow the events before it: {error}."
            ) from error
        self.chain, self.last = extend_chain(self.chain, value), value
