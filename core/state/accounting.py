"""The only place where totals change: what each application, node, queue, user and reservation uses and has pending.

Only `apply` methods and the restoring of a snapshot call this. `queries/invariants.py` computes every total again from
the containers and asks, to check it.
"""

from collections.abc import Collection, Iterable

from clew.core.applications.ask_state import Ask, Hold
from clew.core.applications.asks import Demand, Purpose
from clew.core.applications.layout_state import GangNode
from clew.core.applications.lifecycle import AttemptState
from clew.core.applications.spec import Launch
from clew.core.applications.state import Application
from clew.core.containers.state import Charge, Container
from clew.core.queues.lifecycle import QUEUE, QueueState
from clew.core.queues.state import Queue, QueueTree
from clew.core.resources import ZERO, Resource
from clew.core.state.backlog_memory import ask_size, launch_size, submission_size
from clew.core.state.cluster import Cluster


def add_application(cluster: Cluster, app: Application) -> None:
    """Add a live application. One that comes from a snapshot may already have asks and containers."""
    cluster.applications[app.id] = app
    cluster.backlog.add(app.user, size_of(app), applications=1)
    if app.dependencies and app.awaits_dependencies:
        cluster.dependents.add(app.id, app.dependencies.unmet, cluster.applications)


def retire_if_finished(cluster: Cluster, app: Application) -> None:
    """Move an application to the finished store once it has ended, and its master and containers are gone."""
    if app.containers or app.live or (app.attempts and app.attempt.state is AttemptState.FINISHING):
        return
    leave_queue(cluster, app)
    cluster.backlog.add(app.user, -size_of(app), applications=-1)
    cluster.pending_cleanup.pop(app.id, None)
    del cluster.applications[app.id]
    if app.request_id is not None:
        del cluster.requests[app.user, app.request_id]
    cluster.finished_store.keep_application(app)
    cluster.dependents.note_end(app.id)


def size_of(app: Application) -> int:
    """The application's size in the backlog, in bytes."""
    size = submission_size(app.spec, app.sealed_env)
    if app.asks or app.containers:
        size += sum(ask_size(ask.demand) for ask in app.asks.values() if ask.purpose is Purpose.WORKER)
        size += sum(launch_size(each.launch, each.sealed_env) for each in app.containers.values() if each.launch)
    return size


def add_launch(cluster: Cluster, container: Container, launch: Launch, sealed_env: bytes) -> None:
    container.launch, container.sealed_env = launch, sealed_env
    cluster.backlog.add(cluster.applications[container.application_id].user, launch_size(launch, sealed_env))


def add_container(cluster: Cluster, app: Application, container: Container) -> None:
    cluster.containers[container.id] = app.containers[container.id] = container
    if container.node is not None:
        cluster.nodes[container.node].containers[container.id] = app.nodes[container.node] = None
        if app.spec.gang:
            _add_to_gang(app, container.node, container.task or 0)
        elif app.spec.tasks_per_node:
            _count_capped(app, container.node, 1)
    if not container.resource.vcores:
        _add_slots(cluster, container, 1)
    if not app.launch_time:
        app.launch_time = cluster.time
        _count_applications(cluster, app, live=0, running=1)
    _add_usage(cluster, app, container, container.resource)
    if container.resource:
        container.charges.append(Charge(cluster.time, app.queue, container.resource))


def charge(cluster: Cluster, container: Container, resource: Resource) -> None:
    """Change the size that a container is charged for."""
    if resource != container.resource:
        app = cluster.applications[container.application_id]
        change = resource - container.resource
        _add_usage(cluster, app, container, change)
        if change.memory_mb < 0 or change.vcores < 0:
            expect_release(cluster, container)
        if slots := bool(container.resource.vcores) - bool(resource.vcores):
            _add_slots(cluster, container, slots)
            expect_release(cluster, container)
        container.resource = resource
        container.charges.append(Charge(cluster.time, app.queue, resource))


