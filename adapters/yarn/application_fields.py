"""The fields of an application that YARN keeps in another form than Clew does."""

from collections.abc import Iterable

from clew.adapters.yarn.resources import yarn_name
from clew.core.applications.reports import ApplicationReport
from clew.core.resources import MEMORY, VCORES, ZERO
from clew.core.scheduling.queue_shares import steady_share
from clew.core.state.cluster import Cluster


def yarn_tags(tags: Iterable[str]) -> tuple[str, ...]:
    """YARN keeps tags as a set, in lower case. They are sorted so that a retry is recognised in any order."""
    return tuple(sorted({tag.lower() for tag in tags}))


def usage_percentages(cluster: Cluster, app: ApplicationReport) -> tuple[float, float]:
    """What the application uses, as a percentage of its queue's share and of the cluster."""
    if not (used := app.used.max(ZERO)):
        return 0.0, 0.0
    share = steady_share(cluster, cluster.queues.nearest(app.queue))
    return 100 * used.share_of(share), 100 * used.share_of(cluster.queues.capacity)


def resource_seconds(app: ApplicationReport) -> dict[str, int]:
    """What the application has consumed, by YARN's name for each type. It is -1 for a caller who may not view it."""
    usage = app.usage
    consumed = {MEMORY: usage.memory_mb_seconds, VCORES: usage.vcore_seconds, **usage.named_seconds}
    return {yarn_name(name): int(seconds) for name, seconds in consumed.items()}
