"""Turns a sentence into HTML: ids become named links, times become local, and commands become code.

Everything else in the sentence is escaped. A page that wants names in place of ids passes `names=await names_in(...)`
to its template. Without that, a link shows the short id.
"""

import re
from collections.abc import Iterable

from markupsafe import Markup

from clew.adapters.api_contract.timestamps import parse_time
from clew.adapters.console import short_ids
from clew.adapters.console.page_context import PageContext
from clew.core import ids
from clew.core.audit.reports import GetNames, Names
from clew.core.errors import InvalidRequestError

_MENTION = re.compile(
    r"`(?P<command>clew [^`]+)`"
    # A job's command ends its sentence, and may contain backticks of its own.
    r"|(?<=, to run )`(?P<job_command>.+)`(?=\.$)"
    r"|(?<=\bschedule )(?P<schedule>[\w.@+-]+:[\w.@+-]*\w)(?=[.,:]?(?: |$))"
    r"|\b(?P<time>2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)"
    r"|\b(?P<id>(?:reservation|application)_\d+_\d+"
    r"|appattempt_\d+_\d+_\d{1,19}"
    r"|container_(?:e\d+_)?\d+_\d+_\d{1,19}_\d{1,19})\b",
    re.ASCII,
)
_MAX_NAME_LENGTH = 40


async def names_in(ctx: PageContext, texts: Iterable[str]) -> Names:
    """Look up every id that the texts mention, in one query."""
    mentioned = {found["id"]: None for text in texts for found in _MENTION.finditer(text) if found["id"]}
    return await ctx.query(GetNames(tuple(mentioned))) if mentioned else Names()


def linkify(text: object, ctx: PageContext | None = None, names: Names | None = None) -> Markup:
    """With no `ctx`, ids and times stay as they are."""
    pieces: list[str] = []
    done, text = 0, str(text)
    links = ctx and _Links(ctx, names or Names(), text)
    for found in _MENTION.finditer(text):
        if found.start() < done:
            continue
        shown, end = found[0], found.end()
        if command := found["command"] or found["job_command"]:
            shown = Markup("<code>{}</code>").format(command)
        elif ctx and found["time"]:
            shown = _local_time(shown, ctx)
        elif ctx and found["schedule"]:
            shown = _link(ctx.url_for(f"/schedules/{shown}"), shown, shown)
        elif links:
            shown = links.to(found["id"], capitalize=not found.start())
            end += len(links.quoted_name(found["id"], end))
        pieces += [text[done : found.start()], shown]
        done = end
    return Markup().join([*pieces, text[done:]])


def _local_time(time: str, ctx: PageContext) -> str:
    try:
        return Markup('<time title="{}">{}</time>').format(time, ctx.local_time.short(parse_time(time), ctx.now))
    except InvalidRequestError:
        return time


class _Links:
    """The links of one sentence. A link leaves out whatever the sentence or the page already says."""

    def __init__(self, ctx: PageContext, names: Names, text: str) -> None:
        self._ctx, self._names, self._text = ctx, names, text
        self._this_application = ctx.http.path_params.get("application_id")
        self._introduced: set[str] = set()

    def to(self, full_id: str, *, capitalize: bool) -> Markup:
        application_id = ids.application_of(full_id)
        if application_id is None:
            known = self._names.reservations.get(full_id)
            url = self._ctx.url_for("/events", subject=full_id)
            return self._named(full_id, url, *((known.name, known.user) if known else ()), capitalize=capitalize)
        if full_id == application_id:
            return self._application(application_id, capitalize=capitalize)
        if full_id.startswith("container_"):
            url = self._ctx.url_for(f"/apps/{application_id}", container=full_id) + "#output"
            part = _link(url, full_id, f"{'Container' if capitalize else 'container'} {short_ids.number(full_id)}")
            part += _aside(self._container_details(full_id))
        else:
            part = Markup("{} {}").format("Attempt" if capitalize else "attempt", short_ids.number(full_id))
        if application_id == self._this_application:
            return part
        return part + " of " + self._application(application_id, capitalize=False)

    def quoted_name(self, full_id: str, index: int) -> str:
        """The application's name in quotes, if the sentence has that at the index. The link shows it already."""
        app = self._names.applications.get(full_id)
        return quoted if app and self._text.startswith(quoted := f' "{app.name}"', index) else ""

    def _application(self, application_id: str, *, capitalize: bool) -> Markup:
        app = self._names.applications.get(application_id)
        if app and application_id == self._this_application:
            return Markup("<bdi>{}</bdi>").format(_shortened(app.name))
        url = self._ctx.url_for(f"/apps/{application_id}")
        return self._named(application_id, url, *((app.name, app.user) if app else ()), capitalize=capitalize)

    def _named(self, full_id: str, url: str, name: str = "", owner: str = "", *, capitalize: bool) -> Markup:
        kind = full_id.partition("_")[0]
        link = _link(url, full_id, _shortened(name) or (kind.capitalize() if capitalize else kind))
        if full_id in self._introduced and name:
            return link
        self._introduced.add(full_id)
        return link + _aside(["" if self._text.startswith(f"{owner} ") else owner, short_ids.short_id(full_id)])

    def _container_details(self, container_id: str) -> list[str]:
        container = self._names.containers.get(container_id)
        if container is None:
            return [f"attempt {short_ids.number(container_id.rpartition('_')[0])}"]
        role = short_ids.role(container)
        already_said = re.search(rf"\b{role}\b", self._text, re.IGNORECASE)
        app = self._names.applications[container.application_id]
        return ["" if already_said else role, short_ids.attempt(container, app)]


def _link(url: str, full_id: str, text: str) -> Markup:
    return Markup('<a href="{}" title="{}"><bdi>{}</bdi></a>').format(url, full_id, text)


def _aside(details: list[str]) -> Markup:
    text = ", ".join(filter(None, details))
    return Markup(' <span class="soft">({})</span>').format(text) if text else Markup()


def _shortened(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"
