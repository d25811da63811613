"""Simulated machines: the agent's real reconciler, with simulated containers and an unreliable network."""

import asyncio

from msgspec.structs import replace

from clew.adapters.agent.reconciler import Reconciler, next_after
from clew.adapters.api_contract.requests import GetOrders
from clew.core.errors import ConflictError, NodeNotFoundError, UnavailableError
from clew.core.formats.versions import VERSION
from clew.core.nodes.commands import RegisterNode, ReportNode
from clew.core.nodes.protocol import ContainerStatus, NodeDescription
from clew.core.resources import Resource
from tests.simulation.checkpoints import SAVED
from tests.simulation.masters import run_master
from tests.simulation.servers import SimulatedClient
from tests.simulation.sweeps import exit_code_of_trial

CAPACITY = Resource(4096, 4)


class SimulatedRuntime:
    """A machine's container records and processes.

    A command is `task SECONDS CODE`, `trial SECONDS` or `master WORKERS`.
    """

    def __init__(self, world, wake):
        self._world, self._wake = world, wake
        self._records, self._listed, self._live = {}, {}, {}
        self.accepted_epoch = None, 0

    @property
    def is_busy(self):
        return bool(self._live)

    def statuses(self):
        return {key: self._records[key] for key in self._listed}

    def ended(self):
        return [key for key, each in self._records.items() if each.started and each.exit_status is not None]

    def recover(self, key):
        if key in self._records:
            self._listed[key] = None
        return key in self._records

    def launch(self, key, order, launch):
        world, container_id = self._world, key.container_id
        assert container_id not in world.started, f"{container_id} started twice."
        assert world.log.truth.cluster.container(container_id), "A launch left before its commit."
        world.started[container_id] = None
        port = 1 if launch.port_variables else None
        self._records[key] = ContainerStatus(container_id=container_id, started=True, port=port, version=order.version)
        self._listed[key], process = None, world.loop.process()
        self._live[key] = process, order.resource
        self._require_within_capacity()
        process.spawn(self._run(key, launch))

    def mark_aborted(self, key, reason):
        self._records[key] = ContainerStatus(container_id=key.container_id, started=False, exit_status=-100)
        self._listed[key] = None

    def update(self, key, order):
        if key in self._live:
            self._records[key] = replace(self._records[key], version=order.version)
            self._live[key] = self._live[key][0], order.resource
            if self._world.warnings.should_leave(order):
                self._world.loop.call_later(self._world.faults.random.uniform(0, 1), self._end, key, SAVED)
            if order.stop_grace_ms is not None:
                self.abort(key, "", order.stop_grace_ms)

    def abort(self, key, reason, grace_ms):
        self._world.loop.call_later(self._world.faults.random.uniform(0, 0.05 + grace_ms / 1000), self._end, key, 143)

    def forget(self, key):
        del self._listed[key]

    def problem(self):
        return None

    def lose_power(self):
        for key in list(self._live):
            self._end(key, -100)

    def _require_within_capacity(self):
        assert Resource.total(size for _, size in self._live.values()).fits_in(CAPACITY), "A machine is overfull."

    async def _run(self, key, launch):
        if launch.command[0] == "master":
            code = await run_master(self._world, launch.env["CLEW_TOKEN"], int(launch.command[1]))
        else:
            await asyncio.sleep(float(launch.command[1]))
            is_trial = launch.command[0] == "trial"
            code = exit_code_of_trial(int(launch.env["CLEW_TASK_INDEX"])) if is_trial else int(launch.command[2])
        if code == 0:
            self._world.succeeded.add(key.container_id)
        self._end(key, code)

    def _end(self, key, code):
        if key in self._live:
            self._live.pop(key)[0].alive = False
            self._records[key] = replace(self._records[key], exit_status=code)
            self._wake()


class Machine:
    def __init__(self, world, name):
        self.name, self.client, self._world, self._disks = name, SimulatedClient(world, world.admin_token), world, 0
        self._wakeup = asyncio.Event()
        self._paged = not name.endswith("0")
        """One machine asks for its orders as an agent of 0.1.0 does."""
        self.replace_disk()
        self.start_agent()

    def replace_disk(self):
        self._disks += 1
        self.runtime = self.new_runtime(lambda: self._wakeup.set())

    def new_runtime(self, wake):
        return SimulatedRuntime(self._world, wake)

    def start_agent(self):
        node = NodeDescription(name=self.name, instance=str(self._disks), host=self.name, capacity=CAPACITY)
        node = replace(node, features=("store",)) if self._world.results.enabled else node
        node = replace(node, version=VERSION) if self._paged else node
        reconciler = Reconciler(self.runtime, lambda: int(self._world.loop.time() * 1000), *self.runtime.accepted_epoch)
        self.agent, self._wakeup, outbox = self._world.loop.process(), asyncio.Event(), asyncio.Queue()
        self.agent.spawn(self._receive(node, reconciler))
        self.agent.spawn(self._reconcile(reconciler, outbox))
        self.agent.spawn(self._report(node, outbox))
        if self._world.results.enabled:
            self.agent.spawn(self._world.results.save(self, node, reconciler, self._wakeup))

    async def _receive(self, node, reconciler):
        while True:
            try:
                await self.client.send(RegisterNode(node))
                after, previous = 0, None
                while True:
                    orders = await self.client.send(GetOrders(node.name, node.instance, after, paged=self._paged))
                    if reconciler.receive(orders):
                        self.runtime.accepted_epoch = orders.cluster_id, orders.epoch
                    after, previous = next_after(orders, after, previous), orders
                    self._wakeup.set()
            except (NodeNotFoundError, ConflictError):
                # A real agent exits on a conflict, and its service manager starts it again.
                await asyncio.sleep(0.5)

    async def _reconcile(self, reconciler, outbox):
        while True:
            await self._wakeup.wait()
            self._wakeup.clear()
            if report := reconciler.step():
                outbox.put_nowait(self._world.results.annotate(report, self.runtime.accepted_epoch[0]))

    async def _report(self, node, outbox):
        while True:
            report = await outbox.get()
            while True:
                while not outbox.empty():
                    report = outbox.get_nowait()
                try:
                    await self.client.send_once(ReportNode(node.name, node.instance, report))
                    break
                except (UnavailableError, NodeNotFoundError, ConflictError):
                    await asyncio.sleep(0.3)
