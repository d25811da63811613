"""Answers `ListEvents` and `CountEvents` from the index."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from clew.adapters.api_contract.history import (
    MAX_EVENTS_PAGE,
    SEALED,
    SEALED_FIELD,
    CountEvents,
    EventCount,
    EventPage,
    EventReport,
    EventSearch,
    ListEvents,
)
from clew.adapters.avro.event_codec import decode
from clew.adapters.history.index import ABOUT, ACTOR, PLACE, TYPE, Index
from clew.adapters.serialization import from_json, to_json
from clew.core import ids
from clew.core.applications.reports import ListApplications
from clew.core.audit.sentences import sentence
from clew.core.audit.subjects import identify
from clew.core.audit.visibility import Audience
from clew.core.errors import InvalidRequestError, NotFoundError, suggestion
from clew.core.events.base import Entry, Event
from clew.core.events.catalog import EVENTS
from clew.core.queries.base import QueryContext
from clew.core.reservations.reports import may_see
from clew.core.values import limits
from clew.core.values.units import FOREVER

MAX_SCANNED = 20_000
"""A page ends after this many events have been decoded, even if the caller may see none of them."""
PAGE_BYTES = 2**22
MAX_COUNTED = 100_000
MAX_DECODED_FOR_A_COUNT = 5_000
MAX_SEARCH_SUBJECTS = 500
"""A search by name covers at most this many applications, newest first, and as many reservations."""
_TYPES = {name.lower(): name for name in EVENTS}


class _Search(NamedTuple):
    """An `EventSearch` in the index's terms."""

    groups: list[list[str]]
    """An event must have a term from every group."""
    after: int
    before: int
    container_ids: set[str]
    """The index files a container's events under its application, so this filter is applied after decoding."""
    complete: bool
    """False if more names matched than a search covers."""

    def entries(self, index: Index, *, newest: bool) -> Iterator[tuple[Entry, int]]:
        return decode_entries(index.find(self.groups, self.after, self.before, newest=newest), *self.container_ids)


def list_events(request: ListEvents, index: Index, view: QueryContext) -> EventPage:
    limits.require_range(request.limit, "The page's size", 1, MAX_EVENTS_PAGE)
    search, audience, found, size = _parse(request, index, view), Audience(view), [], 0
    reached, more = request.after + 1 if request.newest else max(request.after, _end(request, view) - 1), False
    for scanned, (entry, length) in enumerate(search.entries(index, newest=request.newest), 1):
        if audience.may_see(entry):
            found.append(report(entry))
            size += length
        if len(found) == request.limit or scanned == MAX_SCANNED or size > PAGE_BYTES:
            reached = entry.position
            more = reached != (search.after + 1 if request.newest else search.before - 1)
            break
    return EventPage(found[::-1] if request.newest else found, reached, more)


def count_events(request: CountEvents, index: Index, view: QueryContext) -> EventCount:
    search = _parse(request, index, view)
    if view.caller.admin and not search.container_ids:
        # An administrator may see every event, so the index alone has the answer.
        if not search.groups:
            return EventCount(max(search.before - search.after - 1, 0), exact=True)
        count = index.count(search.groups, search.after, search.before, MAX_COUNTED)
        return EventCount(count, exact=search.complete and count < MAX_COUNTED)
    audience, entries = Audience(view), search.entries(index, newest=True)
    count = sum(audience.may_see(entry) for entry, _ in islice(entries, MAX_DECODED_FOR_A_COUNT))
    return EventCount(count, exact=search.complete and next(entries, None) is None)


def terms_of(subject: str) -> list[str]:
    """The term for the subject's own events, and then the term for the work that was placed on it."""
    return [ABOUT + (ids.application_of(subject) or subject), PLACE + subject]


def is_container_id(subject: str) -> bool:
    return subject.startswith("container_") and ids.application_of(subject) is not None


def decode_entries(found: Iterable[tuple[int, bytes]], *container_ids: str) -> Iterator[tuple[Entry, int]]:
    """Each event with its encoded size. Given container ids, only the events whose subject equals every one."""
    needle = container_ids[0].encode() if container_ids else b""
    for position, value in found:
        # Searching the bytes first saves decoding most of a large application's events.
        if needle in value:
            entry = decode(value, position)
            if all(entry.event.subject == each for each in container_ids):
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
        fields=redacted_fields(entry.event),
    )


def redacted_fields(event: Event) -> dict[str, Any]:
    """The event as JSON would decode it, without its encrypted environment."""
    fields = from_json(to_json(event), dict[str, Any])
    return fields | {SEALED_FIELD: SEALED} if fields.get(SEALED_FIELD) else fields


def _parse(request: EventSearch[Any], index: Index, view: QueryContext) -> _Search:
    limits.require_count(request.types, "types", 2 * len(EVENTS))
    for number in (request.after, request.before, request.since, request.until):
        limits.require_range(number, "A position or a time", -FOREVER, FOREVER)
    for text in (request.subject, request.search):
        limits.require_length(text or "", "The subject", limits.MAX_URL)
    after, before = max(request.after, 0), _end(request, view)
    if request.since is not None:
        after = max(after, _first_position_at(index, request.since, before) - 1)
    if request.until is not None:
        before = min(before, _first_position_at(index, request.until + 1, before))
    subject = _full_name(view, request.subject) if request.subject else ""
    searched = _subjects_matching(view, request.search) if request.search else []
    groups = [
        terms_of(subject) if subject else [],
        [term for each in searched for term in terms_of(each)],
        [ACTOR + request.actor] if request.actor else [],
        [TYPE + _type(name) for name in request.types],
    ]
    container_ids = set(filter(is_container_id, (subject, *searched)))
    return _Search(list(filter(None, groups)), after, before, container_ids, len(searched) <= MAX_SEARCH_SUBJECTS)


def _end(request: EventSearch[Any], view: QueryContext) -> int:
    """The index may be ahead of the state that the query is about."""
    return min(view.cluster.position + 1, FOREVER if request.before is None else request.before)


def _first_position_at(index: Index, time: int, default: int) -> int:
    """The position of the first event at or after the time. Times never decrease along the log."""
    if (block := index.block_at(time)) is None:
        return default
    first, values = index.block(block[1])
    return first + bisect_left(range(len(values)), time, key=lambda offset: decode(values[offset], first + offset).time)


def _full_name(view: QueryContext, name: str) -> str:
    """An unknown id is not an error: it may be created later, and a refusal may have named it."""
    try:
        return identify(view, name)[1]
    except NotFoundError:
        return name


def _subjects_matching(view: QueryContext, text: str) -> list[str]:
    """The text as a subject. Unless it is an id, also the applications and reservations whose name or id has it."""
    if ids.application_of(text):
        return [_full_name(view, text)]
    cluster, lower, subject = view.cluster, text.lower(), text
    # A name can look like a malformed id.
    with suppress(InvalidRequestError):
        subject = _full_name(view, text)
    apps = ListApplications(search=text, limit=MAX_SEARCH_SUBJECTS).answer(view)
    reservations = (
        each.id
        for each in chain(cluster.reservations.values(), cluster.finished_store.reservations())
        if (lower in each.id or lower in each.definition.name.lower()) and may_see(view, each)
    )
    return [subject, *(app.application_id for app in apps), *islice(reservations, MAX_SEARCH_SUBJECTS)]


def _type(name: str) -> str:
    if name.lower() not in _TYPES:
        hint = suggestion(name, EVENTS) or " `clew schemas DIR` writes out every type."
        raise InvalidRequestError(f'"{name[:80]}" is not a type of event.{hint}')
    return _TYPES[name.lower()]
