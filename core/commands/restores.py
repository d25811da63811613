"""Restoring a log from an export, or from a copy of its file.

The cluster may have run on after the backup was made. The positions that clients have seen since then, and the epochs
and containers that agents know of, are all tied to the cluster's id, so a restored cluster takes a new one.

`clew import` takes an unrelated id, which invalidates every token. `clew restore` takes one that contains the original
id, so users' and agents' tokens, which are signed with that, stay valid.
"""

from collections.abc import Iterator

from clew.core.access.events import TokenCancelled
from clew.core.applications.decisions import container_ended, end_application
from clew.core.applications.lifecycle import ApplicationState
from clew.core.commands.engine import Engine
from clew.core.containers.exits import ExitStatus
from clew.core.events.base import Event
from clew.core.events.restores import ClusterRestored
from clew.core.nodes.events import NodeLost
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.reservations.events import ReservationDropped
from clew.core.results.decisions import lose_results
from clew.core.schedules.events import SchedulePaused
from clew.core.state.cluster import Cluster
from clew.core.values.cluster_ids import same_history
from clew.core.values.units import format_time


def restore(engine: Engine, new_id: str, now: int, actor: str) -> None:
    """Append two decisions to a backup's events: one ends its live work, and the other changes the cluster's id.

    The work ends at the time of the backup, so that no one is charged for the time since then.
    """
    cluster, end = engine.cluster, engine.cluster.time
    keeps_tokens = same_history(new_id, cluster.id)
    source = "a backup" if keeps_tokens else "an export"
    why = f"The cluster was restored from {source} that ends at {format_time(end)}."
    engine.record(_end_work(cluster, why, end + 1), end + 1)
    engine.record(_change_identity(cluster, new_id, why, max(now - end, 0), keeps_tokens), now, actor)


def _end_work(cluster: Cluster, why: str, now: int) -> Iterator[Event]:
    """End every live application. It may have completed after the backup, so it is not run again automatically."""
    for node in cluster.nodes.values():
        yield from lose_results(cluster, node, f"{why} Whether they were saved after that is unknown.")
    for app in list(cluster.applications.values()):
        if app.live:
            unknown = f"{why} What became of this application is unknown. Submit it again if it is needed."
            yield from end_application(cluster, app, ApplicationState.KILLED, unknown, now)
        for container in list(app.containers.values()):
            yield from container_ended(cluster, container, ExitStatus.ABORTED, why, now)


def _change_identity(cluster: Cluster, new_id: str, why: str, silent_ms: int, keeps_tokens: bool) -> Iterator[Event]:
    yield ClusterRestored(new_id, cluster.id)
    yield from [NodeLost(node.name, silent_ms) for node in cluster.nodes.values() if node.state in CONNECTED_STATES]
    yield from [ReservationDropped(each.id, why) for each in cluster.reservations.values() if each.live]
    # A schedule may have been removed since the backup, and its later occurrences may have run.
    yield from [SchedulePaused(each.id, why) for each in cluster.schedules.values() if each.due]
    if not keeps_tokens:
        yield from [TokenCancelled(token_id) for token_id in cluster.tokens]
