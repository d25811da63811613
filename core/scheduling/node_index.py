"""An index of the nodes that take new containers, so that finding room does not mean looking at them all."""

from __future__ import annotations

from bisect import insort
from collections import Counter, OrderedDict
from collections.abc import Collection, Container, Iterator, Mapping
from typing import NamedTuple

from clew.core.formats.versions import level_of
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.nodes.state import Node
from clew.core.resources import ZERO, Resource
from clew.core.values.ranking import Key, Ranking
from clew.core.values.units import FOREVER


class _Shelf(NamedTuple):
    """Nodes that differ only in free memory. Shelves are tried in this order, which spares held and special nodes."""

    held: bool
    specialities: int
    lacking_vcores: int
    """The free vcores, negated: the emptiest nodes go first."""
    labels: tuple[str, ...]
    named: tuple[tuple[str, int], ...]
    out_of_slots: bool


class _Stock:
    """A shelf's nodes by free memory, and then in the order in which they came to have that much."""

    def __init__(self, shelf: _Shelf) -> None:
        self.shelf = shelf
        self.levels: list[int] = []
        self.nodes: dict[int, OrderedDict[str, Node]] = {}

    def add(self, node: Node, memory_mb: int) -> None:
        if memory_mb not in self.nodes:
            self.nodes[memory_mb] = OrderedDict()
            insort(self.levels, memory_mb)
        self.nodes[memory_mb][node.name] = node

    def remove(self, name: str, memory_mb: int) -> None:
        del self.nodes[memory_mb][name]
        if not self.nodes[memory_mb]:
            del self.nodes[memory_mb]
            self.levels.remove(memory_mb)

    def with_free(self, memory_mb: int) -> Iterator[Node]:
        for level in reversed(self.levels):
            if level < memory_mb:
                break
            yield from self.nodes[level].values()


class Shape(NamedTuple):
    labels: tuple[str, ...]
    capacity: Resource
    format_level: int

    @staticmethod
    def of(description: NodeDescription) -> Shape:
        return Shape(description.labels, description.capacity, level_of(description.version))


class Vacancies:
    def __init__(self, nodes: Mapping[str, Node], held: Container[str]) -> None:
        self.stale: set[str] = set()
        """Nodes that have changed. They are filed again when the index is next read."""
        self._nodes, self._held = nodes, held
        self._order: Ranking[_Stock] = Ranking()
        self._shelves: dict[Key, _Stock] = {}
        self._filed: dict[str, tuple[_Stock, int, NodeDescription]] = {}
        self._shapes: Counter[Shape] = Counter()
        self._places: dict[str, dict[str, None]] = {}

    def fitting(self, size: Resource, labels: tuple[str, ...] = ()) -> Iterator[Node]:
        """The nodes with these labels and room for a container of this size, best first."""
        self._refresh()
        memory_mb, lacking, named = size.memory_mb, -size.vcores, size.named
        for _, stock in self._order.order:
            shelf = stock.shelf
            if shelf.lacking_vcores > lacking or (labels and not set(labels).issubset(shelf.labels)):
                continue
            if not lacking and shelf.out_of_slots:
                continue
            if not named or (shelf.named and all(count <= dict(shelf.named).get(name, 0) for name, count in named)):
                yield from stock.with_free(memory_mb)

    def may_hold(self, size: Resource, count: int) -> bool:
        """Whether so many fit in the free room, held or not. It looks at one node of all that are alike."""
        self._refresh()
        for _, stock in self._order.order:
            for nodes in stock.nodes.values():
                count -= len(nodes) * size.count_that_fit(next(iter(nodes.values())).free)
                if count <= 0:
                    return True
        return False

    def all(self, labels: tuple[str, ...] = ()) -> Iterator[Node]:
        self._refresh()
        for _, stock in self._order.order:
            if set(labels).issubset(stock.shelf.labels):
                yield from stock.with_free(-FOREVER)

    def at(self, place: str) -> list[Node]:
        """The nodes with this name, host or rack."""
        self._refresh()
        return [self._nodes[name] for name in self._places.get(place, ())]

    def shapes(self, without: Collection[str] = ()) -> Mapping[Shape, int]:
        """How many nodes there are of each shape, leaving out those with these names."""
        self._refresh()
        if not without:
            return self._shapes
        return self._shapes - Counter(Shape.of(self._filed[name][2]) for name in without if name in self._filed)

    def count(self) -> int:
        self._refresh()
        return len(self._filed)

    def largest(self) -> Resource:
        largest = ZERO
        for shape in self.shapes():
            largest = largest.max(shape.capacity)
        return largest

    def _refresh(self) -> None:
        for name in sorted(self.stale):
            node = self._nodes.get(name)
            old = self._unshelve(name) if name in self._filed else None
            new = node.description if node and node.state is NodeState.RUNNING else None
            if node and new:
                self._shelve(node)
            if old is not new:
                self._describe(old, new)
        self.stale.clear()

    def _shelve(self, node: Node) -> None:
        description, free, memory_mb = node.description, node.free, node.free.memory_mb
        specialities = len(description.labels) + len(description.capacity.named)
        out_of_slots = node.used_slots > 0 and node.free_slots <= 0
        key = node.name in self._held, specialities, -free.vcores, description.labels, free.named, out_of_slots
        stock = self._shelves.get(key)
        if stock is None:
            stock = self._shelves[key] = _Stock(_Shelf(*key))
            self._order.set(stock, key)
        stock.add(node, memory_mb)
        self._filed[node.name] = stock, memory_mb, description

    def _unshelve(self, name: str) -> NodeDescription:
        stock, memory_mb, description = self._filed.pop(name)
        stock.remove(name, memory_mb)
        if not stock.levels:
            del self._shelves[stock.shelf]
            self._order.discard(stock)
        return description

    def _describe(self, old: NodeDescription | None, new: NodeDescription | None) -> None:
        if old is not None:
            self._shapes -= Counter([Shape.of(old)])
            for place in {old.name, old.host, old.rack}:
                del self._places[place][old.name]
        if new is not None:
            self._shapes[Shape.of(new)] += 1
            for place in {new.name, new.host, new.rack}:
                self._places.setdefault(place, {})[new.name] = None
