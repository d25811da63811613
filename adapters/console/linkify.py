"""Sentences as HTML: Clew's commands become code, long ids short links, and times local. The rest stays text."""

import re

from markupsafe import Markup

from clew.adapters.api_contract.timestamps import parse_time
from clew.adapters.console.page_context import PageContext
from clew.core.errors import InvalidRequestError

_MENTION = re.compile(
    r"`(?P<command>clew [^`]+)`"
    r"|\b(?P<time>2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)"
    r"|\b(?P<reservation>reservation_\d+_\d+)\b"
    r"|\b(?P<kind>application|appattempt|container)_(?:e\d+_)?(?P<app>\d+_\d+)(?P<within>(?:_\d+)*)\b",
    re.ASCII,
)


def linkify(text: object, ctx: PageContext | None = None) -> Markup:
    pieces: list[str] = []
    done, text = 0, str(text)
    for found in _MENTION.finditer(text):
        if found["command"]:
            shown: str = Markup("<code>{}</code>").format(found["command"])
        elif ctx is None:
            shown = found[0]
        else:
            shown = _local(found[0], ctx) if found["time"] else _mention(found, ctx)
        pieces += [text[done : found.start()], shown]
        done = found.end()
    return Markup().join([*pieces, text[done:]])


def _local(time: str, ctx: PageContext) -> str:
    try:
        return Markup('<time title="{}">{}</time>').format(time, ctx.local_time.short(parse_time(time), ctx.now))
    except InvalidRequestError:
        return time


def _mention(found: re.Match[str], ctx: PageContext) -> str:
    kind, app = (found["kind"] or "reservation").replace("appattempt", "attempt"), f"application_{found['app']}"
    is_this_page = app == ctx.http.path_params.get("application_id")
    name = f"{kind}\N{NO-BREAK SPACE}{_number(found[0])}"
    if found["within"] and not is_this_page:
        name += f" of application\N{NO-BREAK SPACE}{_number(app)}"
    name = name if found.start() else name.capitalize()
    if found["reservation"]:
        target = ctx.url_for("/events", subject=found[0])
    elif kind == "container":
        target = ctx.url_for(f"/apps/{app}", container=found[0])
    elif is_this_page:
        return name
    else:
        target = ctx.url_for(f"/apps/{app}")
    return Markup('<a href="{}" title="{}">{}</a>').format(target, found[0], name)


def _number(identifier: str) -> str:
    return identifier.rpartition("_")[2].lstrip("0") or "0"
