"""The list of nodes."""

from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.reports import ListNodes

PAGE = 100


async def show(ctx: PageContext) -> Page:
    state, skip = forms.choice(ctx.http, "state", list(NodeState)), forms.number(ctx.http, "skip") or 0
    nodes = await ctx.query(ListNodes((NodeState(state),) if state else ()))
    return Page(
        "nodes",
        nodes=nodes[skip : skip + PAGE],
        named=sorted({name for node in nodes for name, _ in node.capacity.named}),
        state=state,
        skip=skip,
        step=PAGE,
        total=len(nodes),
    )
