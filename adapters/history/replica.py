"""A state that follows a log, one whole decision at a time."""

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

SEE_VERIFY = " `clew verify` finds the stretch."
_RUN = 250
_ABOUT_THE_LOG = {ChainMarked, *SETS_FORMAT_LEVEL}
Decision = list[tuple[Entry, bytes]]
"""Its events, each with its stored bytes."""


class ReplayObserver(Protocol):
    def before(self, decision: Decision) -> None: ...

    def after(self, decision: Decision) -> None: ...


class Replica:
    def __init__(self, cluster: Cluster | None = None, chain: bytes = CHAIN_START, last: bytes = b"") -> None:
        self.cluster = cluster or Cluster()
        self.chain = chain
        self.last = last
        """The stored bytes of the event at the state's position."""
        self.observer: ReplayObserver | None = None
        self._undecided: Decision = []

    @property
    def received(self) -> int:
        """The position of the last event that it took. That of the state is earlier while a decision is open."""
        return self.cluster.position + len(self._undecided)

    def feed(self, values: Iterable[bytes], *, position: int = FOREVER, time: int = FOREVER) -> bool:
        """Apply the next stored events. False on meeting one past the position or the time, which it does not take."""
        self.cluster.changed_subjects.clear()
        undecided, values = self._undecided, iter(values)
        wanted = islice(values, max(min(position, FOREVER) - self.received, 0))
        # Replay makes many objects and next to no cycles, so one collection after a batch does the work of many in it.
        if collecting := gc.isenabled():
            gc.disable()
        try:
            for entry, value in _decoded(wanted, self.received + 1):
                if entry.time > time:
                    return False
                undecided.append((entry, value))
                if entry.ends_decision:
                    self._apply(undecided)
                    undecided.clear()
            return next(values, None) is None
        finally:
            self.cluster.changes.clear()
            if collecting:
                gc.enable()

    def _apply(self, decision: Decision) -> None:
        cluster, observer = self.cluster, self.observer
        if observer:
            observer.before(decision)
        for entry, value in decision:
            event = entry.event
            if type(event) in _ABOUT_THE_LOG:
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
    """Decoding a run and then applying it is quicker than taking turns. Damage is raised only once it is reached."""
    positions = count(first)
    while run := list(islice(values, _RUN)):
        entries: list[Entry] = []
        try:
            entries.extend(map(decode, run, positions))
        except DamagedLogError:
            yield from zip(entries, run, strict=False)
            raise
        yield from zip(entries, run, strict=True)
