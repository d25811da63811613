"""The tree of queues, with what each uses against what it is due."""

from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.queues.fairness_reports import GetFairness
from clew.core.queues.reports import ListQueues
from clew.core.resources import MEMORY, VCORES
from clew.core.values.units import FOREVER


def resource_choices(ctx: PageContext) -> tuple[str, list[str]]:
    """The type of resource to show, and all those that the cluster has."""
    names = [VCORES, MEMORY, *(name for name, _ in (ctx.cluster.capacity + ctx.cluster.used).named)]
    # One that is gone at this moment is no mistake in the address.
    chosen = forms.text(ctx.http, "resource")
    return chosen if chosen and chosen in names else VCORES, names


async def show(ctx: PageContext) -> Page:
    resource, resources = resource_choices(ctx)
    queues = await ctx.query(ListQueues())
    limits: dict[str, int] = {}
    for queue in queues:
        # A parent's limit binds its children too, and it comes before them.
        limits[queue.name] = min(queue.max[resource], limits.get(queue.name.rpartition(".")[0], FOREVER))
    return Page(
        "queues",
        resource=resource,
        resources=resources,
        queues=queues,
        limits=limits,
        fairness=(await ctx.query(GetFairness())).weighted.by_type.get(resource),
        whole=max(ctx.cluster.capacity[resource], ctx.cluster.used[resource]),
    )
