"""Answers the queries about resource use.

`GetUsage` adds up the containers' charges. `GetUseOverTime` and `GetWaitingPeak` read the index's time series.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise, product

from clew.adapters.api_contract.history import (
    MAX_BUCKETS,
    GetUsage,
    GetUseOverTime,
    GetWaitingPeak,
    MeanUse,
    UsageKey,
    UsageReport,
    UseOverTime,
    WaitingPeak,
    usage_keys,
)
from clew.adapters.history.archive import HeldTime, SqliteArchive
from clew.adapters.history.index import Index
from clew.adapters.history.indexer import CAPACITY, WAITING
from clew.core.access.decisions import may_view
from clew.core.containers.state import Container
from clew.core.errors import InvalidRequestError
from clew.core.queries.base import QueryContext
from clew.core.queries.usage import charge_intervals, cpu_rate, peak_memory_mb
from clew.core.resources import MEMORY, VCORES, ZERO, Resource
from clew.core.values import limits
from clew.core.values.units import FOREVER, SECOND


def usage(request: GetUsage, archive: SqliteArchive, view: QueryContext) -> list[UsageReport]:
    """Anyone may see a queue's use. Use by any other key counts only applications that the caller may view."""
    cluster, by = view.cluster, usage_keys(request.by)
    since, until = _window(request.since, request.until, -FOREVER, view.now)
    if until <= since:
        return []
    check_acls = by != (UsageKey.QUEUE,) and not view.caller.admin
    visible = cache(lambda application_id: may_view(cluster, view.caller, cluster.application(application_id)))

    @cache
    def tags(application_id: str) -> set[str]:
        return {tag.lower() for tag in cluster.application(application_id).spec.tags} or {""}

    totals: defaultdict[tuple[str, ...], _Total] = defaultdict(_Total)
    for use in chain(archive.charges(by, since, until, apart=check_acls), _in_memory(view, since, until)):
        if not check_acls or visible(use.application_id):
            names = {UsageKey.USER: use.user, UsageKey.QUEUE: use.queue, UsageKey.APP: use.application_id}
            for keys in product(*(tags(use.application_id) if key is UsageKey.TAG else [names[key]] for key in by)):
                totals[keys].add(use)
    reports = [total.report(keys) for keys, total in totals.items()]
    return sorted(reports, key=lambda report: (-report.vcore_seconds, report.key, report.keys))


class _Total:
    """One row of a usage report, in milliseconds."""

    def __init__(self) -> None:
        self._held: Counter[Resource] = Counter()
        self._cpu_ms: float | None = None
        self._peak_mb_ms: float | None = None
        self._measured_vcore_ms = self._measured_mb_ms = 0

    def add(self, use: HeldTime) -> None:
        self._held[use.resource] += use.milliseconds
        if use.cpu_ms is not None:
            self._cpu_ms = (self._cpu_ms or 0) + use.cpu_ms
            self._measured_vcore_ms += use.resource.vcores * use.milliseconds
        if use.peak_mb_ms is not None:
            self._peak_mb_ms = (self._peak_mb_ms or 0) + use.peak_mb_ms
            self._measured_mb_ms += use.resource.memory_mb * use.milliseconds

    def report(self, keys: tuple[str, ...]) -> UsageReport:
        held = sum((resource * milliseconds for resource, milliseconds in self._held.items()), ZERO)
        return UsageReport(
            key=",".join(keys),
            vcore_seconds=held.vcores / SECOND,
            memory_mb_seconds=held.memory_mb / SECOND,
            named_seconds={name: amount / SECOND for name, amount in held.named},
            cpu_seconds=None if self._cpu_ms is None else round(self._cpu_ms) / SECOND,
            measured_vcore_seconds=self._measured_vcore_ms / SECOND,
            peak_memory_mb_seconds=None if self._peak_mb_ms is None else self._peak_mb_ms / SECOND,
            measured_memory_mb_seconds=self._measured_mb_ms / SECOND,
            keys=keys if len(keys) > 1 else (),
        )


def _in_memory(view: QueryContext, since: int, until: int) -> Iterator[HeldTime]:
    cluster = view.cluster
    ended = (record for record in cluster.finished_store.unarchived if isinstance(record, Container))
    for container in chain(cluster.containers.values(), ended):
        app = cluster.find_application(container.application_id)
        for queue, resource, start, end in charge_intervals(container, view.now):
            if app and start < until and end > since:
                length = min(end, until) - max(start, since)
                rate, peak = cpu_rate(container), peak_memory_mb(container, resource)
                cpu_ms, peak_mb_ms = (None if each is None else each * length for each in (rate, peak))
                yield HeldTime(app.user, queue, app.id, resource, length, cpu_ms, peak_mb_ms)


def use_over_time(request: GetUseOverTime, index: Index, view: QueryContext, first_time: int) -> UseOverTime:
    since, until = _window(request.since, request.until, first_time, view.now)
    times = _bucket_edges(since, until, request.buckets)

    def means(series: str) -> list[MeanUse]:
        totals = [(time, *index.level(series, time).totals(time)) for time in times]
        return [MeanUse((b[1] - a[1]) / (b[0] - a[0]), (b[2] - a[2]) / (b[0] - a[0])) for a, b in pairwise(totals)]

    def used(series: str) -> bool:
        return index.level(series, since).totals(since) != index.level(series, times[-1]).totals(times[-1])

    with index.database.translating_errors():
        queues = {name: means(name) for name in index.series() if name not in (CAPACITY, WAITING) and used(name)}
        return UseOverTime(times, queues, means(CAPACITY), means(WAITING))


def waiting_peak(request: GetWaitingPeak, index: Index, view: QueryContext, first_time: int) -> WaitingPeak:
    resource = request.resource
    if resource not in (VCORES, MEMORY):
        raise InvalidRequestError(f'The history of waiting work has {VCORES} and {MEMORY}, and no "{resource[:80]}".')
    since, until = _window(request.since, request.until, first_time, view.now)
    times = _bucket_edges(since, until, request.buckets)
    # The last bucket includes its end, so that the peak is never less than what is waiting now.
    spans = pairwise([*(times[:-1] or times), until + 1]) if since <= until else ()
    levels = [index.peak_level(WAITING, resource, start, end) for start, end in spans]
    amounts = [getattr(level, resource) for level in levels]
    peak = max(amounts, default=0)
    time = max(levels[amounts.index(peak)].time, since) if peak else since
    return WaitingPeak(resource, peak, time, times, amounts[: len(times) - 1])


def _bucket_edges(since: int, until: int, buckets: int) -> list[int]:
    """Where each bucket begins, and then where the last one ends. No bucket is shorter than a millisecond."""
    limits.require_range(buckets, "The number of buckets", 1, MAX_BUCKETS)
    length = max(until - since, 0)
    count = min(buckets, length)
    return [since + length * number // max(count, 1) for number in range(count + 1)]


def _window(since: int | None, until: int | None, first: int, now: int) -> tuple[int, int]:
    for time in (since, until):
        limits.require_range(time, "A time in milliseconds", -FOREVER, FOREVER)
    if since is not None and until is not None and until < since:
        raise InvalidRequestError("The window ends before it begins. Swap `since` and `until`.")
    return first if since is None else since, now if until is None else min(until, now)
