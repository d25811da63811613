"""Answers the queries about resource use.

`GetUsage` adds up the containers' charges. `GetUseOverTime` and `GetWaitingPeak` read the index's time series.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, pairwise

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
)
from clew.adapters.history.archive import HeldTime, SqliteArchive
from clew.adapters.history.index import Index
from clew.adapters.history.indexer import CAPACITY, WAITING
from clew.core.access.decisions import may_view
from clew.core.containers.state import Container
from clew.core.errors import InvalidRequestError
from clew.core.queries.base import QueryContext
from clew.core.queries.usage import charge_intervals, cpu_rate
from clew.core.resources import MEMORY, VCORES, ZERO, Resource
from clew.core.values import limits
from clew.core.values.units import FOREVER, SECOND


def usage(request: GetUsage, archive: SqliteArchive, view: QueryContext) -> list[UsageReport]:
    """Anyone may see a queue's use. Use by user or by application counts only applications that the caller may view."""
    cluster = view.cluster
    since, until = _window(request.since, request.until, -FOREVER, view.now)
    if until <= since:
        return []
    check_acls = request.by is not UsageKey.QUEUE and not view.caller.admin
    visible = cache(lambda application_id: may_view(cluster, view.caller, cluster.application(application_id)))
    archived = archive.charges(request.by, since, until, apart=check_acls)
    times: Counter[tuple[str, Resource]] = Counter()
    cpu_ms: dict[str, float] = {}
    for use in chain(archived, _in_memory(view, request.by, since, until)):
        if not check_acls or visible(use.application_id):
            times[use.key, use.resource] += use.milliseconds
            if use.cpu_ms is not None:
                cpu_ms[use.key] = cpu_ms.get(use.key, 0) + use.cpu_ms
    totals: dict[str, Resource] = {}
    for (key, resource), milliseconds in times.items():
        totals[key] = totals.get(key, ZERO) + resource * milliseconds
    return [
        UsageReport(
            key,
            each.vcores / SECOND,
            each.memory_mb / SECOND,
            {name: amount / SECOND for name, amount in each.named},
            round(cpu_ms[key]) / SECOND if key in cpu_ms else None,
        )
        for key, each in sorted(totals.items(), key=lambda item: (-item[1].vcores, item[0]))
    ]


def _in_memory(view: QueryContext, by: UsageKey, since: int, until: int) -> Iterator[HeldTime]:
    cluster = view.cluster
    ended = (record for record in cluster.finished_store.unarchived if isinstance(record, Container))
    for container in chain(cluster.containers.values(), ended):
        app = cluster.find_application(container.application_id)
        for queue, resource, start, end in charge_intervals(container, view.now):
            if app and start < until and end > since:
                key = queue if by is UsageKey.QUEUE else app.user if by is UsageKey.USER else app.id
                length, rate = min(end, until) - max(start, since), cpu_rate(container)
                yield HeldTime(key, app.id, resource, length, None if rate is None else rate * length)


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
