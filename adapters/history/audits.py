"""Answers `GetAudit`. An audit trail is a subject's events as sentences, with the related lines that explain them."""

from collections.abc import Iterator
from itertools import islice

from clew.adapters.api_contract.history import MAX_EVENTS_PAGE, WAITED, Audit, AuditLine, GetAudit, ListWaits
from clew.adapters.history.events import decode_entries, is_container_id, terms_of
from clew.adapters.history.index import ABOUT, LOST, PLACE, TYPE, Index
from clew.core.applications.events import AskPlaced
from clew.core.applications.reports import viewable
from clew.core.audit.sentences import ownership, sentence
from clew.core.audit.subjects import SubjectKind, identify
from clew.core.audit.visibility import Audience
from clew.core.audit.waits import GRANTED, past_reasons
from clew.core.containers.events import ContainerFinished, ContainerGranted
from clew.core.errors import AccessDeniedError, NotFoundError, suggestion
from clew.core.events.base import Entry
from clew.core.nodes.events import NodeRemoved
from clew.core.queries.base import QueryContext
from clew.core.queues.config import ROOT, SharingConfig
from clew.core.queues.config_diff import config_changes
from clew.core.queues.events import QueueConfigPart, QueuesConfigured
from clew.core.queues.validation import full_path
from clew.core.reservations.reports import may_see
from clew.core.scheduling.reasons import Reason
from clew.core.values import limits
from clew.core.values.units import SECOND, format_duration

RECENT_PLACEMENTS = 20
"""A queue's trail includes only its latest applications, and a node's only its latest grants and container ends."""
MAX_WAITS = 20
"""How many causes of waiting `why` gives for an application that has ended."""
_MAX_SCANNED_PLACEMENTS = 2_000


def audit(request: GetAudit, index: Index, view: QueryContext) -> Audit:
    limits.require_range(request.limit, "The number of lines", 2, MAX_EVENTS_PAGE)
    limits.require_length(request.subject, "The subject", limits.MAX_URL)
    cluster = view.cluster
    kind, subject = identify(view, request.subject.strip())
    if kind is SubjectKind.RESERVATION and not may_see(view, cluster.reservation(subject)):
        raise AccessDeniedError(f"{view.caller.actor} may not view {subject}. Ask an administrator of its queue.")
    trail = _trail(index, view, kind, subject, request.limit)
    if not trail.lines and kind is SubjectKind.OTHER:
        # It may be the short name of a queue that has been removed.
        trail = _trail(index, view, SubjectKind.QUEUE, full_path(subject), request.limit)
    if not trail.lines and trail.subject not in cluster.queues:
        hint = suggestion(subject, [*cluster.nodes, *cluster.queues])
        hint = hint or " Name an application, container, node, queue, reservation or schedule."
        raise NotFoundError(f'The log has no events about "{subject}".{hint}')
    return trail


def _trail(index: Index, view: QueryContext, kind: SubjectKind, subject: str, limit: int) -> Audit:
    sources, terms = _TrailSources(index, view, subject), terms_of(subject)[:1]
    if kind is SubjectKind.QUEUE:
        # A refusal names a queue as it was typed.
        terms.append(ABOUT + subject.removeprefix(f"{ROOT}."))
    lines, omitted = sources.own_events(terms, limit)
    if kind is SubjectKind.APPLICATION:
        lines += sources.waits(limit)
    elif kind is SubjectKind.QUEUE:
        lines += (*sources.placements(), *sources.settings())
    elif kind is SubjectKind.NODE or any(line.type == NodeRemoved.__name__ for line in lines):
        losses, omitted_losses = sources.losses(limit)
        lines += {line.position: line for line in (*sources.placements(), *losses)}.values()
        omitted += omitted_losses
    return Audit(subject, kind.value, sorted(lines, key=lambda line: (line.position, line.type == WAITED)), omitted)


