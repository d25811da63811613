"""The command that changes the queue configuration."""

from collections.abc import Iterator

from clew.core.access.caller import Caller
from clew.core.access.decisions import require_admin
from clew.core.commands.base import Command
from clew.core.errors import QueueFileError
from clew.core.events.base import Event
from clew.core.queues.config import DEFAULT_QUEUE, SharingConfig
from clew.core.queues.config_decisions import configuration_events
from clew.core.queues.validation import require_valid
from clew.core.state.cluster import Cluster
from clew.core.values.units import plural


class ConfigureQueues(Command[None], frozen=True):
    """Replace the whole queue configuration. If any part of it is refused, nothing changes."""

    config: SharingConfig
    may_be_slow = True

    def decide(self, cluster: Cluster, caller: Caller, now: int) -> Iterator[Event]:
        require_admin(caller, "change the queues")
        require_valid(self.config, checked=cluster.queues.config.queues)
        if self.config == cluster.queues.config:
            return
        declared = {queue.path: queue for queue in self.config.queues}
        for reservation in cluster.reservations.values():
            planned = declared.get(reservation.queue)
            if reservation.live and (planned is None or planned.settings.plan is None):
                raise QueueFileError(
                    f"{reservation.queue} must stay reservable while it holds {reservation.id}. Delete that first."
                )
        kept = []
        for path, queue in cluster.queues.items():
            if not queue.applications or (path in declared and not declared[path].is_parent):
                continue
            parent = declared.get(path.rpartition(".")[0])
            made_by_rule = not queue.declared or path == DEFAULT_QUEUE
            if path in declared or not made_by_rule or parent is None or not parent.is_parent:
                change = "make it a parent" if path in declared else "remove it"
                raise QueueFileError(
                    f"{path} has {plural(len(queue.applications), 'application')}, so the new configuration cannot "
                    f"{change}. Move them, or stop the queue and let them finish."
                )
            kept.append(path)
        yield from configuration_events(self.config, cluster.format_level, tuple(kept))