def remove_container(cluster: Cluster, app: Application, container: Container) -> None:
    _add_usage(cluster, app, container, container.resource * -1)
    if not container.resource.vcores:
        _add_slots(cluster, container, -1)
    expect_release(cluster, container)
    if container.launch:
        cluster.backlog.add(app.user, -launch_size(container.launch, container.sealed_env))
    del cluster.containers[container.id], app.containers[container.id]
    if container.node is not None:
        del cluster.nodes[container.node].containers[container.id]
        if app.capped_tasks:
            _count_capped(app, container.node, -1)
    if not app.containers:
        app.gang_nodes = app.capped_tasks = None


def _add_to_gang(app: Application, node: str, task: int) -> None:
    nodes = app.gang_nodes = app.gang_nodes or {}
    nodes.setdefault(node, GangNode(len(nodes), task)).tasks += 1


def _count_capped(app: Application, node: str, change: int) -> None:
    counts = app.capped_tasks = app.capped_tasks or {}
    counts[node] = counts.get(node, 0) + change
    if not counts[node]:
        del counts[node]


def expect_release(cluster: Cluster, container: Container) -> None:
    """Tell the scheduler that a container's resources are free, or will be sooner than it expected."""
    app = cluster.applications[container.application_id]
    cluster.changes.freed_queues[app.queue, app.user] = None
    if container.node is not None:
        cluster.changes.freed_nodes[container.node] = None


def _add_usage(cluster: Cluster, app: Application, container: Container, change: Resource) -> None:
    if app.consumed_until != cluster.time:
        app.consumed = app.consumption(cluster.time)
    app.consumed_until = cluster.time
    app.used += change
    if container.node is not None:
        node = cluster.nodes[container.node]
        node.free -= change
        cluster.dirty_nodes.add(node.name)
    _add_queue_usage(cluster, app, change, change if container.purpose is Purpose.MASTER else None)


def _add_slots(cluster: Cluster, container: Container, change: int) -> None:
    if container.node is not None:
        cluster.nodes[container.node].used_slots += change


def _add_queue_usage(cluster: Cluster, app: Application, change: Resource, by_master: Resource | None) -> None:
    leaf = cluster.queues[app.queue]
    for queue in leaf.chain:
        queue.used += change
        queue.used_by[app.user] = queue.used_by.get(app.user, ZERO) + change
    if by_master is not None:
        leaf.used_by_masters += by_master
    if app.spec.reservation_id and (reservation := cluster.reservation_of(app)):
        reservation.used += change
        cluster.changes.applications.update(reservation.applications)


def add_ask(cluster: Cluster, app: Application, ask: Ask) -> None:
    app.asks[ask.key] = ask
    _add_ask_to_backlog(cluster, app, ask, 1)


def change_demand(cluster: Cluster, app: Application, ask: Ask, demand: Demand) -> None:
    """Replace an ask's demand. The ask is left with nothing pending."""
    _withdraw_ask(cluster, app, ask)
    ask.demand = demand
    _add_ask_to_backlog(cluster, app, ask, 1)


def _add_ask_to_backlog(cluster: Cluster, app: Application, ask: Ask, sign: int) -> None:
    """Only workers' asks count, because only a master can have many asks, or large ones."""
    if ask.purpose is Purpose.WORKER:
        cluster.backlog.add(app.user, sign * ask_size(ask.demand))


def set_ask_counts(cluster: Cluster, app: Application, ask: Ask, count: int, granted: int) -> None:
    before = ask.pending
    ask.count, ask.granted = count, granted
    cluster.changes.asks[ask] = None
    decrease = ask.demand.resource * (before - ask.pending)
    app.pending -= decrease
    for queue in cluster.queues[app.queue].chain:
        queue.pending -= decrease


def record_grant(cluster: Cluster, app: Application, ask: Ask, node: str | None) -> None:
    """Count one grant against an ask and its hold: on the same node if that was held, and otherwise on the last one."""
    set_ask_counts(cluster, app, ask, ask.count, ask.granted + 1)
    ask.granted_at = cluster.time
    hold = ask.hold
    if hold is None:
        return
    # A gang is granted in one decision, so its hold is not needed after the first grant.
    if hold.count == 1 or ask.demand.gang:
        set_hold(cluster, app, ask, None)
        return
    hold.count -= 1
    if hold.nodes:
        name = node if node is not None and node in hold.nodes else next(reversed(hold.nodes))
        hold.nodes[name] -= 1
        if not hold.nodes[name]:
            del hold.nodes[name]
            _update_index(cluster.holds, [name], ask, None)
        _mark_freed(cluster, app, [name])