class _TrailSources:
    """The kinds of line that make up one subject's audit trail."""

    def __init__(self, index: Index, view: QueryContext, subject: str) -> None:
        self._index, self._view, self._subject = index, view, subject
        self._audience, self._end = Audience(view), view.cluster.position + 1
        self._container_ids = [subject] if is_container_id(subject) else []

    def own_events(self, terms: list[str], limit: int) -> tuple[list[AuditLine], int]:
        """The subject's first and last events, and the number of events between them."""
        first = list(islice(self._visible(terms, 0), limit // 2))
        if len(first) < limit // 2:
            return list(_lines(first)), 0
        last = list(islice(self._visible(terms, first[-1].position, newest=True), limit - len(first)))[::-1]
        omitted = self._count(terms, first[-1].position, last[0].position) if len(first + last) == limit else 0
        return [*_lines(first), *_lines(last)] if omitted else [*_lines(first + last)], omitted

    def waits(self, limit: int) -> Iterator[AuditLine]:
        for wait in self._index.waits(self._subject, limit):
            if wait.code != GRANTED and wait.position < self._end and wait.time <= self._view.now:
                yield AuditLine(wait.position, wait.time, "clew", WAITED, wait.sentence)

    def placements(self) -> Iterator[AuditLine]:
        found = self._index.find([[PLACE + self._subject]], 0, self._end, newest=True)
        entries = (entry for entry, _ in decode_entries(islice(found, _MAX_SCANNED_PLACEMENTS)))
        return map(self._placement_line, islice(filter(self._audience.may_see, entries), RECENT_PLACEMENTS))

    def losses(self, limit: int) -> tuple[list[AuditLine], int]:
        """The ends of the latest containers that were lost with the node, and the number of earlier ones."""
        terms = [LOST + self._subject]
        latest = list(islice(self._visible(terms, 0, newest=True), limit))
        omitted = self._count(terms, 0, latest[-1].position) if len(latest) == limit else 0
        return list(map(self._placement_line, latest)), omitted

    def _placement_line(self, entry: Entry) -> AuditLine:
        """A container's end names only the container, so the line adds its task, application and owner."""
        text = sentence(entry)
        if isinstance(entry.event, ContainerFinished):
            container = self._view.cluster.container(entry.event.container_id)
            text += f" {ownership(container, self._view.cluster.application(container.application_id))}"
        return _line(entry, text)

    def settings(self) -> Iterator[AuditLine]:
        """The changes to this queue's settings. For the root, every change to the configuration."""
        old, path = SharingConfig(), self._subject
        staged: SharingConfig | None = None
        for entry in self._visible([TYPE + QueueConfigPart.__name__, TYPE + QueuesConfigured.__name__], 0):
            if isinstance(entry.event, QueueConfigPart):
                staged = entry.event.added_to(staged)
                continue
            assert isinstance(entry.event, QueuesConfigured)
            new, staged = entry.event.whole_config(staged), None
            for change in config_changes(old, new):
                if path in (ROOT, change.queue):
                    yield _line(entry, f"{entry.actor} {change.in_past_tense()}.")
            old = new

    def _count(self, terms: list[str], after: int, before: int) -> int:
        if self._container_ids:
            return sum(1 for _ in decode_entries(self._index.find([terms], after, before), *self._container_ids))
        return self._index.count([terms], after, before)

    def _visible(self, terms: list[str], after: int, *, newest: bool = False) -> Iterator[Entry]:
        found = decode_entries(self._index.find([terms], after, self._end, newest=newest), *self._container_ids)
        return (entry for entry, _ in found if self._audience.may_see(entry))


def list_waits(request: ListWaits, index: Index, view: QueryContext) -> list[Reason]:
    app = viewable(view, request.application_id)
    # Each wait has a record for each cause, and one for its end.
    return past_reasons(index.waits(app.id, 10 * MAX_WAITS))[:MAX_WAITS]


def _lines(entries: list[Entry]) -> Iterator[AuditLine]:
    """One line for each event. A grant that came a second or more after its ask also says how long that took."""
    asked: dict[str, int] = {}
    for entry in entries:
        event, text = entry.event, sentence(entry)
        if isinstance(event, AskPlaced):
            asked[event.key] = entry.time
        elif isinstance(event, ContainerGranted) and (wait := entry.time - asked.get(event.key, entry.time)) >= SECOND:
            text += f" That was {format_duration(wait)} after it was asked for."
        yield _line(entry, text)


def _line(entry: Entry, text: str) -> AuditLine:
    return AuditLine(entry.position, entry.time, entry.actor, entry.type, text)
