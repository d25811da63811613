"""Sentences as HTML: Clew's commands become code, and long ids become short links. All the rest stays text."""

import re

from markupsafe import Markup

from clew.adapters.console.visit import Visit

_MENTION = re.compile(
    r"`(?P<command>clew [^`]+)`"
    r"|\b(?P<kind>application|appattempt|container)_(?:e\d+_)?(?P<app>\d+_\d+)(?P<within>(?:_\d+)*)\b",
    re.ASCII,
)


def prose(text: object, visit: Visit | None = None) -> Markup:
    pieces: list[str] = []
    done, text = 0, str(text)
    for found in _MENTION.finditer(text):
        if found["command"]:
            shown = Markup("<code>{}</code>").format(found["command"])
        else:
            shown = _mention(found, visit) if visit else found[0]
        pieces += [text[done : found.start()], shown]
        done = found.end()
    return Markup().join([*pieces, text[done:]])


def _mention(found: re.Match[str], visit: Visit) -> str:
    kind, app = found["kind"].replace("appattempt", "attempt"), f"application_{found['app']}"
    is_this_page = app == visit.http.path_params.get("application_id")
    name = f"{kind} {_number(found[0])}"
    if found["within"] and not is_this_page:
        name += f" of application {_number(app)}"
    name = name if found.start() else name.capitalize()
    if is_this_page and kind != "container":
        return name
    target = visit.to(f"/apps/{app}", container=found[0] if kind == "container" else None)
    return Markup('<a href="{}" title="{}">{}</a>').format(target, found[0], name.replace(" ", "\N{NO-BREAK SPACE}", 1))


def _number(identifier: str) -> str:
    return identifier.rpartition("_")[2].lstrip("0") or "0"
