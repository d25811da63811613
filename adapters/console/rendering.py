"""Renders pages with Jinja. Every value is escaped, and the headers let a browser load only the console's own files."""

import re
import shlex
from functools import cache
from typing import TYPE_CHECKING, Any

from starlette.responses import HTMLResponse, Response

from clew.adapters.api_contract.timestamps import AsOf
from clew.adapters.console import short_ids
from clew.adapters.console.linkify import linkify
from clew.adapters.console.page_context import (
    CARRIED_PARAMETERS,
    PAGING_PARAMETERS,
    SPANS,
    PageContext,
)
from clew.adapters.http_server.authentication import ANONYMOUS
from clew.core.resources import GPUS, MEMORY, VCORES, format_amount
from clew.core.values.units import SECOND, format_duration, format_progress, format_size, plural

if TYPE_CHECKING:
    from jinja2 import Environment

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # With no referrer at all, browsers would not name the origin of the console's own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_RESOURCE_NAMES = {MEMORY: "Memory", VCORES: "Vcores", GPUS: "GPUs"}


class Page:
    """A template's name, and the values to render it with."""

    def __init__(self, template: str, **values: object) -> None:
        self.template, self.values = template, values


def render(page: Page, ctx: PageContext | None = None, status: int = 200) -> Response:
    html = _templates().get_template(f"{page.template}.html").render(page.values, ctx=ctx)
    # Bidirectional controls could reverse the text after them, and so make one name look like another.
    return HTMLResponse(_CONTROL_CHARACTERS.sub("\ufffd", html).encode(errors="replace"), status, HEADERS)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context

    templates = Environment(
        loader=PackageLoader("clew.adapters.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {
        "SPANS": SPANS,
        "PAGING_PARAMETERS": PAGING_PARAMETERS,
        "CARRIED_PARAMETERS": CARRIED_PARAMETERS,
        "ANONYMOUS": ANONYMOUS,
    }
    templates.globals |= {"plural": plural, "format_amount": format_amount, "short_ids": short_ids}
    filters: dict[str, Any] = {
        "count": "{:,.0f}".format,
        "size": format_size,
        "duration": _duration,
        "progress": format_progress,
        "iso": lambda time: str(AsOf(time=time)),
        "amount": lambda count, name: format_size(count) if name == MEMORY else f"{count:,}",
        "resource_name": lambda name: _RESOURCE_NAMES.get(name, name),
        "percent_of": lambda part, whole: round(min(100 * part / whole, 100), 1) if whole > 0 else 0,
        "queue": lambda path: path.removeprefix("root."),
        "linkify": pass_context(lambda page, text, ctx=None: linkify(text, ctx, page.get("names"))),
        "command": shlex.join,
        "of": lambda resource, name: resource[name],
    }
    templates.filters |= filters
    return templates


def _duration(milliseconds: int) -> str:
    """Whole seconds above one second, since tenths would only flicker on a live page."""
    if milliseconds <= 0:
        return "0s"
    return format_duration(milliseconds if milliseconds < SECOND else milliseconds // SECOND * SECOND)
