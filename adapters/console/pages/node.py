"""One node: why it is out of service, what runs on it, the containers that it lost, and its audit trail."""

from typing import NamedTuple

from clew.adapters.api_contract.history import AuditLine, GetAudit, ListLostContainers
from clew.adapters.console.linkify import names_in
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.containers.reports import ContainerReport, ListNodeContainers
from clew.core.errors import NodeNotFoundError, NotFoundError
from clew.core.nodes.reports import GetNode

MAX_LOST = 500
_AUDIT_LINES = 100


class Group(NamedTuple):
    """One row: an application's containers that are running, or that ended for the same reason."""

    application_id: str
    diagnostics: str
    containers: list[ContainerReport]


async def show(ctx: PageContext) -> Page:
    name = ctx.http.path_params["node"]
    try:
        node, running = await ctx.query(GetNode(name)), await ctx.query(ListNodeContainers(name))
    except NodeNotFoundError:
        # A node that has been removed still has a history, and at a past time it may not have joined yet.
        node, running = None, []
    trail = await _node_events(ctx, name)
    lost = await ctx.query(ListLostContainers(name, MAX_LOST))
    texts = [*(each.application_id for each in running + lost), *(line.sentence for line in trail)]
    return Page(
        "node",
        name=name,
        node=node,
        running=_grouped(running),
        lost=_grouped(lost),
        lost_is_cut=len(lost) == MAX_LOST,
        trail=trail[::-1],
        names=await names_in(ctx, [*texts, *(each.diagnostics for each in lost)]),
    )


async def _node_events(ctx: PageContext, name: str) -> list[AuditLine]:
    """The audit trail without its lines about containers, which the page shows as tables."""
    try:
        trail = await ctx.query(GetAudit(name, _AUDIT_LINES))
    except NotFoundError:
        if ctx.at is None:
            raise
        return []
    if trail.kind not in ("node", "other"):
        raise NodeNotFoundError(f'There is no node named "{name}".')
    return [line for line in trail.lines if line.type not in ("ContainerGranted", "ContainerFinished")]


def _grouped(containers: list[ContainerReport]) -> list[Group]:
    groups: dict[tuple[str, str], list[ContainerReport]] = {}
    for each in containers:
        groups.setdefault((each.application_id, each.diagnostics), []).append(each)
    return [Group(*key, sorted(members, key=lambda each: each.ordinal)) for key, members in groups.items()]
