"""The record in which `why` gives one reason, and the phrases that reasons are written with."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from clew.core.applications.ask_state import Hold
from clew.core.applications.asks import HoldKind
from clew.core.applications.dependencies import Condition
from clew.core.applications.state import Application
from clew.core.containers.state import Container
from clew.core.resources import MEMORY, Resource, format_amount
from clew.core.state.cluster import Cluster
from clew.core.values.units import FOREVER, format_time, plural

MAX_NAMED = 3
"""How many applications or nodes one sentence names."""

_WHY_HELD = {
    HoldKind.RESERVATION: "which has a reservation",
    HoldKind.PREEMPTION: "whose queue is below its share",
    HoldKind.TURN: "whose turn came first",
}


class Reason(Struct, frozen=True, omit_defaults=True):
    """One thing that an application waits for. An amount is by resource type, or else a count."""

    code: str
    message: str
    ask: str | None = None
    """The key of the ask that waits."""
    queue: str | None = None
    limit: dict[str, int] | int | None = None
    used: dict[str, int] | int | None = None
    asked: dict[str, int] | None = None
    free: dict[str, int] | None = None
    """On the node that comes nearest. For a gang, the part of `asked` that the nearest nodes have free."""
    holders: tuple[str, ...] = ()
    """The other applications that use most of what is short, or the first of those on which it depends."""
    expected_start: int | None = None
    short: dict[str, int] | None = None
    """How much more of each resource type would let it start."""
    nodes: tuple[str, ...] = ()
    """The nodes that the message names."""


def amounts(resource: Resource, types: Iterable[str]) -> str:
    """Such as `2 GiB and 0 vcores`."""
    return join([format_amount(name, resource[name]) for name in types], "and")


def short_by(short: Resource) -> str:
    """Such as `short by 2 GiB of memory and 1 vcore`."""
    parts = [format_amount(name, n) + " of memory" * (name == MEMORY) for name, n in short.as_dict().items() if n]
    return f"short by {join(parts, 'and')}"


def types_in(resource: Resource) -> list[str]:
    return [name for name, amount in resource.as_dict().items() if amount]


def nonzero(resource: Resource) -> dict[str, int]:
    return {name: resource[name] for name in types_in(resource)}


def join(items: Sequence[str], conjunction: str) -> str:
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else "".join(items)


def some_of(names: Sequence[str], noun: str, conjunction: str = "and") -> str:
    """Such as `a, b, c and 7 other nodes`."""
    rest = [plural(len(names) - MAX_NAMED, f"other {noun}")] if len(names) > MAX_NAMED else []
    return join([*names[:MAX_NAMED], *rest], conjunction)


def describe_conditions(conditions: Mapping[str, Condition]) -> str:
    """Such as `a and b to succeed, and for c to end`."""
    named = {kind: [other for other, each in conditions.items() if each is kind] for kind in Condition}
    return ", and for ".join(f"{some_of(ids, 'application')} to {kind.verb}" for kind, ids in named.items() if ids)


def largest_users(containers: Iterable[Container], resource_type: str, besides: Application) -> tuple[str, ...]:
    """The applications whose containers have most of one resource type."""
    used: Counter[str] = Counter()
    for container in containers:
        if container.application_id != besides.id:
            used[container.application_id] += container.resource[resource_type]
    return tuple(sorted(+used, key=lambda each: (-used[each], each))[:MAX_NAMED])


def advice(remedy: str, holders: Sequence[str]) -> str:
    """What would let an ask start. With no holders, only its own application's containers are in the way."""
    if holders:
        return f"Wait for {join(holders, 'or')}, or {remedy}."
    return f"Its own containers use what is short. To run more at once, {remedy}."


def describe_hold(cluster: Cluster, hold: Hold, blocked: Application) -> tuple[tuple[str, ...], str]:
    """The holder, unless that is the blocked application itself, and a phrase that begins `kept for`."""
    holder = next(ask for ask, each in cluster.queues.root.holds.items() if each is hold)
    if holder.application_id == blocked.id:
        return (), f'kept for its own ask "{holder.key}", which goes first.'
    phrase = f"kept for {holder.application_id}, {_WHY_HELD[hold.kind]}."
    if hold.expected_start < FOREVER:
        phrase += f" Work with a time limit that ends by {format_time(hold.expected_start)} may use it meanwhile."
    return (holder.application_id,), phrase
