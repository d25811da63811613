"""Warnings in the fault simulation: a job saves and exits when it is signalled, while its node is drained."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from clew import ConflictError, Submission, WarningSignal
from clew.adapters.api_contract.requests import Submit
from clew.adapters.avro.event_codec import decode
from clew.core.containers.events import ContainerWarned
from clew.core.nodes.commands import DrainNode, ResumeNode
from clew.core.values.units import HOUR, SECOND
from tests.core.checkpoint_checks import check_warnings_and_restarts

SHARE_OF_RUNS = 0.3
TIME_LIMIT = 2 * HOUR
MAX_PRIORITY = 1
WARNED_AFTER = 3 * SECOND
SAVED = 75


class SimulatedWarnings:
    def __init__(self, world):
        self._world = world
        self._signals = defaultdict(set)
        """The positions of the warnings that each container was signalled for."""

    async def run_job(self, client, prefix):
        """Its time limit is its queue's, and its lead time is so long that it is soon warned of that."""
        world, random, name = self._world, self._world.random, f"{prefix} saver"
        await asyncio.sleep(random.uniform(0, 8))
        spec = Submission(
            name=name,
            queue="b",
            command=["task", random.uniform(4, 10), 0],
            tasks=random.randint(1, 4),
            attempts=5,
            priority=9,
            signal=WarningSignal("USR1", TIME_LIMIT - WARNED_AFTER),
            kill_grace_ms=random.choice([0, 8 * SECOND]),
        ).spec()
        app = world.acknowledged[name] = await client.send(Submit(spec, request_id=name))
        accepted = (cluster := world.log.truth.cluster).application(app)
        assert (accepted.time_limit_ms, accepted.priority) == (TIME_LIMIT, MAX_PRIORITY), "It escaped a queue's limit."
        await asyncio.sleep(random.uniform(0, 6))
        for node in [container.node for container in accepted.containers.values()][:1]:
            await client.send(DrainNode(node, random.choice([2 * SECOND, HOUR])))
            await asyncio.sleep(random.uniform(0, 4))
            # A late copy of the request can drain the node again.
            while world.faults.active or cluster.applications:
                if cluster.nodes[node].drained:
                    with suppress(ConflictError):
                        await client.send(ResumeNode(node))
                await asyncio.sleep(1)

    def should_leave(self, order):
        """Take a running container's order as its supervisor does. True at a new signal that is not for a limit."""
        world, sent = self._world, self._signals[order.container_id]
        if order.signal is None or order.signal.warning <= max(sent, default=0):
            return False
        position = order.signal.warning
        sent.add(position)
        event = decode(world.log.values[position - 1], position).event
        assert isinstance(event, ContainerWarned), "A signal left before its commit."
        assert event.container_id == order.container_id, "A container got another's signal."
        announced = {"TIME_LIMIT": order.time_limit_at, "PREEMPTION": order.preempt_at, "DRAIN": order.drain_at}
        assert announced[event.cause], "A signal came with no cause in the status file."
        world.faults.counts[f"signal for {event.cause}"] += 1
        return event.cause != "TIME_LIMIT"

    def check(self, apps):
        cluster, values = self._world.log.truth.cluster, self._world.log.values
        if not (savers := [app for app in apps if app.spec.signal]):
            return
        check_warnings_and_restarts([decode(value, at).event for at, value in enumerate(values, 1)], cluster)
        for container in (each for app in savers for each in cluster.finished_store.containers(app.id)):
            if container.exit_status == SAVED:
                assert set(container.standing_warnings) <= {"TIME_LIMIT"}, f"{container.id} failed by leaving in time."
