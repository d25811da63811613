"""The constraints that rule out nodes. Each is one `NodeFilter`, and defining it here is all that it takes."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from msgspec import Struct

from clew.core.applications.ask_state import Ask
from clew.core.applications.asks import Purpose
from clew.core.applications.state import Application
from clew.core.formats.versions import RELEASES, level_of
from clew.core.nodes.features import Feature
from clew.core.nodes.protocol import NodeDescription
from clew.core.queues.state import Queue
from clew.core.scheduling.reasons import Reason, join, some_of
from clew.core.values.units import format_time, plural

NODE_FILTERS: list[type["NodeFilter"]] = []
"""Every subclass of `NodeFilter`, in the order of definition."""


class NodeFilter(Struct, frozen=True):
    """A test that a node must pass to be given an ask's containers.

    An instance is its own key: its fields hold all that `accepts` needs to know of the ask, so asks with equal filters
    can share one search of the nodes. An ask that no node passes is tested again when any node joins, leaves or
    changes, and when an event changes the ask's application.
    """

    is_same_for_node_class: ClassVar[bool] = False
    """Set it if `accepts` reads only labels, capacity, version and features. One node of a `NodeClass` is tested."""
    is_preference: ClassVar[bool] = False
    """Set it if the filter should be ignored when the nodes that pass it could never hold the ask."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        NODE_FILTERS.append(cls)

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        """The filter for this ask, or None if it has none of this kind.

        It is called again when the application changes, unless only its containers do. The result may depend on
        the application or on `ask.demand`, but not on both: to notice that the filters of an application with many
        asks have changed, the scheduler calls this for only one ask of each `Purpose`. Any filter may read that.
        """
        raise NotImplementedError

    def accepts(self, node: NodeDescription) -> bool:
        raise NotImplementedError

    def requirement(self) -> str:
        """Words that complete "It needs a node ..." and "There was no node in service ..."."""
        raise NotImplementedError

    def detail(self, app: Application, ruled_out: Sequence[str]) -> Reason | None:
        """An optional further reason for `why`, given the nodes that this filter alone rules out."""
        return None


class RequiredLabels(NodeFilter, frozen=True):
    """The node has every label that the ask names."""

    labels: tuple[str, ...]
    is_same_for_node_class = True

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        return cls(ask.demand.labels) if ask.demand.labels else None

    def accepts(self, node: NodeDescription) -> bool:
        return all(label in node.labels for label in self.labels)

    def requirement(self) -> str:
        quoted = [f'"{label}"' for label in self.labels]
        return f"with the label{'s' * (len(quoted) > 1)} {join(quoted, 'and')}"


class StrictLocality(NodeFilter, frozen=True):
    """An ask that does not relax locality runs only on the hosts and racks that it names."""

    locations: tuple[str, ...]

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        return None if ask.demand.relax_locality else cls(ask.demand.hosts + ask.demand.racks)

    def accepts(self, node: NodeDescription) -> bool:
        return _is_in(node, self.locations)

    def requirement(self) -> str:
        return f"in {some_of(self.locations, 'location', 'or')}"


class ChosenNodes(NodeFilter, frozen=True):
    """The node is one that the submission names, if it names any."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        return cls(app.spec.nodes) if app.spec.nodes else None

    def accepts(self, node: NodeDescription) -> bool:
        return node.name in self.names

    def requirement(self) -> str:
        return f"named {some_of(self.names, 'name', 'or')}"


class AvoidedNodes(NodeFilter, frozen=True):
    """The node is not one that the submission says to avoid."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        return cls(app.spec.avoid_nodes) if app.spec.avoid_nodes else None

    def accepts(self, node: NodeDescription) -> bool:
        return node.name not in self.names

    def requirement(self) -> str:
        return f"other than {some_of(self.names, 'node')}"


