"""Answers `ListEvents` from the index."""

from collections.abc import Iterator
from typing import Any

from clew.adapters.api_contract.history import MAX_EVENTS_PAGE, SEALED, EventPage, EventReport, ListEvents
from clew.adapters.avro.event_codec import decode
from clew.adapters.history.index import ABOUT, ACTOR, PLACE, TYPE, Index
from clew.adapters.serialization import to_plain
from clew.core import ids
from clew.core.audit.sentences import sentence
from clew.core.audit.subjects import identify
from clew.core.audit.visibility import Audience
from clew.core.errors import InvalidRequestError, NotFoundError, suggestion
from clew.core.events.base import Entry
from clew.core.events.catalog import EVENTS
from clew.core.queries.base import QueryContext
from clew.core.values import limits
from clew.core.values.units import FOREVER

MAX_SCANNED = 20_000
PAGE_BYTES = 2**22
_TYPES = {name.lower(): name for name in EVENTS}


def list_events(request: ListEvents, index: Index, view: QueryContext) -> EventPage:
    limits.require_range(request.limit, "The page's size", 1, MAX_EVENTS_PAGE)
    limits.require_count(request.types, "types", 2 * len(EVENTS))
    for number in (request.after, request.before, request.since, request.until):
        limits.require_range(number, "A position or a time", -FOREVER, FOREVER)
    head = view.cluster.position
    after, before = request.after, head + 1 if request.before is None else min(request.before, head + 1)
    since = -FOREVER if request.since is None else request.since
    until = FOREVER if request.until is None else request.until
    first, last = index.block_at(since), index.block_at(until + 1)
    start, end = max(after, first[0] - 1 if first else head), min(before, last[1] + 1 if last else before)
    subject = _subject(view, request.subject) if request.subject else ""
    groups = [
        terms_of(subject) if subject else [],
        [ACTOR + request.actor] if request.actor else [],
        [TYPE + _type(name) for name in request.types],
    ]
    audience, found, size = Audience(view), [], 0
    reached, more = after + 1 if request.newest else max(after, before - 1), False
    candidates = index.find([group for group in groups if group], start, end, newest=request.newest)
    for examined, (entry, length) in enumerate(entries(candidates, subject), 1):
        if since <= entry.time <= until and audience.may_see(entry):
            found.append(report(entry))
            size += length
        if len(found) == request.limit or examined == MAX_SCANNED or size > PAGE_BYTES:
            reached, more = entry.position, entry.position != (start + 1 if request.newest else end - 1)
            break
    return EventPage(found[::-1] if request.newest else found, reached, more)


def terms_of(subject: str) -> list[str]:
    return [ABOUT + (ids.application_of(subject) or subject), PLACE + subject]


def entries(found: Iterator[tuple[int, bytes]], subject: str) -> Iterator[tuple[Entry, int]]:
    """Decoded, with their sizes. A container's events are picked from among its application's."""
    only = subject if subject.startswith("container_") and ids.application_of(subject) else ""
    needle = only.encode()
    for position, value in found:
        if needle in value:
            entry = decode(value, position)
            if not only or entry.event.subject == only:
                yield entry, len(value)


def report(entry: Entry) -> EventReport:
    return EventReport(
        position=entry.position,
        time=entry.time,
        type=entry.type,
        actor=entry.actor,
        epoch=entry.epoch,
        request_id=entry.request_id,
        subject=entry.event.subject,
        sentence=sentence(entry),
        fields=_shown(to_plain(entry.event)),
    )


def _shown(value: Any) -> Any:
    """As JSON would give it back. The only bytes that events hold are sealed."""
    if isinstance(value, dict):
        return {name: _shown(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_shown(each) for each in value]
    return (SEALED if value else "") if isinstance(value, bytes) else value


def _subject(view: QueryContext, name: str) -> str:
    """An id that does not exist may yet, and refusals may have named it."""
    limits.require_length(name, "The subject", limits.MAX_URL)
    try:
        return identify(view, name)[1]
    except NotFoundError:
        return name


def _type(name: str) -> str:
    if name.lower() not in _TYPES:
        hint = suggestion(name, EVENTS) or " `clew schemas DIR` writes out every type."
        raise InvalidRequestError(f'"{name[:80]}" is not a type of event.{hint}')
    return _TYPES[name.lower()]
