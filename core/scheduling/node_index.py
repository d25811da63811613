"""An index of the nodes, so that finding one with free resources does not mean looking at them all."""

from __future__ import annotations

from bisect import insort
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from msgspec import Struct

from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.protocol import NodeDescription
from clew.core.nodes.state import Node
from clew.core.resources import ZERO, Resource
from clew.core.scheduling.cluster_cache import per_cluster
from clew.core.state.cluster import Cluster
from clew.core.values.ranking import Key, Ranking
from clew.core.values.units import FOREVER


class NodeClass:
    """The nodes in service that have the same labels, capacity, features and version of the agent."""

    def __init__(self, sample: NodeDescription) -> None:
        self.sample = sample
        self.nodes: dict[str, Node] = {}

    @staticmethod
    def key(node: NodeDescription) -> Key:
        return node.labels, node.capacity, node.version, node.features


class _BucketKey(NamedTuple):
    """Buckets are searched in this order, so held nodes, and nodes with labels or GPUs, are used last."""

    held: bool
    special_features: int
    """The number of labels and named resource types."""
    negated_free_vcores: int
    """Negated, so that the emptiest nodes come first."""
    labels: tuple[str, ...]
    free_named: tuple[tuple[str, int], ...]
    out_of_slots: bool


class _Bucket:
    """Nodes whose free resources differ only in memory. Those with equal free memory are in order of arrival."""

    def __init__(self, key: _BucketKey) -> None:
        self.key = key
        self.levels: list[int] = []
        """The distinct amounts of free memory, in ascending order."""
        self.nodes: dict[int, OrderedDict[str, Node]] = {}
        self.classes: set[NodeClass] = set()
        """The class of every node that is or was here."""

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


class _Entry(Struct):
    """Where a node is in the index."""

    bucket: _Bucket
    free_memory_mb: int
    description: NodeDescription
    node_class: NodeClass


class NodeIndex:
    """Each method first reindexes the nodes that have changed. Only `out_of_service` gives nodes out of service."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes, self._held, self._dirty = cluster.nodes, cluster.holds, cluster.dirty_nodes
        self._dirty.update(cluster.nodes)
        self._order: Ranking[_Bucket] = Ranking()
        self._buckets: dict[Key, _Bucket] = {}
        self._entries: dict[str, _Entry] = {}
        self._classes: dict[Key, NodeClass] = {}
        self._by_location: dict[str, dict[str, None]] = {}
        self._out_of_service: dict[str, Node] = {}

    def fitting(self, size: Resource, labels: tuple[str, ...] = ()) -> Iterator[Node]:
        """The nodes that have these labels and `size` free, best first."""
        self._refresh()
        memory_mb, negated_vcores, named = size.memory_mb, -size.vcores, size.named
        for _, bucket in self._order.order:
            key = bucket.key
            if key.negated_free_vcores > negated_vcores or (labels and not set(labels).issubset(key.labels)):
                continue
            if not negated_vcores and key.out_of_slots:
                continue
            if not named or (key.free_named and all(n <= dict(key.free_named).get(name, 0) for name, n in named)):
                yield from bucket.with_free(memory_mb)

    def has_free(self, size: Resource, count: int) -> bool:
        """Whether `count` containers fit in the free resources of all the nodes. Holds and filters are ignored."""
        self._refresh()
        for _, bucket in self._order.order:
            for nodes in bucket.nodes.values():
                count -= len(nodes) * size.count_that_fit(next(iter(nodes.values())).free)
                if count <= 0:
                    return True
        return False

    def all(self, labels: tuple[str, ...] = ()) -> Iterator[Node]:
        self._refresh()
        for _, bucket in self._order.order:
            if set(labels).issubset(bucket.key.labels):
                yield from bucket.with_free(-FOREVER)

    def emptiest(self, classes: Collection[NodeClass], accepts: Callable[[Node], bool]) -> Iterator[Node]:
        """From each bucket, the node with the most free memory among those of these classes that `accepts` allows."""
        self._refresh()
        for _, bucket in self._order.order:
            if not bucket.classes.isdisjoint(classes):
                members = (
                    node for node in bucket.with_free(-FOREVER) if self._entries[node.name].node_class in classes
                )
                if node := next(filter(accepts, members), None):
                    yield node

    def at(self, location: str) -> list[Node]:
        """The nodes with this name, host or rack."""
        self._refresh()
        return [self._nodes[name] for name in self._by_location.get(location, ())]

    def classes(self) -> Collection[NodeClass]:
        self._refresh()
        return self._classes.values()

    def out_of_service(self) -> Collection[Node]:
        self._refresh()
        return self._out_of_service.values()

    def count(self) -> int:
        self._refresh()
        return len(self._entries)

    def largest(self) -> Resource:
        """The most that any node has of each resource type."""
        largest = ZERO
        for node_class in self.classes():
            largest = largest.max(node_class.sample.capacity)
        return largest

    def _refresh(self) -> None:
        if not self._dirty:
            return
        for name in sorted(self._dirty):
            node, old = self._nodes.get(name), self._entries.pop(name, None)
            if old:
                self._leave_bucket(name, old)
            if old and node and node.description is old.description and node.state is NodeState.RUNNING:
                self._join_bucket(node, old.node_class)
                continue
            if old:
                self._leave_service(old)
            self._out_of_service.pop(name, None)
            if node and node.state is NodeState.RUNNING:
                self._join_bucket(node, self._join_service(node))
            elif node:
                self._out_of_service[name] = node
        self._dirty.clear()

    def _join_bucket(self, node: Node, node_class: NodeClass) -> None:
        description, free = node.description, node.free
        features = len(description.labels) + len(description.capacity.named)
        out_of_slots = node.used_slots > 0 and node.free_slots <= 0
        key = node.name in self._held, features, -free.vcores, description.labels, free.named, out_of_slots
        bucket = self._buckets.get(key)
        if bucket is None:
            bucket = self._buckets[key] = _Bucket(_BucketKey(*key))
            self._order.set(bucket, key)
        memory_mb = free.memory_mb
        bucket.add(node, memory_mb)
        bucket.classes.add(node_class)
        self._entries[node.name] = _Entry(bucket, memory_mb, description, node_class)

    def _leave_bucket(self, name: str, entry: _Entry) -> None:
        bucket = entry.bucket
        bucket.remove(name, entry.free_memory_mb)
        if not bucket.levels:
            del self._buckets[bucket.key]
            self._order.discard(bucket)

    def _join_service(self, node: Node) -> NodeClass:
        description = node.description
        for location in {description.name, description.host, description.rack}:
            self._by_location.setdefault(location, {})[node.name] = None
        node_class = self._classes.setdefault(NodeClass.key(description), NodeClass(description))
        node_class.nodes[node.name] = node
        return node_class

    def _leave_service(self, entry: _Entry) -> None:
        description = entry.description
        for location in {description.name, description.host, description.rack}:
            del self._by_location[location][description.name]
        del entry.node_class.nodes[description.name]
        if not entry.node_class.nodes:
            del self._classes[NodeClass.key(description)]


node_index = per_cluster(NodeIndex)
