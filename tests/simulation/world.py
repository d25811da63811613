"""A deterministic simulation of a whole cluster under faults, in one process. The same seed gives the same run.

The servers, the agents' reconcilers and the masters are the real code. The clock, the log, the network and the
containers are simulated. Each run submits jobs while it injects faults, then stops the faults and checks that all work
ends as it should. `log.py` checks the invariants after every append.
"""

import asyncio
import logging
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from clew import ConflictError, Resource, Submission
from clew.adapters.api_contract.requests import Submit
from clew.adapters.serialization import to_json
from clew.adapters.server.credentials import token_for
from clew.adapters.server.keys import Keys
from clew.adapters.server.settings import ServerSettings
from clew.core.applications.commands import KillApplication, MoveApplication
from clew.core.containers.commands import ResizeContainer
from clew.core.containers.reports import ListContainers
from clew.core.queries.usage import charge_intervals
from clew.core.queues.config import QueueConfig, QueueSettings, SharingConfig
from clew.core.state.snapshot import Snapshot
from clew.core.values.clock import confirmation_time
from clew.core.values.units import DAY, HOUR
from tests.simulation import checkpoints, pipelines, restores, schedules, sweeps
from tests.simulation.faults import Faults
from tests.simulation.log import FaultyLog
from tests.simulation.loop import VirtualLoop
from tests.simulation.persistent_faults import CrashableMachine, PersistentFaults
from tests.simulation.results import SimulatedResults
from tests.simulation.servers import KEY, ServerHost, SimulatedClient

FAULT_SECONDS = 25
SETTLE_TIMEOUT = 600
LIMITS = {"time_limit_ms": 2 * HOUR, "lifetime_ms": 2 * HOUR}
"""No run lasts this long, so a job that reaches one of these limits was ended by a faulty clock."""

_GREEDY = QueueSettings(preempt_for_share_after_ms=1000)
_LIMITED = replace(_GREEDY, max_time_limit_ms=checkpoints.TIME_LIMIT, max_priority=checkpoints.MAX_PRIORITY)
QUEUES = SharingConfig(
    queues=(
        QueueConfig("root", True),
        QueueConfig("root.a", settings=_GREEDY),
        QueueConfig("root.b", settings=_LIMITED),
    ),
    preemption_grace_ms=1000,
)


class SimulationError(AssertionError):
    pass


def simulate(seed):
    """Returns the finished world, or raises an error that names the seed."""
    bugs = _FailOnLoggedBug(level=logging.WARNING)
    with ExitStack() as closing:
        logging.getLogger("clew").addHandler(bugs)
        closing.callback(logging.getLogger("clew").removeHandler, bugs)
        world = SimulatedWorld(seed, Path(closing.enter_context(tempfile.TemporaryDirectory())), closing)
        bugs.loop = world.loop
        try:
            world.loop.run(world.run())
        except Exception as error:
            raise SimulationError(f"{error!r}\nRepeat it with: python -m tests.simulation --seed {seed}") from error
    return world


class _FailOnLoggedBug(logging.Handler):
    """A server survives a bug by logging it and rebuilding its state. Here, that fails the run."""

    def emit(self, record):
        if record.exc_info:
            self.loop.failure = self.loop.failure or record.exc_info[1]


