"""Who is offered the next container. The lowest key goes first."""

from clew.core.applications.spec import Kind
from clew.core.applications.state import Application
from clew.core.queues.config import Order
from clew.core.queues.tree import Queue
from clew.core.ranking import Key
from clew.core.resources import Resource

_NEEDY, _WEIGHTED, _WEIGHTLESS = range(3)


def drf_key(used: Resource, least: Resource, weight: float, capacity: Resource) -> Key:
    """First those below their minimum of their dominant resource. Types are compared in turn, dominant first."""
    parts = [
        (used.memory_mb / (capacity.memory_mb or 1), used.memory_mb, least.memory_mb),
        (used.vcores / (capacity.vcores or 1), used.vcores, least.vcores),
    ]
    if capacity.named:
        parts += [(used[name] / total, used[name], least[name]) for name, total in capacity.named]
    parts.sort(reverse=True)
    if parts[0][1] < parts[0][2] or (least and not used):
        return _NEEDY, [amount / minimum for _, amount, minimum in parts if minimum]
    return _WEIGHTED if weight else _WEIGHTLESS, [part[0] / (weight or 1) for part in parts]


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