def drop_ask(cluster: Cluster, app: Application, ask: Ask) -> None:
    _withdraw_ask(cluster, app, ask)
    del app.asks[ask.key]


def _withdraw_ask(cluster: Cluster, app: Application, ask: Ask) -> None:
    set_hold(cluster, app, ask, None)
    if ask.pending:
        set_ask_counts(cluster, app, ask, ask.granted, ask.granted)
    _add_ask_to_backlog(cluster, app, ask, -1)


def set_hold(cluster: Cluster, app: Application, ask: Ask, hold: Hold | None) -> None:
    if ask.hold:
        _index_hold(cluster, app, ask, ask.hold, indexed=False)
        cluster.changes.ended_holds[app.queue] = None
    ask.hold = hold
    if hold:
        _index_hold(cluster, app, ask, hold, indexed=True)


def drop_holds(cluster: Cluster, app: Application) -> None:
    for ask in app.asks.values():
        set_hold(cluster, app, ask, None)


def _index_hold(cluster: Cluster, app: Application, ask: Ask, hold: Hold, *, indexed: bool) -> None:
    for queue in cluster.queues[app.queue].chain:
        if indexed:
            queue.holds[ask] = hold
        else:
            del queue.holds[ask]
    _update_index(cluster.holds, hold.nodes, ask, hold if indexed else None)
    _update_index(cluster.awaited, hold.awaited, ask, hold if indexed else None)
    cluster.changes.asks[ask] = None
    cluster.changes.applications.update(dict.fromkeys((app.id, *hold.awaited)))
    _mark_freed(cluster, app, hold.nodes)


def _update_index(index: dict[str, dict[Ask, Hold]], names: Iterable[str], ask: Ask, hold: Hold | None) -> None:
    for name in names:
        if hold:
            index.setdefault(name, {})[ask] = hold
        else:
            del index[name][ask]
            if not index[name]:
                del index[name]


def _mark_freed(cluster: Cluster, app: Application, nodes: Collection[str]) -> None:
    cluster.dirty_nodes.update(nodes)
    cluster.changes.freed_nodes.update(dict.fromkeys(nodes))
    cluster.changes.freed_queues[app.queue, app.user] = None


def enter_queue(cluster: Cluster, app: Application) -> None:
    """Add everything that an application uses and has pending to the totals of its queue and its reservation."""
    cluster.queues[app.queue].applications[app.id] = app
    if reservation := cluster.reservation_of(app):
        reservation.applications[app.id] = None
    _add_queue_totals(cluster, app, 1)


def leave_queue(cluster: Cluster, app: Application) -> None:
    _add_queue_totals(cluster, app, -1)
    del cluster.queues[app.queue].applications[app.id]
    if reservation := cluster.reservation_of(app):
        del reservation.applications[app.id]


def move(cluster: Cluster, app: Application, target: str) -> None:
    drop_holds(cluster, app)
    cluster.changes.freed_queues[app.queue, app.user] = None
    leave_queue(cluster, app)
    app.queue = target
    enter_queue(cluster, app)
    for container in app.containers.values():
        container.charges.append(Charge(cluster.time, target, container.resource))


def recount_queues(cluster: Cluster) -> None:
    """Compute the totals of the queues and reservations of a state that came from a snapshot."""
    for reservation in cluster.reservations.values():
        reservation.used, reservation.applications = ZERO, {}
    for app in cluster.applications.values():
        enter_queue(cluster, app)
        for ask in app.asks.values():
            if ask.hold:
                _index_hold(cluster, app, ask, ask.hold, indexed=True)
    _update_queue_states(cluster)


