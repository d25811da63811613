"""The log, newest first."""

from clew.adapters.api_contract.history import ListEvents
from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core.events.catalog import EVENTS_BY_CATEGORY

PAGE = 100


async def show(ctx: PageContext) -> Page:
    filters = {name: forms.text(ctx.http, name) for name in ("type", "subject", "actor")}
    found = await ctx.query(
        ListEvents(
            newest=True,
            before=forms.number(ctx.http, "before"),
            limit=PAGE,
            types=(filters["type"],) if filters["type"] else (),
            subject=filters["subject"],
            actor=filters["actor"],
        )
    )
    return Page(
        "events",
        events=found.events[::-1],
        older=found.position if found.more else None,
        filters=filters,
        topics={topic: [each.__name__ for each in kinds] for topic, kinds in EVENTS_BY_CATEGORY.items()},
    )
