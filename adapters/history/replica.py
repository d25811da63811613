"""Applies stored events to a state, one whole decision at a time, and checks the log's hash chain as it goes."""

import gc
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Protocol

from clew.adapters.avro.event_codec import CHAIN_START, decode, extend_chain
from clew.core.errors import DamagedLogError
from clew.core.events.base import Entry
from clew.core.events.leadership import SETS_FORMAT_LEVEL, ChainMarked
from clew.core.formats.versions import FORMAT_LEVEL
from clew.core.state.cluster import Cluster
from clew.core.values.lifecycle import IllegalTransitionError
from clew.core.values.units import FOREVER

SEE_VERIFY = " `clew verify` finds the damaged range."
_DECODE_BATCH = 250
_CHECKED_EVENTS = {ChainMarked, *SETS_FORMAT_LEVEL}
StoredDecision = list[tuple[Entry, bytes]]
"""The events of one decision, each with its stored bytes."""


class ReplayObserver(Protocol):
    """Is called before and after each decision is applied."""

    def before(self, decision: StoredDecision) -> None: ...

    def after(self, decision: StoredDecision) -> None: ...


class Replica:
    def __init__(self, cluster: Cluster | None = None, chain: bytes = CHAIN_START, last: bytes = b"") -> None:
        self.cluster = cluster or Cluster()
        self.chain = chain
        """The hash of all the events applied so far."""
        self.last = last
        """The stored bytes of the event at the state's position."""
        self.observer: ReplayObserver | None = None
        self._open_decision: StoredDecision = []

    @property
    def received(self) -> int:
        """The position of the last event fed in. The state is behind this while a decision is incomplete."""
        return self.cluster.position + len(self._open_decision)

    def feed(self, values: Iterable[bytes], *, position: int = FOREVER, time: int = FOREVER) -> bool:
        """Apply the next stored events. Returns False if it stopped at one beyond the position or the time."""
        self.cluster.changed_subjects.clear()
        open_decision, values = self._open_decision, iter(values)
        wanted = islice(values, max(min(position, FOREVER) - self.received, 0))
        # Replay creates many objects and almost no cycles, so garbage collection can wait for the end of the batch.
        if collecting := gc.isenabled():
            gc.disable()
        try:
            for entry, value in _decoded(wanted, self.received + 1):
                if entry.time > time:
                    return False
                open_decision.append((entry, value))
                if entry.ends_decision:
                    self._apply(open_decision)
                    open_decision.clear()
            return next(values, None) is None
        finally:
            self.cluster.changes.clear()
            if collecting:
                gc.enable()

    def _apply(self, decision: StoredDecision) -> None:
        cluster, observer = self.cluster, self.observer
        if observer:
            observer.before(decision)
        for entry, value in decision:
            event = entry.event
            if type(event) in _CHECKED_EVENTS:
                self._check(entry)
            try:
                cluster.apply(event, entry.time)
            except (IllegalTransitionError, LookupError, ValueError, ArithmeticError, AttributeError) as error:
                raise DamagedLogError(
                    f"{entry.type} at position {entry.position:,} cannot follow the events before it: {error}."
                ) from error
            self.chain, self.last = extend_chain(self.chain, value), value
        if observer:
            observer.after(decision)

    def _check(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, ChainMarked) and event.chain != self.chain.hex():
            raise DamagedLogError(
                f"The checksum at position {entry.position:,} does not match the events before it, so one of them "
                f"has changed.{SEE_VERIFY}"
            )
        if isinstance(event, SETS_FORMAT_LEVEL) and event.format_level > FORMAT_LEVEL:
            raise DamagedLogError(f"This log has format level {event.format_level}, which needs a newer Clew.")


def _decoded(values: Iterator[bytes], first: int) -> Iterator[tuple[Entry, bytes]]:
    """Decoding in batches is faster than alternating with `apply`. A damaged event raises only once it is reached."""
    positions = count(first)
    while batch := list(islice(values, _DECODE_BATCH)):
        entries: list[Entry] = []
        try:
            entries.extend(map(decode, batch, positions))
        except DamagedLogError:
            yield from zip(entries, batch, strict=False)
            raise
        yield from zip(entries, batch, strict=True)