def replace_queues(cluster: Cluster, tree: QueueTree) -> None:
    """Switch to a new queue tree, which must have every leaf that is in use. Totals carry over, and all holds end."""
    for ask in list(cluster.queues.root.holds):
        set_hold(cluster, cluster.applications[ask.application_id], ask, None)
    for old in cluster.queues.values():
        if old.path in tree:
            tree[old.path].state = old.state
        else:
            cluster.note_removal(QUEUE, old.path, old.state)
        if old.applications:
            leaf = tree[old.path]
            leaf.applications, leaf.used_by_masters = old.applications, old.used_by_masters
            used_by = [(user, used) for user, used in old.used_by.items() if used]
            for queue in leaf.chain:
                queue.used += old.used
                queue.pending += old.pending
                queue.live_apps += old.live_apps
                queue.dependent_apps += old.dependent_apps
                queue.running_apps += old.running_apps
                for user, used in used_by:
                    queue.used_by[user] = queue.used_by.get(user, ZERO) + used
    for path in tree:
        if path not in cluster.queues:
            cluster.note_creation(QUEUE, path)
    cluster.queues = tree
    _update_queue_states(cluster)


def _update_queue_states(cluster: Cluster) -> None:
    for queue in cluster.queues.values():
        update_queue_state(cluster, queue)
    cluster.changes.everything = True


def update_queue_state(cluster: Cluster, queue: Queue) -> None:
    """Make the lifecycle transitions that a new configuration, or the end of its last application, calls for."""
    if queue.settings.stopped == (queue.state is QueueState.RUNNING):
        queue.state = cluster.transition(QUEUE, queue.path, queue.state, "stop" if queue.settings.stopped else "start")
    if queue.state is QueueState.DRAINING and not queue.live_apps:
        queue.state = cluster.transition(QUEUE, queue.path, queue.state, "empty")


def count_finish(cluster: Cluster, app: Application) -> None:
    """Stop counting an ended application toward the limits on their number, even if it still has containers."""
    _count_applications(cluster, app, live=-1, running=-1 if app.launch_time else 0)
    if app.dependencies and app.awaits_dependencies:
        cluster.dependents.remove(app.id, app.dependencies.unmet)


def count_outcome(cluster: Cluster, app: Application) -> None:
    """Count an application under the state in which it has ended."""
    queues = (cluster.finished_by_queue.setdefault(queue.path, {}) for queue in cluster.queues[app.queue].chain[:-1])
    for counts in (cluster.finished_counts, *queues):
        counts[app.state] = counts.get(app.state, 0) + 1


def stop_waiting_for_dependencies(cluster: Cluster, app: Application) -> None:
    """Count an application whose dependencies are all met toward the fair shares of its queues."""
    for queue in cluster.queues[app.queue].chain:
        _count_live(cluster, queue, live=0, dependent=-1)


def _add_queue_totals(cluster: Cluster, app: Application, sign: int) -> None:
    if app.used:
        ids = (attempt.master_container_id for attempt in app.attempts)
        masters = Resource.total(app.containers[each].resource for each in ids if each in app.containers)
        _add_queue_usage(cluster, app, app.used * sign, masters * sign)
    if app.pending:
        for queue in cluster.queues[app.queue].chain:
            queue.pending += app.pending * sign
    if app.live:
        _count_applications(cluster, app, live=sign, running=sign if app.launch_time else 0)


def _count_applications(cluster: Cluster, app: Application, *, live: int, running: int) -> None:
    for queue in cluster.queues[app.queue].chain:
        queue.running_apps += running
        if live:
            _count_live(cluster, queue, live=live, dependent=live if app.awaits_dependencies else 0)
    if running:
        cluster.running_by_user[app.user] = cluster.running_by_user.get(app.user, 0) + running
    if live < 0:
        cluster.changes.ended_applications[app.queue, app.user] = None


def _count_live(cluster: Cluster, queue: Queue, *, live: int, dependent: int) -> None:
    was_active = queue.is_active
    queue.live_apps += live
    queue.dependent_apps += dependent
    if queue.is_active != was_active:
        cluster.queues.activity_version += 1
        cluster.changes.shares = True
    if live and queue.live_apps == (1 if live > 0 else 0):
        update_queue_state(cluster, queue)
