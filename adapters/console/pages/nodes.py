"""The machines."""

from clew.adapters.console import forms
from clew.adapters.console.rendering import Page
from clew.adapters.console.visit import Visit
from clew.core.nodes.lifecycle import NodeState
from clew.core.nodes.reports import ListNodes

PAGE = 100


async def show(visit: Visit) -> Page:
    state, skip = forms.choice(visit.http, "state", list(NodeState)), forms.number(visit.http, "skip") or 0
    nodes = await visit.ask(ListNodes((NodeState(state),) if state else ()))
    return Page(
        "nodes",
        nodes=nodes[skip : skip + PAGE],
        named=sorted({name for node in nodes for name, _ in node.capacity.named}),
        state=state,
        skip=skip,
        step=PAGE,
        total=len(nodes),
    )
