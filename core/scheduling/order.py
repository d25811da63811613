"""The sort keys of queues and applications. The one with the lowest key is offered the next container."""

from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.queues.config import Order
from clew.core.queues.state import Queue
from clew.core.resources import Resource
from clew.core.values.ranking import Key

_NEEDY, _WEIGHTED, _WEIGHTLESS = range(3)
"""The first part of a queue's key: queues below their minimum go first, and queues of weight 0 go last."""


def drf_key(used: Resource, least: Resource, weight: float, capacity: Resource) -> Key:
    """Dominant resource fairness. A queue below its minimum of its dominant resource goes before all that are not."""
    parts = used.parts_of(capacity)
    _, most_used, dominant = parts[0]
    if most_used < least[dominant] or (not most_used and least and any(least[name] for *_, name in parts)):
        met = [amount / minimum for _, amount, name in parts if (minimum := least[name])]
        return _NEEDY, *met, *[0] * (len(parts) - len(met))
    return _WEIGHTED if weight else _WEIGHTLESS, *[part[0] / (weight or 1) for part in parts]


def queue_key(queue: Queue, parent: Queue, capacity: Resource) -> Key:
    used, least, weight = queue.used, queue.bounds.min, queue.settings.weight
    if parent.settings.order is not Order.FAIR:
        return drf_key(used, least, weight, capacity)
    wanted = min(least.memory_mb, used.memory_mb + queue.pending.memory_mb)
    if used.memory_mb < wanted:
        return _NEEDY, used.memory_mb / wanted
    return _WEIGHTED if weight else _WEIGHTLESS, used.memory_mb / (weight or 1)


def application_key(app: Application, leaf: Queue, capacity: Resource) -> Key:
    """A master's own container does not count, or every newcomer would go before its first worker."""
    order, used = leaf.settings.order, app.used
    if app.spec.kind is Kind.MASTER and (master := app.containers.get(app.attempt.master_container_id or "")):
        used -= master.resource
    if order is Order.DRF:
        return -app.priority, used.share_of(capacity), app.position
    return -app.priority, used.memory_mb if order is Order.FAIR else 0, app.position
