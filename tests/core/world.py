"""A whole cluster's core on a simulated clock, with fake agents. `checks.py` checks every decision in it."""

from clew.adapters.avro.event_codec import CHAIN_START, decode
from clew.adapters.history.replica import Replica
from clew.core.access.caller import Caller, Role
from clew.core.applications.asks import Demand, Purpose
from clew.core.applications.commands import KillApplication, SubmitApplication
from clew.core.applications.reports import GetApplication
from clew.core.applications.rerun_decisions import plan_rerun
from clew.core.applications.spec import ApplicationSpec, Kind, Launch
from clew.core.commands.engine import Engine
from clew.core.containers.commands import ResizeContainer
from clew.core.containers.reports import GetContainer, ListContainers
from clew.core.errors import ClewError
from clew.core.events.leadership import ClusterCreated, LeaderElected
from clew.core.formats.versions import FORMAT_LEVEL, VERSION
from clew.core.ids import ApplicationId, IdIssuer, ReservationId
from clew.core.masters.commands import AskUpdate, LaunchContainer, PlaceAsks, RegisterMaster
from clew.core.nodes.agent_order_reports import orders_for
from clew.core.nodes.commands import RegisterNode, ReportNode
from clew.core.nodes.lifecycle import CONNECTED_STATES
from clew.core.nodes.protocol import ContainerStatus, NodeDescription, NodeStatus
from clew.core.queries.base import QueryContext
from clew.core.queues.commands import ConfigureQueues
from clew.core.queues.config import Bound, QueueConfig, QueueSettings, SharingConfig
from clew.core.queues.reports import GetQueue
from clew.core.reservations.commands import SubmitReservation
from clew.core.reservations.definition import ReservationDefinition, ReservationStage
from clew.core.reservations.reports import ListReservations
from clew.core.resources import Resource
from clew.core.scheduling.why import Explain
from clew.core.state.cluster import Cluster
from clew.core.state.leadership import Origin
from clew.core.state.volatile import VolatileState
from clew.core.values.units import DAY, FOREVER, SECOND, parse_duration, parse_size
from tests.core.checks import CheckedJournal, check_nothing_is_left_waiting

ADMIN = Caller("admin", admin=True)
ALICE = Caller("alice")
BOB = Caller("bob", ("vision",))
MIDNIGHT = 20_000 * DAY
WORK = Launch(("work",))
NO_ACCOUNT = {"exit_status": 125, "diagnostics": "This node has no such account.", "node_fault": True}
NO_DESCRIPTORS = {"exit_status": -100, "diagnostics": "Too many open files.", "node_fault": True}
NO_PROGRAM = {"exit_status": 127, "diagnostics": 'The program "work" was not found.'}
_ROUNDS_TO_SETTLE = 200


def size(memory="1G", vcores=1, **named):
    return Resource(parse_size(memory), vcores, **named)


def bound(memory=None, **amounts):
    return Bound(amounts | ({"memory_mb": parse_size(memory)} if memory else {}))


def queues(tree, **rest):
    """A configuration from each queue's settings, by its path beneath the root."""
    settings = {"root": {}} | {name if name == "root" else f"root.{name}": each for name, each in tree.items()}
    parents = {"root"} | {path.rpartition(".")[0] for path in settings}
    declared = tuple(QueueConfig(path, path in parents, QueueSettings(**each)) for path, each in settings.items())
    return SharingConfig(queues=declared, **rest)


