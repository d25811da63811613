"""What must hold in every test: of each grant, after each decision, after each pass, and of the log as a whole."""

import json
from collections import Counter

from clew.adapters.avro.journal import AvroJournal
from clew.adapters.history.replica import Replica
from clew.adapters.serialization import from_json, to_json
from clew.core.applications.asks import TASKS_KEY, Purpose
from clew.core.containers.events import ContainerGranted, ResizeOrdered
from clew.core.formats.compatibility import level_needed
from clew.core.formats.versions import level_of
from clew.core.nodes.lifecycle import NodeState
from clew.core.queries import invariants
from clew.core.queues.size_decisions import counts_vcores
from clew.core.scheduling.why import reasons
from clew.core.state.cluster import Cluster
from clew.core.state.finished import FinishedStore
from clew.core.state.snapshot import Snapshot
from clew.core.values.steps import run_to_completion
from tests.core.checkpoint_checks import CheckpointChecks, check_none_is_left_unwarned, check_warnings_and_restarts
from tests.core.reason_checks import check_reason
from tests.core.result_checks import check_results
from tests.core.task_checks import check_tasks


class CheckedJournal(AvroJournal):
    def __init__(self, cluster, chain, log):
        super().__init__(cluster, chain)
        self.cluster, self.log = cluster, log
        self.checkpoints = CheckpointChecks(cluster)

    def stage(self, event):
        cluster = self.cluster
        self.checkpoints.before(event)
        if isinstance(event, ContainerGranted):
            app = cluster.applications[event.application_id]
            _check_admission(cluster, app, app.asks[event.key], event)
            _check_capacity(cluster, app, cluster.nodes[event.node], event.resource)
            assert event.resource.vcores or cluster.nodes[event.node].free_slots > 0, "too many containers"
            assert event.resource.vcores or not counts_vcores(cluster.queues, cluster.queues[app.queue])
        elif isinstance(event, ResizeOrdered):
            container = cluster.containers[event.container_id]
            if more := event.target.shortfall(container.resource):
                _check_capacity(
                    cluster, cluster.applications[container.application_id], cluster.nodes[container.node], more
                )
        return super().stage(event)

    def close_decision(self, time, actor, request_id):
        super().close_decision(time, actor, request_id)
        self.log += [record.value for record in self.take()]
        assert invariants.violations(self.cluster) == []
        self.checkpoints.after_decision()
        for app in self.cluster.applications.values():
            if app.spec.gang and app.containers and app.attempt.is_active:
                assert not app.asks[TASKS_KEY].pending, "half a gang"
            tasks = [container.task for container in app.containers.values() if container.task is not None]
            assert len(tasks) == len(set(tasks)), "a task runs twice"
            if app.spec.tasks_per_node:
                _check_layout(app)


def _check_admission(cluster, app, ask, grant):
    leaf, offer = cluster.queues[app.queue], cluster.nodes[grant.node].description
    places = {offer.name, offer.host, offer.rack}
    assert ask.pending and not app.is_backing_off(ask)
    assert ask.purpose is Purpose.WORKER or level_of(offer.version) >= level_needed(app.spec.launch)
    assert not app.spec.signal or level_of(offer.version) > 1
    assert set(ask.demand.labels) <= set(offer.labels) and leaf.may_use(offer.labels)
    assert places.isdisjoint(app.blacklist)
    assert offer.name in (app.spec.nodes or [offer.name]) and offer.name not in app.spec.avoid_nodes
    _check_dependencies(cluster, app.spec)
    assert ask.demand.relax_locality or not places.isdisjoint(ask.demand.hosts + ask.demand.racks)
    if not app.launch_time and not _is_reserved(cluster, app, grant.resource):
        for queue in leaf.chain:
            assert queue.settings.max_running_apps is None or queue.running_apps < queue.settings.max_running_apps
    assert (grant.task is not None) == (ask.purpose is Purpose.TASK)


def _check_dependencies(cluster, spec):
    """From the other applications themselves, not from what was logged about them for this one."""
    for other in (*spec.after, *spec.after_failure, *spec.after_any):
        ended = cluster.application(other)
        assert not ended.live and not ended.containers, "a dependent starts early"
        assert other in spec.after_any or (ended.final_status == "SUCCEEDED") == (other in spec.after)


def _check_layout(app):
    per_node = Counter(container.node for container in app.containers.values())
    assert max(per_node.values(), default=0) <= app.spec.tasks_per_node, "too many tasks on a node"
    if app.spec.gang:
        blocks = {(each.task // app.spec.tasks_per_node, each.node) for each in app.containers.values()}
        assert len(blocks) == len(per_node) == len(dict(blocks)), "a gang is not in whole blocks"


def _check_capacity(cluster, app, node, more):
    assert node.state is NodeState.RUNNING
    asked = [name for name, amount in more.as_dict().items() if amount]
    assert all(more[name] <= node.free[name] for name in asked), f"{node.name} is overfilled"
    for queue in cluster.queues[app.queue].chain:
        limits = [(queue.bounds.max, queue.used + more)]
        if not _is_reserved(cluster, app, more):
            limits.append((queue.bounds.user_max, queue.used_by.get(app.user, more * 0) + more))
        for most, then in limits:
            assert all(then[name] <= most[name] for name in asked if name in most), f"{queue.path} passes a limit"


def _is_reserved(cluster, app, more):
    reservation = cluster.reservation_of(app)
    return reservation is not None and (reservation.used + more).fits_in(reservation.room)


def check_nothing_is_left_waiting(cluster, now):
    check_none_is_left_unwarned(cluster, now)
    for app in cluster.applications.values():
        if app.awaits_dependencies:
            assert not app.asks and cluster.applications.keys() >= set(app.dependencies.unmet) != set(), "left waiting"
        if waiting := [key for key, ask in app.asks.items() if ask.pending]:
            found = run_to_completion(reasons(cluster, app, now))
            assert {reason.ask for reason in found} == set(waiting[:20]), "`why` explains the first 20"
            assert "unblocked" not in [reason.code for reason in found], f"{app.id} waits for nothing"
            for reason in found:
                check_reason(cluster, app, reason)


def state_of(cluster):
    """The logged state, and all the tallies that are built from it."""
    tallies = {
        path: (queue.state, queue.used, queue.pending, queue.live_apps, queue.running_apps, sorted(queue.applications))
        for path, queue in cluster.queues.items()
    }
    state = json.loads(to_json(Snapshot.of(cluster)))
    for reservation in state["reservations"]:
        reservation["applications"] = sorted(reservation["applications"])
    plans = {path: list(plan.bookings.items()) for path, plan in cluster.plans.items()}
    return state, tallies, plans, cluster.requests, cluster.timers.order


def check_replays(world):
    events = [entry.event for entry in world.events()]
    check_tasks(events, world.cluster)
    check_warnings_and_restarts(events, world.cluster)
    check_results([entry.event for entry in world.events()], world.cluster)
    live, past = state_of(world.cluster), to_json(world.cluster.finished_store.unarchived)
    for cluster in Cluster(), Cluster(fire_triggers=True):
        replica = world.replay(cluster)
        assert state_of(cluster) == live
        assert to_json(cluster.finished_store.unarchived) == past
        assert replica.chain == world.journal.chain
    for third in (1, 2, 3):
        head = world.replay(position=len(world.log) * third // 3)
        restored = from_json(to_json(Snapshot.of(head.cluster)), Snapshot).restore(FinishedStore())
        assert invariants.violations(restored) == []
        Replica(restored, head.chain).feed(world.log[restored.position :])
        assert state_of(restored) == live
