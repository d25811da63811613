"""The counts for each queue that YARN reports and `QueueInfo` lacks."""

from msgspec import Struct

from clew.core.access.decisions import may_view
from clew.core.applications.lifecycle import ApplicationState
from clew.core.queries.base import LongQuery, QueryContext
from clew.core.queues.config import ROOT
from clew.core.queues.reports import ListQueues, QueueInfo
from clew.core.resources import ZERO, Resource
from clew.core.values.steps import Steps


class UserLoad(Struct):
    used: Resource = ZERO
    running: int = 0
    waiting: int = 0


class QueueLoad(Struct):
    queue: QueueInfo
    containers: int = 0
    pending_containers: int = 0
    active_users: set[str] = set()
    finished: dict[ApplicationState, int] = {}
    users: dict[str, UserLoad] = {}
    """Only for a leaf queue. It counts the applications that the caller may view."""


class GetQueueLoads(LongQuery[dict[str, QueueLoad]], frozen=True):
    """Each queue by its path."""

    def steps(self, view: QueryContext) -> Steps[dict[str, QueueLoad]]:
        leaves = view.cluster.queues.root.leaves()
        loads = {queue.name: QueueLoad(queue) for queue in (yield from ListQueues().steps(view))}
        for path, load in loads.items():
            load.finished = dict(
                view.cluster.finished_counts if path == ROOT else view.cluster.finished_by_queue.get(path, {})
            )
            yield
        for leaf in leaves:
            containers, pending, users = 0, 0, set()
            for app in list(leaf.applications.values()):
                yield
                users.add(app.user)
                containers += len(app.containers)
                pending += sum(ask.pending for ask in app.asks.values())
                if may_view(view.cluster, view.caller, app):
                    user = loads[leaf.path].users.setdefault(app.user, UserLoad())
                    user.used += app.used
                    user.running += bool(app.launch_time)
                    user.waiting += not app.launch_time
            for queue in leaf.chain:
                loads[queue.path].containers += containers
                loads[queue.path].pending_containers += pending
                loads[queue.path].active_users |= users
        return loads