class AgentVersion(NodeFilter, frozen=True):
    """The node's agent knows every field of the launch. An older agent would silently ignore some."""

    format_level: int
    is_same_for_node_class = True

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        # A master gives each worker its launch only after the grant.
        level = 1 if ask.purpose is Purpose.WORKER else app.spec.launch.format_level
        if app.spec.signal:
            level = max(level, 2)
        return cls(level) if level > 1 else None

    def accepts(self, node: NodeDescription) -> bool:
        return level_of(node.version) >= self.format_level

    def requirement(self) -> str:
        return f"with an agent of Clew {RELEASES[self.format_level]} or later"

    def detail(self, app: Application, ruled_out: Sequence[str]) -> Reason | None:
        message = (
            f"Its launch needs an agent of Clew {RELEASES[self.format_level]} or later, which rules out "
            f"{plural(len(ruled_out), 'node')}. `clew node list` shows which agents to upgrade."
        )
        return Reason("agent_too_old", message) if ruled_out else None


class RequiredFeatures(NodeFilter, frozen=True):
    """The node can do all that the launch needs, such as running an image."""

    features: tuple[Feature, ...]
    is_same_for_node_class = True

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        features = () if ask.purpose is Purpose.WORKER else app.spec.launch.features
        return cls(features) if features else None

    def accepts(self, node: NodeDescription) -> bool:
        return all(feature.name in node.features for feature in self.features)

    def requirement(self) -> str:
        return f"that can {join([feature.ability for feature in self.features], 'and')}"

    def detail(self, app: Application, ruled_out: Sequence[str]) -> Reason | None:
        advice = " ".join(feature.advice for feature in self.features)
        message = f"It needs a node {self.requirement()}, which rules out {plural(len(ruled_out), 'node')}. {advice}"
        return Reason("node_lacks_feature", message) if ruled_out else None


class Blacklist(NodeFilter, frozen=True):
    """The application's master has not blacklisted the node, its host or its rack."""

    locations: tuple[str, ...]

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        return cls(app.blacklist) if app.blacklist else None

    def accepts(self, node: NodeDescription) -> bool:
        return not _is_in(node, self.locations)

    def requirement(self) -> str:
        return "off its blacklist"


class QueueLabels(NodeFilter, frozen=True):
    """The node has no label that the application's queue may not use."""

    allowed: tuple[str, ...]
    is_same_for_node_class = True

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        return None if leaf.settings.labels is None else cls(leaf.settings.labels)

    def accepts(self, node: NodeDescription) -> bool:
        return all(label in self.allowed for label in node.labels)

    def requirement(self) -> str:
        return "with only labels that its queue may use"


class FailedNodes(NodeFilter, frozen=True):
    """An application avoids, for a while, the nodes that could not set up its containers."""

    names: tuple[str, ...]
    is_preference = True

    @classmethod
    def of(cls, app: Application, ask: Ask, leaf: Queue) -> Self | None:
        return cls(tuple(app.retries.avoided)) if app.retries and app.retries.avoided else None

    def accepts(self, node: NodeDescription) -> bool:
        return node.name not in self.names

    def requirement(self) -> str:
        return "with no recent failure to set up its containers"

    def detail(self, app: Application, ruled_out: Sequence[str]) -> Reason | None:
        assert app.retries is not None
        name, first = min(app.retries.avoided.items(), key=lambda each: each[1].until)
        others = f", and {plural(len(self.names) - 1, 'other node')} for longer" if len(self.names) > 1 else ""
        message = f"It avoids {name} until {format_time(first.until)}{others}. {first.reason}"
        return Reason("avoiding_nodes", message, nodes=(name,))


def node_filters(app: Application, ask: Ask, leaf: Queue) -> tuple[NodeFilter, ...]:
    """The filters that apply to an ask. An ask to grow a container has none, since its node is already chosen."""
    if ask.purpose is Purpose.INCREASE:
        return ()
    return tuple([found for kind in NODE_FILTERS if (found := kind.of(app, ask, leaf)) is not None])


def _is_in(node: NodeDescription, locations: tuple[str, ...]) -> bool:
    return node.name in locations or node.host in locations or node.rack in locations
