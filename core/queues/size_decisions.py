"""Rounds container sizes, and refuses those that a queue's configuration could never grant."""

from collections.abc import Iterable

from clew.core.errors import InvalidRequestError
from clew.core.queues.state import Queue, QueueTree
from clew.core.resources import VCORES, ZERO, Resource, format_amount

_ONE_VCORE = Resource(0, 1)


def granted_size(queues: QueueTree, leaf: Queue, resource: Resource) -> Resource:
    """The size that is granted, and charged for, when this one is asked for."""
    step = queues.config.round_up_to
    if not resource.vcores and counts_vcores(queues, leaf):
        resource += _ONE_VCORE
    if step is None:
        return resource
    return Resource.of({name: n + -n % (step[name] or 1) for name, n in resource.as_dict().items()})


def counts_vcores(queues: QueueTree, leaf: Queue) -> bool:
    """Whether the queue rounds or limits vcores. If so, each container gets at least one, so none evades the limit."""
    step = queues.config.round_up_to
    maxima = (bound for queue in leaf.chain for bound in (queue.settings.max, queue.settings.user_max))
    return bool(step and step.vcores) or any(bound.covers(VCORES) for bound in maxima)


def require_grantable(
    leaf: Queue, resource: Resource, labels: Iterable[str] = (), together: int = 1, master: Resource = ZERO
) -> None:
    """Refuse containers that the configuration rules out. Those that are only too large for today's nodes may wait.

    `together` containers must run at once. `master` is the size of a master that has to run beside them.
    """
    at_once, included = resource * together + master, ", its master included" if master else ""
    _require_within(resource, leaf.max_container(), f"a container in {leaf.path}")
    for queue in leaf.chain:
        settings = queue.settings
        if settings.max.amounts:
            _require_within(at_once, settings.max.amounts, f"all of {queue.path}", included)
        if settings.user_max.amounts:
            _require_within(at_once, settings.user_max.amounts, f"one user in {queue.path}", included)
    for label in labels:
        if not leaf.may_use([label]):
            raise InvalidRequestError(f'{leaf.path} may not use nodes labelled "{label}". Choose another queue.')


def _require_within(resource: Resource, most: dict[str, int], whose: str, included: str = "") -> None:
    for name, amount in most.items():
        if resource[name] > amount:
            raise InvalidRequestError(
                f"This needs {format_amount(name, resource[name])} at once{included}, and the maximum for {whose} is "
                f"{format_amount(name, amount)}. Ask for less, or choose another queue."
            )