class World:
    def __init__(self, format_level=FORMAT_LEVEL, cluster_id="the-cluster"):
        self.now = MIDNIGHT
        self.agents = {}
        self.log = []
        self.cluster = Cluster()
        self._lead(CHAIN_START, ClusterCreated(cluster_id, format_level, Origin.LIVE))

    def _lead(self, chain, *first):
        self.journal = CheckedJournal(self.cluster, chain, self.log)
        self.engine = Engine(self.cluster, self.journal)
        epoch = self.cluster.epoch + 1
        self.ids = IdIssuer(MIDNIGHT + epoch)
        self.engine.record(
            [*first, LeaderElected("the-cluster", epoch, "http://leader", MIDNIGHT + epoch, "k")], self.now
        )
        self.settle()

    def restart(self):
        """Kill the leader, and let a new one rebuild everything from the log."""
        replica = self.replay()
        self.cluster = replica.cluster
        self._lead(replica.chain)

    def replay(self, cluster=None, **until):
        replica = Replica(cluster)
        replica.feed(self.log, **until)
        return replica

    def events(self, kind=object, after=0):
        entries = (decode(value, position) for position, value in enumerate(self.log[after:], after + 1))
        return [entry for entry in entries if isinstance(entry.event, kind)]

    def view(self, caller=ADMIN):
        return QueryContext(self.cluster, caller, self.now, self.engine.volatile)

    def query(self, query, caller=ADMIN, at=None):
        if at is None:
            return query.answer(self.view(caller))
        return query.answer(QueryContext(self.replay(time=at).cluster, caller, at, VolatileState()))

    def send(self, command, caller=ADMIN):
        """Execute one command, without letting the scheduler or the agents react to it."""
        before = self.cluster.position
        try:
            self.engine.execute(command, caller, self.now)
        except ClewError:
            assert self.cluster.position == before == len(self.log), "a refusal changed the state"
            raise
        return command.reply(self.view(caller))

    def do(self, command, caller=ADMIN):
        reply = self.send(command, caller)
        self.settle()
        return reply

    def settle(self):
        """Run the engine and the agents until neither has more to do at the current time."""
        for _ in range(_ROUNDS_TO_SETTLE):
            if self.engine.due <= self.now:
                self.engine.advance(self.now)
                continue
            check_nothing_is_left_waiting(self.cluster, self.now)
            before = self.cluster.position
            for agent in self.agents.values():
                if agent.responsive:
                    agent.call()
            if self.cluster.position == before:
                return
        raise AssertionError("the engine does not settle")

    def wait(self, duration):
        end = self.now + (parse_duration(duration) if isinstance(duration, str) else duration)
        while self.now < end:
            self.now = min(end, self.engine.due, *(agent.next_kill for agent in self.agents.values()))
            self.settle()

    def wait_until(self, time):
        self.wait(MIDNIGHT + parse_duration(time) - self.now)

    def wait_in_silence(self, duration, *silent):
        """Let time pass second by second, in which the leader hears from all but these agents and masters."""
        for _ in range(parse_duration(duration) // SECOND):
            callers = {node.timer for node in self.cluster.nodes.values()}
            callers |= {app.attempt.id for app in self.cluster.applications.values()}
            self.engine.volatile.last_heartbeat.update(dict.fromkeys(sorted(callers - set(silent)), self.now))
            self.engine.check_liveness(self.now)
            self.settle()
            self.wait(SECOND)

    def configure(self, tree, **rest):
        self.do(ConfigureQueues(queues(tree, **rest)))

    def queue(self, name="default"):
        return self.query(GetQueue(name))

    def add_node(
        self,
        memory="8G",
        vcores=8,
        *,
        name=None,
        instance="first",
        labels=(),
        rack="/r1",
        version=VERSION,
        features=(),
        **named,
    ):
        name = name or f"node{len(self.agents) + 1}"
        capacity = size(memory, vcores, **named)
        version = version if self.cluster.format_level > 1 else None
        offer = NodeDescription(
            name=name,
            instance=instance,
            host=f"{name}.test",
            capacity=capacity,
            labels=labels,
            rack=rack,
            version=version,
            features=features,
        )
        agent = self.agents[name] = Agent(self, offer)
        self.do(RegisterNode(offer), agent.caller)
        return agent

    def submission(self, memory="1G", vcores=1, *, gpus=0, time_limit=None, request_key=None, **spec):
        if spec.get("kind") is not Kind.UNMANAGED:
            spec = {"launch": WORK, "resource": size(memory, vcores, gpus=gpus)} | spec
        spec = ApplicationSpec(time_limit_ms=time_limit and parse_duration(time_limit), **spec)
        return SubmitApplication(self.ids.issue(ApplicationId), spec, request_key=request_key)

    def run(self, *sizes, caller=ALICE, **options):
        return Job(self, self.do(self.submission(*sizes, **options), caller))

    def rerunning(self, application_id, *, failed=False, caller=None, **rest):
        """The command that a server would make, by default for the application's owner."""
        app = self.cluster.application(application_id)
        spec, omitted = plan_rerun(self.cluster, caller or Caller(app.user), app, failed_only=failed)
        return SubmitApplication(self.ids.issue(ApplicationId), spec, rerun_of=app.id, omitted=omitted, **rest)

    def run_master(self, *sizes, kind=Kind.MASTER, **options):
        """Submit a master, and register it at once if it was granted a container."""
        job = self.run(*sizes, kind=kind, **options)
        if job.containers or kind is Kind.UNMANAGED:
            job.register()
        return job

    def booking(self, containers, start, duration, memory="1G", **rest):
        """`start` counts from the beginning of the test's simulated time."""
        arrival, length = MIDNIGHT + parse_duration(start), parse_duration(duration)
        stage = ReservationStage(
            capability=size(memory), num_containers=containers, concurrency=containers, duration_ms=length
        )
        return ReservationDefinition(arrival=arrival, deadline=arrival + length, stages=(stage,), **rest)

    def reserve(self, *booking, queue="prod", caller=ALICE, **rest):
        return self.do(SubmitReservation(self.ids.issue(ReservationId), queue, self.booking(*booking, **rest)), caller)

    def reservation(self, reservation_id):
        return self.query(ListReservations(reservation_id=reservation_id))[0]

    def container(self, container):
        """The container's report as it is now."""
        return self.query(GetContainer(container.container_id))

    def resize(self, container, *sizes, caller=ALICE, **options):
        return self.do(ResizeContainer(container.container_id, size(*sizes), **options), caller)

    def exit(self, container, status=0, diagnostics="", **more):
        self.agents[container.assigned_node].end(container.container_id, status, diagnostics, **more)
        self.settle()


class Agent:
    """A fake agent. It carries out its orders at once, unless `responsive` is false."""

    def __init__(self, world, offer):
        self.world, self.offer, self.name = world, offer, offer.name
        self.caller = Caller(offer.name, role=Role.AGENT, subject=offer.name)
        self.responsive = True
        self.problem = None
        self.start_failure = lambda launch: None
        """Gives the fields of the status with which a launch fails to start here, such as NO_ACCOUNT."""
        self.ignores_term = False
        """Whether its containers run until KILL, and so use all their grace."""
        self.kill_times = {}
        self.memory_mb = {}
        self.launches = {}

    @property
    def node(self):
        return self.world.cluster.nodes[self.name]

    @property
    def next_kill(self):
        return min((time for time in self.kill_times.values() if time > self.world.now), default=FOREVER)

    def _is_stopped(self, order):
        if order.stop_grace_ms is None or not self.ignores_term:
            return order.stop_grace_ms is not None
        now, times = self.world.now, self.kill_times
        times[order.container_id] = min(now + order.stop_grace_ms, times.get(order.container_id, FOREVER))
        return times[order.container_id] <= now

    def orders(self):
        return orders_for(self.world.cluster, self.node, lambda app, container: {})

    def call(self):
        if self.node.state in CONNECTED_STATES:
            self.report(*(self.execute(order) for order in self.orders()))

    def report(self, *statuses):
        status = NodeStatus(containers=statuses, problem=self.problem)
        self.world.send(ReportNode(self.name, self.offer.instance, status), self.caller)

    def end(self, container_id, status, diagnostics="", **more):
        self.report(
            ContainerStatus(
                container_id=container_id, started=True, exit_status=status, diagnostics=diagnostics, **more
            )
        )

    def execute(self, order):
        if order.launch:
            self.launches[order.container_id] = order.launch
            if failure := self.start_failure(order.launch):
                return ContainerStatus(container_id=order.container_id, started=False, **failure)
        using = self.memory_mb.get(order.container_id, 0)
        refused = using > order.resource.memory_mb and not order.force
        return ContainerStatus(
            container_id=order.container_id,
            started=True,
            port=29500,
            version=order.version - refused,
            refused_version=order.version if refused else None,
            memory_mb=using,
            exit_status=143 if self._is_stopped(order) else None,
        )


class Job:
    """An application. The fields of its report, as it is now, can be read from this too."""

    def __init__(self, world, application_id):
        self.world, self.id = world, application_id

    def __getattr__(self, name):
        return getattr(self.world.query(GetApplication(self.id)), name)

    @property
    def all_containers(self):
        return self.world.query(ListContainers(self.id))

    @property
    def containers(self):
        return [each for each in self.all_containers if not each.finish_time]

    @property
    def container(self):
        return self.containers[0]

    @property
    def workers(self):
        return [each for each in self.containers if each.purpose is Purpose.WORKER]

    @property
    def reasons(self):
        return self.world.query(Explain(self.id)).reasons

    @property
    def why(self):
        return [reason.code for reason in self.reasons]

    @property
    def master(self):
        return Caller(self.user, role=Role.MASTER, subject=self.current_attempt_id, application_id=self.id)

    def do(self, command):
        """Execute a command as the application's master."""
        return self.world.do(command, self.master)

    def register(self):
        return self.do(RegisterMaster("master.test", 4000, "http://master.test:4040"))

    def want(self, count, memory="1G", vcores=1, *, key="workers", launch=True, **demand):
        self.do(PlaceAsks((AskUpdate(key, Demand(resource=size(memory, vcores), **demand), count),)))
        if launch:
            self.launch()

    def launch(self):
        for worker in self.workers:
            self.do(LaunchContainer(worker.container_id, WORK))

    def finish(self):
        """Every task that it has now exits with 0."""
        for container in self.containers:
            self.world.exit(container)

    def kill(self):
        self.world.do(KillApplication(self.id))
