"""Nodes that fail every start, and jobs that harm their node. Unlike the other faults, these never stop."""

import asyncio
from collections import Counter

from clew import Submission
from clew.adapters.api_contract.requests import Submit
from clew.adapters.history.replica import Replica
from clew.core.applications.retry_decisions import MAX_FREE_RETRIES_PER_DAY
from clew.core.containers.exits import ExitStatus
from clew.core.nodes.protocol import ContainerStatus
from clew.core.values.units import DAY
from tests.simulation.nodes import Machine, SimulatedRuntime
from tests.simulation.servers import SimulatedClient

HARMS = "kill its supervisor", "crash the machine", "fill the disk"
SHARE_OF_RUNS = 0.15
_ATTEMPTS = 2
_NO_ACCOUNT, _NO_DESCRIPTORS = 125, -100


class PersistentFaults:
    def __init__(self, world):
        self._world = world
        self.harmful_containers = set()

    def start(self):
        """Perhaps add a broken node. Returns the tasks that submit this run's harmful jobs."""
        world, random = self._world, self._world.random
        if random.random() < SHARE_OF_RUNS:
            BrokenMachine(world, "broken", random.choice([_NO_ACCOUNT, _NO_DESCRIPTORS]))
        return [asyncio.create_task(self._submit(random.choice(HARMS)))] if random.random() < SHARE_OF_RUNS else []

    async def _submit(self, harm):
        world, random = self._world, self._world.random
        await asyncio.sleep(random.uniform(0, 10))
        kind = random.choice([{}, {"tasks": 2, "gang": True}, {"master": True}])
        spec = Submission(command=["harm", harm], name=harm, queue="a", attempts=_ATTEMPTS, **kind).spec()
        world.acknowledged[harm] = await SimulatedClient(world, world.admin_token).send(Submit(spec, request_id=harm))

    def explains_outcome(self, app):
        """Whether a finished application was harmful, or was right to fail at the retry cap or on the broken node."""
        containers = list(self._world.log.truth.cluster.finished_store.containers(app.id))
        if app.name in HARMS:
            harmful = (each for each in containers if each.id in self.harmful_containers)
            # Preemptions and drains are free.
            counted = (each for each in harmful if not each.diagnostics.endswith("was drained."))
            runs = Counter(each.task for each in counted if each.exit_status != ExitStatus.PREEMPTED)
            assert app.state == "FAILED", f"{app.id} is {app.state}, though it never succeeds."
            # The allowance goes by the date, so a step of the clock can renew it.
            cap = MAX_FREE_RETRIES_PER_DAY * (1 + (app.finish_time - app.start_time) // DAY) + _ATTEMPTS
            assert max(runs.values(), default=0) <= cap, f"{app.id} ran past its cap: {runs}"
            return True
        # All its failed starts on the broken node count as one interruption.
        lost = Counter((each.purpose, each.task) for each in containers if _was_interrupted(each))
        broken = any(each.node_fault for each in containers)
        if app.state == "FAILED" and max(lost.values(), default=0) + broken > MAX_FREE_RETRIES_PER_DAY:
            self._world.faults.counts["bystander reaches the cap"] += 1
            return True
        return app.exit_status == _NO_ACCOUNT and self._a_good_node_was_away(app.finish_time)

    def _a_good_node_was_away(self, time):
        replica = Replica()
        replica.feed(self._world.log.values, time=time)
        nodes = (replica.cluster.nodes.get(machine.name) for machine in self._world.machines)
        return any(node is None or node.state != "RUNNING" for node in nodes)


def _was_interrupted(container):
    return container.exit_status == ExitStatus.ABORTED and not container.node_fault


class _RuntimeWithHarmfulJobs(SimulatedRuntime):
    """It also runs the command `harm HARM`."""

    def __init__(self, world, wake, machine):
        super().__init__(world, wake)
        self._machine, self._filling = machine, set()

    def problem(self):
        return "The disk is full." if self._filling & self._live.keys() else None

    async def _run(self, key, launch):
        if launch.command[0] != "harm":
            await super()._run(key, launch)
            return
        world, harm = self._world, launch.command[1]
        await asyncio.sleep(world.random.uniform(0, 2))
        world.persistent_faults.harmful_containers.add(key.container_id)
        world.faults.counts[harm] += 1
        if harm == "fill the disk":
            # The node is unhealthy until its agent has stopped the container and removed its files.
            self._filling.add(key)
            self._wake()
            await asyncio.sleep(world.random.uniform(0, 5))
            self._end(key, -109)
        elif harm == "crash the machine" and self._machine not in world.busy:
            world.loop.process().spawn(self._machine.crash())
        else:
            self._end(key, -100)


class CrashableMachine(Machine):
    def new_runtime(self, wake):
        return _RuntimeWithHarmfulJobs(self._world, wake, self)

    async def crash(self):
        world = self._world
        if self in world.busy:
            return
        world.busy.add(self)
        self.agent.alive = False
        self.runtime.lose_power()
        await asyncio.sleep(world.random.choice([0.1, 1, 4]))
        self.start_agent()
        world.busy.remove(self)


class _BrokenRuntime(SimulatedRuntime):
    def __init__(self, world, wake, exit_status):
        super().__init__(world, wake)
        self._exit_status = exit_status

    def launch(self, key, order, launch):
        self._world.faults.counts["start fails"] += 1
        self._records[key] = ContainerStatus(
            container_id=key.container_id, started=False, exit_status=self._exit_status, node_fault=True
        )
        self._listed[key] = None


class BrokenMachine(Machine):
    """It is always empty, so the scheduler always prefers it."""

    def __init__(self, world, name, exit_status):
        self._exit_status = exit_status
        super().__init__(world, name)

    def new_runtime(self, wake):
        return _BrokenRuntime(self._world, wake, self._exit_status)
