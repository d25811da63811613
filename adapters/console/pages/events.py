"""The log's events, newest first."""

from typing import Any

from clew.adapters.api_contract.history import CountEvents, EventReport, ListEvents
from clew.adapters.console import forms, short_ids
from clew.adapters.console.linkify import names_in
from clew.adapters.console.listing import Cursors, time_range
from clew.adapters.console.page_context import PageContext
from clew.adapters.console.rendering import Page
from clew.core import ids
from clew.core.applications.reports import ListApplications
from clew.core.audit.reports import GetNames
from clew.core.events.catalog import EVENTS_BY_CATEGORY

PAGE = 100


async def show(ctx: PageContext) -> Page:
    typed = {name: forms.text(ctx.http, name) for name in ("type", "subject", "actor", "from", "to")}
    since, until = time_range(ctx)
    filters: dict[str, Any] = {
        "types": (typed["type"],) if typed["type"] else (),
        "search": typed["subject"] and await _search_for(ctx, typed["subject"]),
        "actor": typed["actor"],
        "since": since,
        "until": until,
    }
    events, cursors = await _page(ctx, filters)
    return Page(
        "events",
        events=events,
        cursors=cursors,
        matches=await ctx.query(CountEvents(**filters)),
        names=await names_in(ctx, (event.sentence for event in events)),
        filters=typed,
        topics={topic: [each.__name__ for each in kinds] for topic, kinds in EVENTS_BY_CATEGORY.items()},
    )


async def _search_for(ctx: PageContext, text: str) -> str:
    """The id behind a label that was copied from a page. Any other text is searched for as it is."""
    label = short_ids.parse(text)
    if label is None:
        return text
    found = await ctx.query(ListApplications(search=label.short_id, limit=PAGE))
    application_id = next((app.application_id for app in found if app.application_id.endswith(label.short_id)), None)
    if application_id is None:
        return label.short_id
    if label.container is not None:
        return ids.container_id(application_id, label.attempt, label.container)
    # Reservations are numbered apart from applications, so one of each can have this short id. The name tells which.
    names = await ctx.query(GetNames((application_id, application_id.replace("application", "reservation"))))
    candidates = names.applications | names.reservations
    named = [full_id for full_id, each in candidates.items() if text.startswith(f"{each.name} (")]
    return named[0] if len(named) == 1 else label.short_id


async def _page(ctx: PageContext, filters: dict[str, Any]) -> tuple[list[EventReport], Cursors]:
    """A search can stop before it fills a page. The cursor is then the position that it reached."""
    before, after = forms.number(ctx.http, "before"), forms.number(ctx.http, "after")
    if after is not None:
        found = await ctx.query(ListEvents(**filters, after=after, limit=PAGE + 1))
        newer = found.events[PAGE - 1].position if len(found.events) > PAGE else found.position if found.more else None
        # If no more than a page is left in that direction, the first page is shown in full.
        if newer is not None:
            return found.events[:PAGE][::-1], Cursors(newer, after + 1 if after else None)
    found = await ctx.query(ListEvents(**filters, before=before, newest=True, limit=PAGE + 1))
    events = found.events[::-1]
    older = events[PAGE - 1].position if len(events) > PAGE else found.position if found.more else None
    return events[:PAGE], Cursors(None if before is None else max(before - 1, 0), older)
