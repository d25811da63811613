"""What the lists of applications and of events share: the time filter, and the links to neighbouring pages."""

from typing import NamedTuple

from clew.adapters.console import forms
from clew.adapters.console.page_context import PageContext
from clew.core.values.units import DAY, SECOND


class Cursors(NamedTuple):
    """The `after` that selects the previous page, and the `before` that selects the next. None if there is none."""

    previous: str | int | None = None
    next: str | int | None = None


def time_range(ctx: PageContext) -> tuple[int | None, int | None]:
    """The `from` and `to` filters. Pages show whole seconds, so `to` includes all of the second that it names."""
    start, end, latest = forms.text(ctx.http, "from"), forms.text(ctx.http, "to"), ctx.history.end
    since = ctx.local_time.parse(start, latest, ctx.now) if start else None
    if end is None:
        return since, None
    until = ctx.local_time.parse(end, latest, ctx.now)
    if since is not None and until < since:
        # At 15:00, a bare `17:00` means yesterday's. In a range, it means the first 17:00 after `from`.
        until = ctx.local_time.parse(end, since + DAY)
    return since, until // SECOND * SECOND + SECOND - 1
