"""An index of the nodes that take new containers, so that finding room does not mean looking at them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.nodes.state import Node
from clew.core.ranking import Ranking
from clew.core.resources import NOTHING, Resource


class _Shelf(NamedTuple):
    """Nodes that differ only in free memory. Shelves are tried in this order, which spares held and special nodes."""

    held: bool
    specialities: int
    lacking_vcores: int
    """The free vcores, negated: the emptiest nodes go first."""
    labels: tuple[str, ...]
    named: tuple[tuple[str, int], ...]


class Shape(NamedTuple):
    labels: tuple[str, ...]
    capacity: Resource


class Vacancies:
    def __init__(self, nodes: Mapping[str, Node], held: Container[str]) -> None:
        self.stale: set[str] = set()
        """Nodes that have changed. They are filed again when the index is next read."""
        self._nodes, self._held = nodes, held
        self._order: Ranking[_Shelf] = Ranking()
        self._shelves: dict[_Shelf, Ranking[str]] = {}
        self._filed: dict[str, tuple[_Shelf, NodeDescription]] = {}
        self._shapes: Counter[Shape] = Counter()
        self._places: dict[str, dict[str, None]] = {}

    def fitting(self, size: Resource, labels: tuple[str, ...] = ()) -> Iterator[Node]:
        """The nodes with these labels and this much free, best first."""
        self._refresh()
        memory_mb, lacking, nodes = size.memory_mb, -size.vcores, self._nodes
        for _, shelf in self._order.order:
            if shelf.lacking_vcores > lacking or (labels and not set(labels).issubset(shelf.labels)):
                continue
            for _, name in self._shelves[shelf].order:
                node = nodes[name]
                if node.free.memory_mb < memory_mb or (size.named and not size.fits_in(node.free)):
                    break
                yield node

    def all(self, labels: tuple[str, ...] = ()) -> Iterator[Node]:
        self._refresh()
        for _, shelf in self._order.order:
            if set(labels).issubset(shelf.labels):
                yield from (self._nodes[name] for _, name in self._shelves[shelf].order)

    def at(self, place: str) -> list[Node]:
        """The nodes with this name, host or rack."""
        self._refresh()
        return [self._nodes[name] for name in self._places.get(place, ())]

    def shapes(self) -> Mapping[Shape, int]:
        self._refresh()
        return self._shapes

    def count(self) -> int:
        self._refresh()
        return len(self._filed)

    def largest(self) -> Resource:
        largest = NOTHING
        for shape in self.shapes():
            largest = largest.upper(shape.capacity)
        return largest

    def _refresh(self) -> None:
        while self.stale:
            node = self._nodes[self.stale.pop()]
            old_shelf, old = self._filed.pop(node.name, (None, None))
            if old_shelf is not None:
                self._unshelve(node.name, old_shelf)
            new = node.description if node.state is NodeState.RUNNING else None
            if new is not None:
                self._shelve(node)
            if old is not new:
                self._describe(old, new)

    def _shelve(self, node: Node) -> None:
        description, free = node.description, node.free
        specialities = len(description.labels) + len(description.capacity.named)
        shelf = _Shelf(node.name in self._held, specialities, -free.vcores, description.labels, free.named)
        if shelf not in self._shelves:
            self._shelves[shelf] = Ranking()
            self._order.set(shelf, shelf)
        self._shelves[shelf].set(node.name, (-free.memory_mb,))
        self._filed[node.name] = shelf, description

    def _unshelve(self, name: str, shelf: _Shelf) -> None:
        members = self._shelves[shelf]
        members.discard(name)
        if not members.order:
            del self._shelves[shelf]
            self._order.discard(shelf)

    def _describe(self, old: NodeDescription | None, new: NodeDescription | None) -> None:
        if old is not None:
            self._shapes -= Counter([Shape(old.labels, old.capacity)])
            for place in {old.name, old.host, old.rack}:
                del self._places[place][old.name]
        if new is not None:
            self._shapes[Shape(new.labels, new.capacity)] += 1
            for place in {new.name, new.host, new.rack}:
                self._places.setdefault(place, {})[new.name] = None
