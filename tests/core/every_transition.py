"""Finds out which events cause each lifecycle transition, by trying every action in every situation.

Nothing here names a transition or its event. Both are observed, so the manual's diagrams cannot drift from the code.
"""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import product

from clew.core.applications.commands import MoveApplication
from clew.core.applications.spec import Kind
from clew.core.commands.restores import restore
from clew.core.decisions.timers import heartbeat_expired
from clew.core.errors import ClewError
from clew.core.masters.commands import FinishApplication
from clew.core.nodes.commands import DrainNode, LeaveCluster, ResumeNode
from clew.core.nodes.events import NodeSuspended
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.queues.config import PlanSettings
from clew.core.reservations.commands import DeleteReservation, UpdateReservation
from clew.core.state.cluster import Cluster
from clew.core.values.units import HOUR, MINUTE
from tests.adapters.history.every_event import world_of_every_event
from tests.core.world import ALICE, NO_ACCOUNT, Job, World


@cache
def causes():
    """The names of the events that cause each transition, by the lifecycle's name, the old state and the new state."""
    found = defaultdict(set)
    tried = (world for stages in (_APPLICATIONS, _NODES, _QUEUES, _RESERVATIONS) for world in _worlds(stages))
    for world in (world_of_every_event(), *tried):
        for transition, event in _replay(world):
            found[transition].add(event)
    return dict(found)


def _replay(world):
    cluster, seen = Cluster(), []

    def record(lifecycle, subject, old, new):
        if old and new:
            seen.append(((lifecycle.name, old, new), entry.type))

    cluster.on_transition = record
    for entry in world.events():
        cluster.apply(entry.event, entry.time)
    return seen


def _worlds(stages):
    """One world for each way of choosing one step from each stage. A step that is refused changes nothing."""
    for steps in product(*stages):
        world = World()
        _configure(world)
        world.add_node()
        for step in steps:
            with suppress(ClewError):
                step(world)
        yield world


def _configure(world, stopped=False):
    world.configure({"default": {"stopped": stopped}, "prod": {"plan": PlanSettings()}})


def _restore(world):
    restore(world.engine, "the-restored-cluster", world.now, "admin")


def _job(world):
    return Job(world, next(iter(world.cluster.applications)))


def _agent(world):
    return world.agents["node1"]


def _submit_to_a_slow_agent(world, **options):
    _agent(world).responsive = False
    world.run(**options)


def _exit(status):
    return lambda world: [world.exit(container, status) for container in _job(world).containers]


def _fail_to_start(world):
    _agent(world).start_failure, _agent(world).responsive = lambda launch: NO_ACCOUNT, True
    world.settle()


def _finish_as_the_master(world):
    job = _job(world)
    if job.kind is not Kind.TASKS:
        job.do(FinishApplication())
        job.finish()


def _set_health(problem):
    def step(world):
        _agent(world).problem = problem
        world.settle()

    return step


def _drain(world, timeout_ms=None):
    world.do(DrainNode("node1", timeout_ms))


def _suspend(world):
    world.engine.record([NodeSuspended("node1", world.now + HOUR, "It starts nothing.")], world.now)


def _lose_the_node(world):
    if _agent(world).node.state in CONNECTED_STATES:
        world.engine.record(heartbeat_expired(world.cluster, _agent(world).node.timer, MINUTE, world.now), world.now)
        world.settle()


def _shut_down(world):
    for application_id in list(world.cluster.applications):
        Job(world, application_id).kill()
    world.do(LeaveCluster("node1", "first"), _agent(world).caller)


def _wake_after_an_outage(world):
    world.now += HOUR
    world.settle()


def _reservation(world):
    return next(iter(world.cluster.reservations))


_APPLICATIONS = [
    [
        lambda world: world.run("100G"),
        _submit_to_a_slow_agent,
        lambda world: world.run(attempts=2),
        lambda world: world.run(),
        lambda world: _submit_to_a_slow_agent(world, kind=Kind.MASTER),
        lambda world: world.run(kind=Kind.MASTER),
        lambda world: world.run_master().want(1, launch=False),
        lambda world: world.run(kind=Kind.UNMANAGED),
        lambda world: world.run_master(kind=Kind.UNMANAGED),
    ],
    [lambda world: _configure(world, stopped=True)],
    [
        _exit(0),
        _exit(1),
        _fail_to_start,
        _finish_as_the_master,
        _lose_the_node,
        _configure,
        lambda world: _job(world).kill(),
        lambda world: world.do(MoveApplication(_job(world).id, "prod")),
    ],
    [_configure],
]
_NODES = [
    [
        lambda world: None,
        _set_health("Its disk is full."),
        _drain,
        _suspend,
        lambda world: (world.run(), _drain(world, HOUR)),
    ],
    [lambda world: None, _lose_the_node, _shut_down, _set_health("Its disk is full.")],
    [
        _set_health(None),
        lambda world: world.do(DrainNode("node1", reason="It gets a new disk.")),
        lambda world: world.do(ResumeNode("node1")),
        lambda world: world.add_node("16G", name="node1"),
        lambda world: world.add_node(name="node1", instance="second"),
    ],
]
_QUEUES = [[lambda world: _configure(world, stopped=True)], [_configure]]
_RESERVATIONS = [
    [
        lambda world: world.reserve(1, "10m", "10m"),
        lambda world: world.reserve(1, "10m", "10m", period_ms=HOUR),
    ],
    [lambda world: None, lambda world: world.wait("15m")],
    [
        lambda world: world.wait("30m"),
        lambda world: world.do(UpdateReservation(_reservation(world), world.booking(2, "15m", "10m")), ALICE),
        lambda world: world.do(DeleteReservation(_reservation(world)), ALICE),
        _wake_after_an_outage,
        _restore,
    ],
]
