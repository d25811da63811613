"""What must be true of the state after every decision.

Every total and index is computed again from the containers and asks, and compared with the stored one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from clew.core.applications.asks import Purpose
from clew.core.applications.decisions import containers_to_stop, is_stopped_in_batches
from clew.core.applications.lifecycle import ApplicationState
from clew.core.containers.lifecycle import COMPLETE
from clew.core.nodes.lifecycle import CONNECTED_STATES, NodeState
from clew.core.queries.task_invariants import task_violations
from clew.core.resources import ZERO, Resource
from clew.core.state.accounting import size_of
from clew.core.state.backlog_memory import BacklogUsage
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin


def violations(cluster: Cluster) -> list[str]:
    """A sentence for each broken invariant. Capacities and limits bind decisions, not history, so are not checked."""
    found = [
        f"{what} is {stored!r}, and should be {expected!r}"
        for what, stored, expected in _totals(cluster)
        if stored != expected
    ]
    return found + list(_lifecycles(cluster))


def _totals(cluster: Cluster) -> Iterator[tuple[str, object, object]]:
    sums: defaultdict[tuple[str, ...], Resource] = defaultdict(lambda: ZERO)
    counts: Counter[tuple[str, str]] = Counter()
    for app in cluster.applications.values():
        used = Resource.total(container.resource for container in app.containers.values())
        pending = Resource.total(ask.demand.resource * ask.pending for ask in app.asks.values())
        yield f"What {app.id} uses", app.used, used
        yield f"What {app.id} has pending", app.pending, pending
        if app.spec.tasks_per_node and not app.spec.gang:
            counted = dict(Counter(container.node for container in app.containers.values()))
            yield f"The number of tasks of {app.id} on each node", app.capped_tasks or {}, counted
        for container in app.containers.values():
            sums["node", container.node or ""] += container.resource
            counts["slots", container.node or ""] += not container.resource.vcores
            if container.purpose is Purpose.MASTER:
                sums["masters", app.queue] += container.resource
        if reservation := cluster.reservation_of(app):
            sums["reservation", reservation.id] += used
        running = app.live and app.launch_time > 0
        counts["user", app.user] += running
        for queue in cluster.queues[app.queue].chain:
            sums["used", queue.path] += used
            sums["used", queue.path, app.user] += used
            sums["pending", queue.path] += pending
            counts["live", queue.path] += app.live
            counts["dependent", queue.path] += app.awaits_dependencies
            counts["running", queue.path] += running
    for path, queue in cluster.queues.items():
        yield f"What {path} uses", queue.used, sums["used", path]
        yield f"What {path} has pending", queue.pending, sums["pending", path]
        yield f"What masters in {path} use", queue.used_by_masters, sums["masters", path]
        yield f"The number of live applications in {path}", queue.live_apps, counts["live", path]
        yield f"The number of dependent applications in {path}", queue.dependent_apps, counts["dependent", path]
        yield f"The number of running applications in {path}", queue.running_apps, counts["running", path]
        for user, amount in queue.used_by.items():
            yield f"What {user} uses in {path}", amount, sums["used", path, user]
    for user, count in cluster.running_by_user.items():
        yield f"The number of applications that {user} runs", count, counts["user", user]
    for node in cluster.nodes.values():
        yield f"What is used on {node.name}", node.used, sums["node", node.name]
        yield f"The number of containers with no vcores on {node.name}", node.used_slots, counts["slots", node.name]
    for reservation in cluster.reservations.values():
        yield f"What {reservation.id} uses", reservation.used, sums["reservation", reservation.id]
    in_service = (node.capacity for node in cluster.nodes.values() if node.state is NodeState.RUNNING)
    yield "The cluster's capacity", cluster.capacity, Resource.total(in_service)
    yield from _indexes(cluster)


def _indexes(cluster: Cluster) -> Iterator[tuple[str, object, object]]:
    apps = cluster.applications.values()
    containers = [container for app in apps for container in app.containers.values()]
    holders = [(ask, ask.hold) for app in apps for ask in app.asks.values() if ask.hold]
    backlogs: defaultdict[str, BacklogUsage] = defaultdict(BacklogUsage)
    for app in apps:
        backlogs[app.user].applications += 1
        backlogs[app.user].size += size_of(app)
    yield "Each user's backlog", cluster.backlog.by_user, dict(backlogs)
    yield "The set of live containers", set(cluster.containers), {each.id for each in containers}
    yield "The set of warned containers", set(cluster.preempting), {each.id for each in containers if each.preemption}
    placed = {(name, each) for name, node in cluster.nodes.items() for each in node.containers}
    yield "The nodes' containers", placed, {(each.node, each.id) for each in containers if each.node}
    yield "The set of holds", set(cluster.queues.root.holds), {ask for ask, _ in holders}
    held = {(name, ask) for name, holds in cluster.holds.items() for ask in holds}
    yield "The held nodes", held, {(name, ask) for ask, hold in holders for name in hold.nodes}
    awaited = {(name, ask) for name, holds in cluster.awaited.items() for ask in holds}
    yield "The awaited applications", awaited, {(name, ask) for ask, hold in holders for name in hold.awaited}
    blocked = (app for app in apps if app.awaits_dependencies)
    unmet = {(other, app.id) for app in blocked if app.dependencies for other in app.dependencies.unmet}
    indexed = {(other, each) for other, dependents in cluster.dependents.of.items() for each in dependents}
    yield "The set of unmet dependencies", indexed, unmet
    ended = {other for other, _ in unmet if other not in cluster.applications}
    yield "The ended applications that have dependents", set(cluster.dependents.due), ended
    yield "The suspended nodes", cluster.suspended, {name for name, node in cluster.nodes.items() if node.suspension}
    indexed = {(subject, key[0]) for key, subject in cluster.next_occurrences.order}
    yield "The next occurrences", indexed, {(each.id, each.due) for each in cluster.schedules.values() if each.due}
    deadlines = [(each.id, each.due) for each in containers] + [(app.id, app.deadline) for app in apps if app.live]
    deadlines += [(app.retry_timer, app.retries.due) for app in apps if app.retries]
    deadlines += [(node.timer, node.due) for node in cluster.nodes.values()]
    deadlines += [(token.id, token.expiry_time) for token in cluster.tokens.values()]
    deadlines += [(reservation.id, reservation.due) for reservation in cluster.reservations.values()]
    timers = {(subject, key[0]) for key, subject in cluster.timers.order}
    yield "The set of timers", timers, {(subject, due) for subject, due in deadlines if due is not None}


def _lifecycles(cluster: Cluster) -> Iterator[str]:
    # Imported history does not record every order to stop a container.
    logs_every_stop = cluster.identity is None or cluster.identity.origin is not Origin.IMPORTED
    for node in cluster.nodes.values():
        if node.state is NodeState.RUNNING and (node.drained or node.suspension or node.problem is not None):
            yield f"{node.name} is in service, though it is drained, suspended or unhealthy"
        if node.unsaved and node.state not in CONNECTED_STATES:
            yield f"{node.name} is gone, and the results that it had yet to save are not marked as lost"
    for app in cluster.applications.values():
        if app.state is ApplicationState.SUBMITTED or not app.attempts:
            yield f"{app.id} has no attempt"
            continue
        if any(attempt.is_active for attempt in app.attempts[: -1 if app.live else None]):
            yield f"{app.id} has an active attempt that should have ended"
        if not app.live and app.asks:
            yield f"{app.id} has ended, and still has asks"
        if app.dependencies and app.dependencies.unmet and (app.asks or app.launch_time or app.dependencies.met_time):
            yield f"{app.id} was let go ahead before its dependencies were met"
        if app.dependencies and app.awaits_dependencies and not app.dependencies.unmet:
            yield f"{app.id} still waits, though its dependencies are met"
        if app.spec.independent or app.spec.max_parallel:
            yield from task_violations(app)
        settled = not is_stopped_in_batches(cluster, app)
        if settled and app.live and not app.attempt.is_active and not app.containers:
            yield f"{app.id} is live, and has no active attempt"
        for ask in app.asks.values():
            if ask.hold and not 0 < ask.hold.count <= ask.pending:
                yield f"{app.id} has a hold for {ask.hold.count} containers, and wants {ask.pending}"
        if logs_every_stop and settled:
            yield from (
                f"{container.id} was not stopped when its attempt ended" for container in containers_to_stop(app)
            )
        for container in app.containers.values():
            if container.phase is COMPLETE:
                yield f"{container.id} is complete, and still holds its resources"
            elif container.node and cluster.nodes[container.node].state not in CONNECTED_STATES:
                yield f"{container.id} is on {container.node}, which is gone"