class SimulatedWorld:
    def __init__(self, seed, folder, closing):
        self.loop, self.faults, self.folder, self.closing = VirtualLoop(), Faults(seed), folder, closing
        self.random, self.log = self.faults.random, FaultyLog(self.faults)
        self.servers, self.machines, self.results = {}, [], SimulatedResults(self, seed)
        self.started, self.succeeded, self.acknowledged, self.killed = {}, set(), {}, set()
        self.warnings = checkpoints.SimulatedWarnings(self)
        self.busy = set()
        """The servers and machines that are in the middle of a fault."""
        self.occurrences = {}
        """The application of each occurrence of a schedule that has run."""
        self.earlier = set()
        """The ids of the applications from before a restore, whether or not the backup holds them."""

    async def run(self):
        random = self.random
        settings = ServerSettings(queues=QUEUES, node_timeout_ms=12_000, snapshot_every=random.choice([40, 10_000]))
        settings = replace(settings, keep_results_ms=self.results.keep_ms)
        for number in range(random.choice([1, 2, 2, 3])):
            self.servers[f"server{number}"] = ServerHost(self, f"server{number}", settings)
        await self.until(lambda: self.log.values)
        self.admin_token = token_for(Keys([KEY]), self.log.truth.cluster.id, "owner_admin")
        self.machines = [CrashableMachine(self, f"node{number}") for number in range(random.randint(2, 3))]
        self.persistent_faults = PersistentFaults(self)

        await self._run_jobs("job", self.persistent_faults.start())
        if random.random() < restores.SHARE_OF_RUNS:
            self.earlier = await restores.restore_from_backup(self)
            self.acknowledged = {}
            await self._run_jobs("later", [])
            await self.until(lambda: not any(machine.runtime.is_busy for machine in self.machines))

    async def _run_jobs(self, prefix, users):
        """Run jobs under faults, and then check how they ended."""
        random, self.faults.active = self.random, True
        users += [asyncio.create_task(self._act_as_user(f"{prefix}{number}")) for number in range(random.randint(4, 8))]
        if random.random() < pipelines.SHARE_OF_RUNS:
            client = SimulatedClient(self, self.admin_token)
            users.append(asyncio.create_task(pipelines.submit_pipeline(self, client, prefix, LIMITS)))
        if random.random() < sweeps.SHARE_OF_RUNS:
            client = SimulatedClient(self, self.admin_token)
            users.append(asyncio.create_task(sweeps.run_sweep(self, client, prefix, LIMITS)))
        if random.random() < checkpoints.SHARE_OF_RUNS:
            users.append(asyncio.create_task(self.warnings.run_job(SimulatedClient(self, self.admin_token), prefix)))
        delays = [random.uniform(0, FAULT_SECONDS) for _ in range(random.randint(1, 8))]
        faults = [asyncio.create_task(self.inject_fault(after)) for after in delays]
        if random.random() < schedules.SHARE_OF_RUNS or self.log.truth.cluster.schedules:
            client = SimulatedClient(self, self.admin_token)
            faults.append(asyncio.create_task(schedules.run_schedule(self, client, prefix, LIMITS)))
        await asyncio.sleep(FAULT_SECONDS)
        await asyncio.gather(*faults)
        self.faults.active = False

        cluster = self.log.truth.cluster
        await self.until(lambda: all(user.done() for user in users) and not cluster.applications)
        await asyncio.gather(*users)
        await self.until(self.results.is_settled)
        await self.until(lambda: all(self._is_caught_up(host) for host in self.servers.values()))
        self._check_outcomes()
        self.results.check()

    async def until(self, condition):
        deadline = self.loop.time() + SETTLE_TIMEOUT
        while not condition():
            assert self.loop.time() < deadline, f"Work is stuck: {list(self.log.truth.cluster.applications)}"
            await asyncio.sleep(0.5)

    async def _act_as_user(self, name):
        random, client = self.random, SimulatedClient(self, self.admin_token)
        await asyncio.sleep(random.uniform(0, FAULT_SECONDS * 0.7))
        if random.random() < 0.3:
            fields = {
                "command": ["master", random.randint(1, 3)],
                "master": True,
                "keep_containers": random.random() < 0.5,
            }
        else:
            command = ["task", random.uniform(0.1, 10), random.choice([0, 0, 0, 1])]
            size = Resource(random.choice([1024, 2048]), 1)
            fields = {
                "command": command,
                "tasks": random.randint(1, 4),
                "gang": random.random() < 0.3,
                "resource": size,
            }
        spec = Submission(name=name, queue=random.choice("ab"), attempts=2, **LIMITS, **fields).spec()
        app = self.acknowledged[name] = await client.send(Submit(spec, {"SECRET": name}, request_id=name))
        assert app not in self.earlier, f"{app} was issued twice."

        await asyncio.sleep(random.uniform(0, 4))
        with suppress(ConflictError):
            match random.choice(["kill", "move", "resize", "resize", "nothing"]):
                case "kill":
                    await client.send(KillApplication(app))
                    assert not self.log.truth.cluster.application(app).live, "An acknowledged kill was lost."
                    self.killed.add(app)
                case "move":
                    await client.send(MoveApplication(app, random.choice("ab")))
                case "resize":
                    for container in (await client.send(ListContainers(app)))[-1:]:
                        size = Resource(random.choice([512, 3072]), 1)
                        await client.send(ResizeContainer(container.container_id, size, container.version))

    async def inject_fault(self, after):
        random = self.random
        await asyncio.sleep(after)
        fault = random.choice(
            [self._crash, self._stop, self._pause, self._set_clock, self._take_log_down, self._take_node_down]
        )
        leaders = [host for host in self.servers.values() if host.server.leader]
        victim = random.choice(
            self.machines if fault == self._take_node_down else [*self.servers.values(), *leaders * 3]
        )
        if victim not in self.busy:
            self.busy.add(victim)
            self.faults.counts[fault.__name__] += 1
            await fault(victim, asyncio.sleep(random.choice([0.1, 1, 4, 20])))
            self.busy.remove(victim)

    async def _crash(self, host, downtime):
        host.process.alive = False
        await downtime
        host.start()

    async def _stop(self, host, downtime):
        host.server.stop()
        await downtime
        await self.until(host.running.done)
        await self._crash(host, asyncio.sleep(0))

    async def _pause(self, host, downtime):
        host.process.paused = True
        await downtime
        host.process.resume()

    async def _set_clock(self, host, downtime):
        """Set a wrong wall clock, for a while or permanently. The server may be restarted meanwhile."""
        most = self.random.choice([120_000, 20 * HOUR, 31 * DAY])
        host.skew = self.random.randint(-most, most)
        if self.random.random() < 0.3:
            await self._crash(host, asyncio.sleep(0.1))
        await downtime
        host.skew = self.random.choice([0, host.skew])
        if host.skew and self.random.random() < 0.3:
            await self._run_a_job_for(confirmation_time(host.skew) / 1000 + 2)

    async def _run_a_job_for(self, seconds):
        """The other jobs are too short to be running when the cluster follows a step."""
        client, name = SimulatedClient(self, self.admin_token), f"long{self.loop.time()}"
        spec = Submission(name=name, queue="a", command=["task", 10**6, 0], attempts=2, **LIMITS).spec()
        app = self.acknowledged[name] = await client.send(Submit(spec, request_id=name))
        await asyncio.sleep(seconds)
        if self.log.truth.cluster.application(app).live:
            await client.send(KillApplication(app))
            self.killed.add(app)

    async def _take_log_down(self, host, downtime):
        self.faults.log_is_down = True
        await downtime
        self.faults.log_is_down = False

    async def _take_node_down(self, machine, downtime):
        how = self.random.choice(["cut off", "agent killed", "power lost", "machine replaced"])
        machine.client.is_partitioned, machine.agent.alive = how == "cut off", how == "cut off"
        if how in ("power lost", "machine replaced"):
            machine.runtime.lose_power()
        await downtime
        machine.client.is_partitioned = False
        if how == "machine replaced":
            machine.replace_disk()
        if how != "cut off":
            machine.start_agent()

    def _is_caught_up(self, host):
        server, truth = host.server, self.log.truth.cluster
        if (
            not server.caught_up.is_set()
            or server.cluster.position != truth.position
            or server.cluster.epoch != truth.epoch
        ):
            return False
        if server.leader and server.leader.uncommitted:
            return False
        assert to_json(Snapshot.of(server.cluster)) == to_json(Snapshot.of(truth)), f"{host.url} differs from its log."
        return True

    def _check_outcomes(self):
        finished = self.log.truth.cluster.finished_store
        apps = [app for app in finished.recent_applications() if app.id not in self.earlier]
        schedules.check_outcomes(self, apps)
        assert Counter(map(sweeps.name_of, apps)) == Counter(list(self.acknowledged)), (
            "A submission was lost or doubled."
        )
        sweeps.check_outcomes(self, apps)
        self.warnings.check(apps)
        for app in apps:
            assert self.acknowledged[sweeps.name_of(app)] == app.id, "An acknowledged id was lost."
            for container in finished.containers(app.id):
                charged = sum(end - start for _, size, start, end in charge_intervals(container, 0) if size)
                assert charged <= self.loop.time() * 1000, f"{container.id} was charged for more than the run's length."
            if app.spec.independent:
                continue
            if pipelines.explains_outcome(self.log.truth.cluster, app) or self.persistent_faults.explains_outcome(app):
                continue
            fails = app.spec.launch.command[-1] == "1" and app.spec.launch.command[0] == "task"
            expected = {"FAILED" if fails else "SUCCEEDED", *(["KILLED"] if app.id in self.killed else [])}
            assert app.final_status in expected, f"{app.id} is {app.final_status}: {app.diagnostics}"
            if app.final_status == "SUCCEEDED" and app.spec.kind == "TASKS":
                done = {each.task for each in finished.containers(app.id) if each.id in self.succeeded}
                assert done == set(range(app.spec.tasks)), f"{app.id} succeeded without running every task."
