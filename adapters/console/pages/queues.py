"""The queues page: the queue tree, with each queue's use beside its minimum, fair share and maximum."""

from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.queues.config import DEFAULT_MAX_KILL_GRACE
from clew.core.queues.fairness_reports import GetFairness
from clew.core.queues.reports import ListQueues, QueueInfo
from clew.core.resources import MEMORY, VCORES


def resource_choices(ctx: PageContext) -> tuple[str, list[str]]:
    """The resource type to show, and all the types that the cluster has."""
    names = [VCORES, MEMORY, *(name for name, _ in (ctx.cluster.capacity + ctx.cluster.used).named)]
    # The URL may name a type that the cluster had at another time, so an unknown type is not an error.
    chosen = forms.text(ctx.http, "resource")
    return chosen if chosen and chosen in names else VCORES, names


async def show(ctx: PageContext) -> Page:
    resource, resources = resource_choices(ctx)
    queues = await ctx.query(ListQueues())
    return Page(
        "queues",
        resource=resource,
        resources=resources,
        queues=queues,
        limited=[queue for queue in queues if not queue.is_parent and _limits_jobs(queue)],
        fairness=(await ctx.query(GetFairness())).weighted.by_type.get(resource),
        whole=max(ctx.cluster.capacity[resource], ctx.cluster.used[resource]),
    )


def _limits_jobs(queue: QueueInfo) -> bool:
    limits = queue.default_time_limit_ms, queue.max_priority, queue.max_kill_grace_ms
    return limits != (None, None, DEFAULT_MAX_KILL_GRACE)
