"""Which containers a queue would ever grant."""

from collections.abc import Iterable

from clew.core.errors import InvalidRequestError
from clew.core.queues.tree import Queue, QueueTree
from clew.core.resources import Resource, format_amount


def rounded(queues: QueueTree, resource: Resource) -> Resource:
    step = queues.config.round_up_to
    if step is None:
        return resource
    return Resource.of({name: n + -n % (step[name] or 1) for name, n in resource.as_dict().items()})


def require_grantable(leaf: Queue, resource: Resource, labels: Iterable[str] = (), together: int = 1) -> None:
    """Refuse what the configuration rules out. What is only too large for today's nodes is left to wait."""
    _require_within(resource, leaf.max_container(), f"a container in {leaf.path}")
    for queue in leaf.chain:
        settings = queue.settings
        if settings.max.amounts:
            _require_within(resource * together, settings.max.amounts, f"all of {queue.path}")
        if settings.user_max.amounts:
            _require_within(resource * together, settings.user_max.amounts, f"one user in {queue.path}")
    for label in labels:
        if not leaf.may_use([label]):
            raise InvalidRequestError(f'{leaf.path} may not use nodes labelled "{label}". Choose another queue.')


def _require_within(resource: Resource, most: dict[str, int], whose: str) -> None:
    for name, amount in most.items():
        if resource[name] > amount:
            raise InvalidRequestError(
                f"This needs {format_amount(name, resource[name])} at once, and the maximum for {whose} is "
                f"{format_amount(name, amount)}. Ask for less, or choose another queue."
            )
