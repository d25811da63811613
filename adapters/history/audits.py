"""Answers `GetAudit`: a subject's events as sentences, with what it waited for."""

from collections.abc import Iterator
from itertools import islice

from clew.adapters.api_contract.history import MAX_EVENTS_PAGE, WAITED, Audit, AuditLine, GetAudit
from clew.adapters.history.events import entries, terms_of
from clew.adapters.history.index import ABOUT, PLACE, TYPE, Index
from clew.core.applications.events import AskPlaced
from clew.core.audit.sentences import sentence
from clew.core.audit.subjects import SubjectKind, identify
from clew.core.audit.visibility import Audience
from clew.core.containers.events import ContainerGranted
from clew.core.errors import AccessDeniedError, NotFoundError, suggestion
from clew.core.events.base import Entry
from clew.core.queries.base import QueryContext
from clew.core.queues.config import ROOT, SharingConfig
from clew.core.queues.config_diff import describe_changes
from clew.core.queues.events import QueueConfigPart, QueuesConfigured
from clew.core.queues.validation import full_path
from clew.core.reservations.reports import may_see
from clew.core.values import limits
from clew.core.values.units import SECOND, format_duration

LATEST_WORK = 20
"""How many of the applications that a queue accepted, or the containers that a node was given, are told."""
_SEARCHED_FOR_WORK = 2_000


def audit(request: GetAudit, index: Index, view: QueryContext) -> Audit:
    limits.require_range(request.limit, "The number of lines", 2, MAX_EVENTS_PAGE)
    limits.require_length(request.subject, "The subject", limits.MAX_URL)
    cluster = view.cluster
    kind, subject = identify(view, request.subject.strip())
    if kind is SubjectKind.RESERVATION and not may_see(view, cluster.reservation(subject)):
        raise AccessDeniedError(f"{view.caller.actor} may not view {subject}. Ask an administrator of its queue.")
    story = _story(index, view, kind, subject, request.limit)
    if not story.lines and kind is SubjectKind.OTHER:
        # It may be the short name of a queue that is gone.
        story = _story(index, view, SubjectKind.QUEUE, full_path(subject), request.limit)
    if not story.lines and story.subject not in cluster.queues:
        hint = suggestion(subject, [*cluster.nodes, *cluster.queues])
        raise NotFoundError(
            f'Nothing is known of "{subject}".{hint or " Name an application, container, node, queue or reservation."}'
        )
    return story


def _story(index: Index, view: QueryContext, kind: SubjectKind, subject: str, limit: int) -> Audit:
    sources, terms = _Sources(index, view, subject), terms_of(subject)[:1]
    if kind is SubjectKind.QUEUE:
        # A refusal names a queue as it was typed.
        terms.append(ABOUT + subject.removeprefix(f"{ROOT}."))
    lines, omitted = sources.own(terms, limit)
    if kind is SubjectKind.APPLICATION:
        lines += sources.waits(limit)
    elif kind is SubjectKind.NODE:
        lines += sources.work()
    elif kind is SubjectKind.QUEUE:
        lines += (*sources.work(), *sources.settings())
    return Audit(subject, kind.value, sorted(lines, key=lambda line: (line.position, line.type == WAITED)), omitted)


class _Sources:
    def __init__(self, index: Index, view: QueryContext, subject: str) -> None:
        self._index, self._view, self._subject = index, view, subject
        self._audience, self._end = Audience(view), view.cluster.position + 1

    def own(self, terms: list[str], limit: int) -> tuple[list[AuditLine], int]:
        """Its beginning and its end, and how many events lie between them."""
        first = list(islice(self._visible(terms, 0), limit // 2))
        if len(first) < limit // 2:
            return list(_tell(first)), 0
        last = list(islice(self._visible(terms, first[-1].position, newest=True), limit - len(first)))[::-1]
        omitted = self._count(terms, first[-1].position, last[0].position) if len(first + last) == limit else 0
        return [*_tell(first), *_tell(last)] if omitted else [*_tell(first + last)], omitted

    def waits(self, limit: int) -> Iterator[AuditLine]:
        for wait in self._index.waits(self._subject, limit):
            if wait.position < self._end and wait.time <= self._view.now:
                yield AuditLine(wait.position, wait.time, "clew", WAITED, wait.sentence)

    def work(self) -> Iterator[AuditLine]:
        found = islice(self._index.find([[PLACE + self._subject]], 0, self._end, newest=True), _SEARCHED_FOR_WORK)
        visible = (entry for entry, _ in entries(found, "") if self._audience.may_see(entry))
        return (_line(entry, sentence(entry)) for entry in islice(visible, LATEST_WORK))

    def settings(self) -> Iterator[AuditLine]:
        """The root's story has every change to the configuration, and another queue's has those to that queue."""
        old, path = SharingConfig(), self._subject
        staged: SharingConfig | None = None
        for entry in self._visible([TYPE + QueueConfigPart.__name__, TYPE + QueuesConfigured.__name__], 0):
            if isinstance(entry.event, QueueConfigPart):
                staged = entry.event.added_to(staged)
                continue
            assert isinstance(entry.event, QueuesConfigured)
            new, staged = entry.event.whole_config(staged), None
            for change in describe_changes(old, new):
                verb, _, rest = change.partition(" ")
                if path in (ROOT, rest.partition(":")[0]):
                    yield _line(entry, f"{entry.actor} {verb.lower().removesuffix('e')}ed {rest}.")
            old = new

    def _count(self, terms: list[str], after: int, before: int) -> int:
        if self._subject.startswith("container_"):
            return sum(1 for _ in entries(self._index.find([terms], after, before), self._subject))
        return self._index.count(terms, after, before)

    def _visible(self, terms: list[str], after: int, *, newest: bool = False) -> Iterator[Entry]:
        found = entries(self._index.find([terms], after, self._end, newest=newest), self._subject)
        return (entry for entry, _ in found if self._audience.may_see(entry))


def _tell(story: list[Entry]) -> Iterator[AuditLine]:
    """A grant that was long in coming says how long."""
    asked: dict[str, int] = {}
    for entry in story:
        event, text = entry.event, sentence(entry)
        if isinstance(event, AskPlaced):
            asked[event.key] = entry.time
        elif isinstance(event, ContainerGranted) and (wait := entry.time - asked.get(event.key, entry.time)) >= SECOND:
            text += f" That was {format_duration(wait)} after it was asked for."
        yield _line(entry, text)


def _line(entry: Entry, text: str) -> AuditLine:
    return AuditLine(entry.position, entry.time, entry.actor, entry.type, text)
