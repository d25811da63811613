"""The queue configuration, whichever file format it came from. It is logged as Avro, so no type may be recursive."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct

from clew.core.access.acl import Acl
from clew.core.resources import Resource
from clew.core.values.units import DAY, MINUTE, SECOND

ROOT = "root"
DEFAULT_QUEUE = "root.default"
EVERY_TYPE = "*"
DEFAULT_MAX_KILL_GRACE = 5 * MINUTE


class Bound(Struct, frozen=True):
    """A minimum or maximum. Each resource type is an amount, a percentage of the cluster, or unbounded."""

    amounts: dict[str, int] = {}
    percents: dict[str, float] = {}
    """The key `*` stands for every type that is not named."""

    def covers(self, name: str) -> bool:
        """Whether this resource type is bounded."""
        return name in self.amounts or name in self.percents or EVERY_TYPE in self.percents

    def resolve(self, cluster: Resource) -> dict[str, int]:
        """The amount of each bounded resource type on a cluster of this size, rounded down."""
        resolved = {}
        for name in [*cluster.as_dict(), *self.percents]:
            percent = self.percents.get(name, self.percents.get(EVERY_TYPE))
            if percent is not None and name != EVERY_TYPE:
                # The small addition keeps 29% of 100 from coming out as 28.
                resolved[name] = int(cluster[name] * percent / 100 + 1e-9)
        return resolved | self.amounts


OPEN = Bound()


class Order(StrEnum):
    """How a queue chooses which of its children or applications gets the next container."""

    DRF = "DRF"
    FAIR = "FAIR"
    FIFO = "FIFO"


class SharingPolicy(StrEnum):
    """How the users of a reservable queue share its plan."""

    CAPACITY_OVER_TIME = "CAPACITY_OVER_TIME"
    NO_OVERCOMMIT = "NO_OVERCOMMIT"


class PlanSettings(Struct, frozen=True, kw_only=True):
    """How a reservable queue takes reservations."""

    policy: SharingPolicy = SharingPolicy.CAPACITY_OVER_TIME
    window_ms: int = DAY
    user_peak_percent: float = 100.0
    user_average_percent: float = 100.0
    pack_late: bool = False
    submit: Acl | None = None
    """Who may reserve. If unset, whoever may submit to the queue."""
    view: Acl | None = None
    """Who may list other people's reservations. If unset, everyone."""
    administer: Acl | None = None


class QueueSettings(Struct, frozen=True, kw_only=True):
    """One queue's settings. A limit on a parent applies to the total of its descendants."""

    weight: float = 1.0
    min: Bound = OPEN
    max: Bound = OPEN
    user_max: Bound = OPEN
    max_container: Bound = OPEN
    order: Order = Order.DRF
    max_running_apps: int | None = None
    """The most applications that may run at once. Further ones wait."""
    max_apps: int | None = None
    """The most applications, running and waiting together. Further ones are refused."""
    stopped: bool = False
    preemptable: bool = True
    """False protects the queue and its descendants from preemption, except preemption for a reservation."""
    submit: Acl | None = None
    """A user may submit if this ACL or an ancestor's allows it. If none of them is set, everyone may."""
    administer: Acl | None = None
    plan: PlanSettings | None = None
    """Set on a leaf to make it reservable."""

    # Each of the following settings, if None, is inherited from the nearest ancestor that sets it.
    max_master_share: float | None = None
    """The part of a leaf's fair share that masters may use: 0.5 unless set, and 1 lifts the limit."""
    labels: tuple[str, ...] | None = None
    """The node labels that the queue may use: all unless set."""
    default_labels: tuple[str, ...] | None = None
    default_priority: int | None = None
    default_lifetime_ms: int | None = None
    max_lifetime_ms: int | None = None
    preempt_for_min_after_ms: int | None = None
    """How long the queue may stay below its minimum, with work waiting, before it preempts. For ever unless set."""
    preempt_for_share_after_ms: int | None = None
    """How long it may stay below `preempt_share_threshold` of its share before it preempts. For ever unless set."""
    preempt_share_threshold: float | None = None
    """The fraction of its fair share below which the queue counts as starved: 0.5 unless set."""
    max_priority: int | None = None
    """A higher priority is lowered to this."""
    default_time_limit_ms: int | None = None
    """The time limit of applications that give none: `max_time_limit_ms` unless set."""
    max_time_limit_ms: int | None = None
    """An application that asks for a longer time limit is refused."""
    max_kill_grace_ms: int | None = None
    """An application that asks for a longer time from TERM to KILL is refused: 5 minutes unless set."""


class QueueConfig(Struct, frozen=True):
    """A declared queue."""

    path: str
    is_parent: bool = False
    settings: QueueSettings = QueueSettings()
    template: QueueSettings | None = None
    """The settings of children that placement rules create. If unset, the defaults."""


class IfMissing(StrEnum):
    """What a placement rule does when its queue does not exist."""

    CREATE = "CREATE"
    SKIP = "SKIP"
    REFUSE = "REFUSE"


class PlacementRule(Struct, frozen=True):
    """Chooses a queue for a submission. Rules are tried in order."""

    queue: str | None
    """A path that may contain {requested}, {user}, {primary_group} or {secondary_group}. None refuses the job."""
    if_missing: IfMissing = IfMissing.SKIP
    applies_to: Acl | None = None
    """The submitters that the rule is for: everyone unless set."""


class SharingConfig(Struct, frozen=True, kw_only=True):
    """A whole queue file. The defaults are what a cluster with no file has."""

    queues: tuple[QueueConfig, ...] = (QueueConfig(ROOT, is_parent=True), QueueConfig(DEFAULT_QUEUE))
    """The root first, and each parent before its children."""
    placement: tuple[PlacementRule, ...] = (
        PlacementRule("{requested}", IfMissing.REFUSE),
        PlacementRule(DEFAULT_QUEUE, IfMissing.CREATE),
    )
    user_max_running_apps: dict[str, int] = {}
    """The most applications that each user may run, across all queues. The key `*` is for users who are not named."""
    round_up_to: Resource | None = None
    preemption_grace_ms: int = 15 * SECOND
